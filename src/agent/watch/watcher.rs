//! Watching one primary: what to ask it next, within the budget.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::SharedPicture;
use super::budget::{Budget, Cost, Purpose};
use super::link::{COMMAND, InFlight, Link, Replies, Request};
use super::notifications::Notifications;
use super::probe::Probe;
use super::rejects::Rejects;
use super::reports::Reports;
use super::sweep::Sweep;
use super::upkeep::Upkeep;
use crate::agent::formats::Filter;
use crate::agent::judge::Ms;
use crate::agent::picture::{self, Clock, NodeId, Tier};
use crate::agent::server::{Command, Facts};
use crate::agent::text::printable;
use crate::agent::{Settings, millis};
use crate::store::{Error, Node, Result};

/// Looks that fall due within this time share a round trip.
pub const TICK: Duration = Duration::from_millis(25);
/// The most keys in one round trip, which keeps the server's other clients from waiting.
pub const BATCH: usize = 500;
/// What one look usually costs: PTTL and idle time.
const LOOK: Cost = 2.0 * COMMAND;
/// An answer slower than this is an outage, in which holders may not have got through either.
const HICCUP: Ms = 150;
const RECONNECT_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

/// What a watcher keeps from one connection to the next.
pub struct Memory {
    pub budget: Budget,
    pub rejects: Rejects,
    pub reports: Reports,
    pub sweep: Sweep,
    /// The commands that the server has ever refused.
    pub once_refused: BTreeSet<Command>,
}

/// One connection to one primary. The other files of this module add its tasks.
pub struct Watcher<'a> {
    pub id: NodeId,
    pub node: &'a Node,
    pub picture: &'a SharedPicture,
    pub filter: &'a Filter,
    pub settings: Arc<Settings>,
    pub database: u32,
    pub clock: Clock,
    pub memory: &'a mut Memory,
    pub link: Link,
    pub facts: Facts,
    pub upkeep: Upkeep,
    pub notifications: Notifications,
    /// The next page of the first sweep, asked for ahead of time.
    pub next_page: Option<InFlight>,
}

/// Watches a primary, reconnecting for ever.
pub async fn watch(id: NodeId, node: Node, picture: SharedPicture, filter: Arc<Filter>) {
    let (settings, clock, database) = {
        let picture = picture.lock();
        (
            picture.settings.clone(),
            picture.clock,
            picture.target.endpoint.database(),
        )
    };
    let mut memory = Memory {
        budget: Budget::new(settings.load_budget, clock.now()),
        rejects: Rejects::default(),
        reports: Reports::default(),
        sweep: Sweep::default(),
        once_refused: BTreeSet::new(),
    };
    let mut offset = None;
    loop {
        let error = match node.connect(None).await {
            Ok(connection) => {
                let mut watcher = Watcher {
                    id,
                    node: &node,
                    picture: &picture,
                    filter: &filter,
                    settings: settings.clone(),
                    database,
                    clock,
                    memory: &mut memory,
                    link: Link::new(connection, clock, offset),
                    facts: Facts::default(),
                    upkeep: Upkeep::default(),
                    notifications: Notifications::default(),
                    next_page: None,
                };
                let Err(error) = watcher.run().await;
                offset = Some(watcher.link.offset);
                error
            }
            Err(error) => error,
        };
        let was_down = note_down(&picture, id, &error);
        sleep(RECONNECT_PAUSES[usize::from(was_down)]).await;
    }
}

/// Returns whether the node was down already.
fn note_down(picture: &SharedPicture, id: NodeId, error: &Error) -> bool {
    let mut picture = picture.lock();
    let (target, node) = (picture.target.name.clone(), picture.node(id));
    node.up = false;
    let previous = node.error.replace(error.to_string());
    drop(picture);
    super::log_down(&target, previous.as_deref(), &error.to_string());
    previous.is_some()
}

impl Watcher<'_> {
    async fn run(&mut self) -> Result<std::convert::Infallible> {
        self.greet().await?;
        let target = {
            let mut picture = self.picture.lock();
            picture.node_up(self.id);
            picture.target.name.clone()
        };
        tracing::info!(target = &*printable(&target), node = %self.node.address(), "Redis is up");
        loop {
            self.memory.budget.refill(self.clock.now());
            self.keep_up().await?;
            let probes = self.due_probes();
            let more_due = probes.len() >= BATCH;
            self.examine(probes, Purpose::Looking).await?;
            let swept = self.sweep().await?;
            if !more_due && !swept {
                sleep(TICK).await;
            }
        }
    }

    /// The looks to take now: those nearest to trouble, then changed keys, then the rest.
    fn due_probes(&mut self) -> Vec<Probe> {
        let affordable = |tier| {
            let available = self.memory.budget.available(tier);
            ((available / LOOK).ceil() as usize).min(BATCH)
        };
        let (urgent, spare) = (affordable(Tier::Critical), affordable(Tier::Routine));
        let due = self
            .picture
            .lock()
            .take_due(self.id, Tier::Critical, urgent);
        let mut probes: Vec<_> = due.into_iter().map(Probe::glance).collect();
        self.probe_changes(&mut probes, spare);
        let due = self.picture.lock().take_due(
            self.id,
            Tier::Routine,
            spare.saturating_sub(probes.len()),
        );
        probes.extend(due.into_iter().map(Probe::glance));
        probes
    }

    /// A request that is timed if the server allows.
    pub fn request(&self, commands: usize) -> Request {
        Request::new(self.facts.allows(Command::Time), commands)
    }

    pub async fn send(&mut self, request: Request, purpose: Purpose) -> Result<Replies> {
        self.receive(self.link.start(request), purpose).await
    }

    /// Waits for a request's replies, pays for it, and notes that the node has answered.
    pub async fn receive(&mut self, request: InFlight, purpose: Purpose) -> Result<Replies> {
        let mut replies = self.link.finish(request).await?;
        self.memory.budget.spend(purpose, replies.cost);
        if let Some(error) = replies.time_refusal.take() {
            self.note_trouble(Command::Time, error)?;
        }
        let mut picture = self.picture.lock();
        let node = picture.node(self.id);
        node.offset = self.link.offset;
        if node.up {
            node.answered_at = Some(replies.received);
        }
        if replies.received - replies.sent > HICCUP {
            node.note_outage(replies.sent, replies.received);
        }
        Ok(replies)
    }

    /// Logs the events that the latest looks gave rise to.
    pub fn log_events(&self) {
        let events = self.picture.lock().journal.take_unlogged();
        events.iter().for_each(picture::log);
    }

    pub fn scan_interval(&self) -> Ms {
        millis(self.settings.scan_interval)
    }
}
