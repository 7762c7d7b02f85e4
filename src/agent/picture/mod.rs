//! Everything that the agent knows about one target. No I/O: the watchers feed it what they find,
//! and scrapes and the API read it.

mod clients;
mod groups;
mod history;
mod journal;
mod listing;
mod node;
mod record;
mod schedule;
mod status;
mod table;

use std::sync::Arc;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

pub use clients::{Clients, LeasesByService, MAX_CLIENTS};
pub use groups::{Group, Histogram, Renewal};
pub use journal::log;
pub use listing::{key_of, list};
pub use node::{NodeState, Sweeps};
pub use record::{Due, Wants};
pub use schedule::Tier;
pub use table::{Key, Slot, Tracked};

use super::formats::Skip;
use super::judge::Ms;
use super::{Settings, Target, millis};
use groups::Groups;
use history::History;
use journal::Journal;
use schedule::NEVER;
use table::Table;

/// A node's place among the nodes, for as long as it is watched.
pub type NodeId = u16;

/// The agent's own clock: milliseconds since it started.
#[derive(Clone, Copy, Debug)]
pub struct Clock(Instant);

impl Clock {
    pub fn now(self) -> Ms {
        millis(self.0.elapsed())
    }
}

/// The wall clock, for what people read.
pub fn unix_ms() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis() as u64)
}

pub struct Picture {
    pub settings: Arc<Settings>,
    pub target: Target,
    pub clock: Clock,
    pub groups: Groups,
    pub clients: Clients,
    pub journal: Journal,
    /// Why the nodes, or some of them, are unknown.
    pub error: Option<String>,
    pub skipped: [u64; Skip::ALL.len()],
    pub sweeps: u64,
    locks: Table,
    nodes: Vec<Option<NodeState>>,
    history: History,
    /// Whether some lock is between nodes.
    has_strays: bool,
}

impl Picture {
    pub fn new(settings: Arc<Settings>, target: Target) -> Self {
        Self {
            clock: Clock(Instant::now()),
            groups: Groups::new(settings.clone()),
            clients: Clients::new(&target.name),
            journal: Journal::default(),
            error: None,
            skipped: Default::default(),
            sweeps: 0,
            locks: Table::default(),
            nodes: Vec::new(),
            history: History::default(),
            has_strays: false,
            settings,
            target,
        }
    }

    pub fn add_node(&mut self, address: String) -> NodeId {
        let place = self
            .nodes
            .iter()
            .position(Option::is_none)
            .unwrap_or_else(|| {
                self.nodes.push(None);
                self.nodes.len() - 1
            });
        self.nodes[place] = Some(NodeState::new(place as NodeId, address));
        place as NodeId
    }

    /// Stops watching a node. Its locks wait for [`Self::rehome`].
    pub fn retire_node(&mut self, id: NodeId) -> Option<NodeState> {
        for slot in self.locks.on(Some(id)) {
            self.stray(slot);
        }
        self.nodes[usize::from(id)].take()
    }

    pub fn node(&mut self, id: NodeId) -> &mut NodeState {
        watched(&mut self.nodes, id)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeState> + Clone {
        self.nodes.iter().flatten()
    }

    /// Notes that a node answers, and has all its locks looked at: some may have been in flight
    /// when its connection broke.
    pub fn node_up(&mut self, id: NodeId) {
        let now = self.clock.now();
        let node = watched(&mut self.nodes, id);
        if let Some(from) = node.answered_at {
            node.note_outage(from, now);
        }
        (node.up, node.error) = (true, None);
        for slot in self.locks.on(Some(id)) {
            node.queue(Tier::Critical).set(&mut self.locks, slot, now);
        }
    }

    /// Notes that a node no longer serves a key.
    pub fn moved_away(&mut self, id: NodeId, key: &[u8]) {
        if let Some(slot) = self.find_on(id, key) {
            self.stray(slot);
        }
    }

    /// Gives each lock that is between nodes to the node that `home` names, or forgets it.
    pub fn rehome(&mut self, home: impl Fn(&[u8]) -> Option<NodeId>) {
        if !std::mem::take(&mut self.has_strays) {
            return;
        }
        let now = self.clock.now();
        for slot in self.locks.on(None) {
            match home(&self.locks[slot].key) {
                Some(id) => {
                    self.locks[slot].node = Some(id);
                    watched(&mut self.nodes, id).queue(Tier::Critical).set(
                        &mut self.locks,
                        slot,
                        now,
                    );
                }
                None => drop(self.remove(slot)),
            }
        }
    }

    /// How many more locks fit under the cap.
    pub fn room(&self) -> usize {
        self.settings.limits.locks.saturating_sub(self.locks.len())
    }

    /// Forgets what has long been of no use.
    pub fn prune(&mut self) {
        let now = self.clock.now();
        self.groups.prune(now);
        self.history.prune(now);
        self.clients.prune();
    }

    /// The locks on the nodes that answer, each with the time on its node's clock.
    pub fn visible(&self) -> impl Iterator<Item = (Slot, &Tracked, Ms)> {
        let now = self.clock.now();
        self.locks
            .iter()
            .filter_map(move |(slot, lock)| Some((slot, lock, self.time_at(lock, now)?)))
    }

    /// One of [`Self::visible`].
    pub fn visible_at(&self, slot: Slot) -> Option<(&Tracked, Ms)> {
        let lock = self.locks.get(slot)?;
        Some((lock, self.time_at(lock, self.clock.now())?))
    }

    fn time_at(&self, lock: &Tracked, now: Ms) -> Option<Ms> {
        let node = self.nodes[usize::from(lock.node?)].as_ref()?;
        node.up.then_some(now + node.offset)
    }

    fn find_on(&self, id: NodeId, key: &[u8]) -> Option<Slot> {
        self.locks
            .find(key)
            .filter(|&slot| self.locks[slot].node == Some(id))
    }

    fn stray(&mut self, slot: Slot) {
        let lock = &mut self.locks[slot];
        (lock.node, lock.due, self.has_strays) = (None, [NEVER; 2], true);
    }

    fn remove(&mut self, slot: Slot) -> Tracked {
        let lock = self.locks.remove(slot);
        self.groups[lock.group].locks -= 1;
        lock
    }
}

fn watched(nodes: &mut [Option<NodeState>], id: NodeId) -> &mut NodeState {
    nodes[usize::from(id)]
        .as_mut()
        .expect("a watcher ends before its node is retired")
}
