//! Hearing of changed keys between sweeps, by `CLIENT TRACKING` in broadcast mode. That needs no
//! setting on the server. A notification only says where to look, so a lost one costs time alone.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashSet;
use redis::{PushInfo, PushKind, Value, pipe};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinSet;

use super::budget::{Cost, Purpose};
use super::probe::{Probe, Step};
use super::watcher::{TICK, Watcher};
use crate::agent::formats::{Name, literal_head};
use crate::agent::judge::Ms;
use crate::agent::millis;
use crate::agent::picture::Key;
use crate::agent::server::Command;
use crate::agent::text::printable;
use crate::store::{Connection, Error, Node, Result, layout};

/// The server compares every written key with each prefix.
const MAX_PREFIXES: usize = 32;
/// Changes beyond this many waiting are left to routine looks and sweeps.
const MAX_PENDING: usize = 20_000;
/// How often the prefixes are worked out afresh, and the cost is reviewed.
const REVIEW_INTERVAL: Ms = 500;
/// How often the subscription is made again anyway, which shows whether its connection lives.
const RENEW_INTERVAL: Ms = 10_000;
/// What the server spends to send one message, and on each key in it.
const MESSAGE: Cost = 18.0;
const CHANGED_KEY: Cost = 1.0;
/// The part of the budget that the server may spend on notifications.
const BUDGET_SHARE: f64 = 0.5;
/// How much of that allowance a burst may run ahead by.
const BURST: Ms = 4000;
/// How long notifications stay off after they cost too much.
const PAUSE: Ms = 60_000;
/// The notification of a key's removal can trail the look that found it gone by this much.
const ECHO: Ms = 250;

struct Subscription {
    connection: Connection,
    pushes: UnboundedReceiver<PushInfo>,
}

/// One connection's notifications. Its times are on the agent's clock.
#[derive(Default)]
pub struct Notifications {
    subscription: Option<Subscription>,
    /// The request to subscribe, which must not hold up the looks.
    subscribing: JoinSet<Result<Option<Subscription>>>,
    prefixes: Vec<Vec<u8>>,
    review_at: Ms,
    renew_at: Ms,
    /// How far their cost has run ahead of the allowance.
    debt: Cost,
    /// The changed keys, each with the time since which it may have changed.
    pending: VecDeque<(Key, Ms)>,
    pending_keys: HashSet<Key>,
    collected_at: Ms,
    /// The keys found gone in this span of [`ECHO`], and in the previous one.
    gone: [HashSet<Key>; 2],
    gone_since: Ms,
}

impl Notifications {
    /// Notes that a key was found gone. Returns false if that is old news.
    pub fn note_gone(&mut self, key: &Key) -> bool {
        self.subscription.is_some()
            && !self.gone[1].contains(key) & self.gone[0].insert(key.clone())
    }
}

impl Watcher<'_> {
    /// Subscribes to the prefixes that locks are known to have, while the budget bears it.
    pub fn tend_notifications(&mut self) {
        let now = self.clock.now();
        match self
            .notifications
            .subscribing
            .try_join_next()
            .and_then(std::result::Result::ok)
        {
            Some(Ok(opened)) => {
                self.facts.notifications_paused = false;
                self.notifications.subscription = opened.or(self.notifications.subscription.take());
            }
            Some(Err(error)) => {
                tracing::debug!(node = %self.node.address(), "no notifications: {}", printable(&error.to_string()));
                self.facts.notifications_paused = true;
                self.unsubscribe(if error.is_transient() {
                    RENEW_INTERVAL / 5
                } else {
                    PAUSE
                });
            }
            None => {}
        }
        let wanted = self.settings.notifications && self.facts.allows(Command::Tracking);
        if !wanted
            || now < self.notifications.review_at
            || !self.notifications.subscribing.is_empty()
        {
            return;
        }
        let prefixes = self.prefixes();
        let notifications = &mut self.notifications;
        let allowance = self.memory.budget.allowance(REVIEW_INTERVAL) * BUDGET_SHARE;
        (notifications.debt, notifications.review_at) = (
            (notifications.debt - allowance).max(0.0),
            now + REVIEW_INTERVAL,
        );
        if prefixes != notifications.prefixes || now >= notifications.renew_at {
            (notifications.prefixes, notifications.renew_at) =
                (prefixes.clone(), now + RENEW_INTERVAL);
            let open = notifications
                .subscription
                .as_ref()
                .map(|it| it.connection.clone());
            notifications
                .subscribing
                .spawn(subscribe(self.node.clone(), open, prefixes));
        }
    }

    fn unsubscribe(&mut self, pause: Ms) {
        self.notifications = Notifications {
            review_at: self.clock.now() + pause,
            ..Notifications::default()
        };
    }

    /// Configured prefixes, or else those of the groups so far; never the empty one, which would
    /// tax every write on the server. None starts with another, as the server demands.
    fn prefixes(&self) -> Vec<Vec<u8>> {
        let picture = self.picture.lock();
        let target = &picture.target;
        let configured = target.patterns.iter().map(|pattern| literal_head(pattern));
        let learned = picture
            .groups
            .iter()
            .filter_map(|(_, group)| group.prefix());
        let mut candidates: BTreeSet<Vec<u8>> = configured
            .chain(learned)
            .map(|prefix| self.widen(prefix))
            .collect();
        candidates.insert([&target.prefix, layout::CLIENT_REPORT].concat().into());
        candidates.extend(self.memory.reports.sample().filter_map(|key| {
            key.iter()
                .rposition(|&byte| byte == b':')
                .map(|colon| key[..=colon].to_vec())
        }));
        let mut prefixes: Vec<_> = candidates
            .into_iter()
            .filter(|it| it.len() > 1 && it.starts_with(target.prefix.as_bytes()))
            .collect();
        prefixes.dedup_by(|longer, shorter| longer.starts_with(shorter));
        prefixes.sort_by_key(|prefix| !prefix.ends_with(layout::CLIENT_REPORT.as_bytes()));
        prefixes.truncate(MAX_PREFIXES);
        prefixes
    }

    /// `lock:` for `lock:order:`, so that a new group is heard of too.
    fn widen(&self, prefix: &str) -> Vec<u8> {
        let mut heads = prefix
            .match_indices(':')
            .map(|(colon, _)| &prefix[..=colon]);
        heads
            .find(|head| self.filter.classify(head.as_bytes()) == Name::Lock)
            .unwrap_or(prefix)
            .into()
    }

    /// Takes in the notifications that have arrived.
    pub fn collect_changes(&mut self) {
        let now = self.clock.now();
        let notifications = &mut self.notifications;
        if now - notifications.gone_since > ECHO {
            notifications.gone = [
                HashSet::default(),
                std::mem::take(&mut notifications.gone[0]),
            ];
            notifications.gone_since = now;
        }
        let since = std::mem::replace(&mut notifications.collected_at, now) - millis(TICK);
        let Some(subscription) = &mut notifications.subscription else {
            return;
        };

        let (mut cost, mut closed) = (0.0, false);
        while let Ok(push) = subscription.pushes.try_recv() {
            closed |= push.kind == PushKind::Disconnection;
            let keys = match push.data.into_iter().next() {
                Some(Value::Array(keys)) => keys,
                Some(Value::Nil) if push.kind == PushKind::Invalidate => {
                    // The database was flushed.
                    self.picture.lock().node(self.id).disturbed_at = Some(now);
                    continue;
                }
                _ => continue,
            };
            cost += MESSAGE + CHANGED_KEY * keys.len() as f64;
            for key in keys {
                let Value::BulkString(key) = key else {
                    continue;
                };
                if notifications.pending.len() < MAX_PENDING
                    && !notifications.pending_keys.contains(&key[..])
                {
                    let key = Key::from(key);
                    notifications.pending_keys.insert(key.clone());
                    notifications.pending.push_back((key, since));
                }
            }
        }
        self.memory.budget.spend(Purpose::Looking, cost);
        notifications.debt += cost;
        if notifications.debt > self.memory.budget.allowance(BURST) * BUDGET_SHARE {
            tracing::debug!(node = %self.node.address(), "too many changes for the load budget: notifications are off for a minute");
            self.facts.notifications_paused = true;
            self.unsubscribe(PAUSE);
        } else if closed {
            self.unsubscribe(REVIEW_INTERVAL);
        }
    }

    /// Whether a key that is missing this long after its notification was held and released.
    /// Later, it may be the echo of a hold that was counted. And notifications do not say which
    /// database they are from.
    pub fn is_conclusive(&self, delay: Ms) -> bool {
        let own = self.database;
        delay <= ECHO && self.facts.info.databases().all(|database| database == own)
    }

    /// Adds probes for changed keys, until there are `limit`.
    pub fn probe_changes(&mut self, probes: &mut Vec<Probe>, limit: usize) {
        self.collect_changes();
        let picture = self.picture.lock();
        while probes.len() < limit
            && let Some((key, since)) = self.notifications.pending.pop_front()
        {
            self.notifications.pending_keys.remove(&key);
            let name = self.filter.classify(&key);
            let step = match (name, picture.tracked(self.id, &key)) {
                // The write has reset the idle time anyway.
                (_, Some(due)) => Step::Read(due.layout),
                (Name::Lock | Name::Plain, None) if picture.room() > 0 => Step::Identify,
                (Name::Report, None) => {
                    self.memory.reports.changed(&key);
                    continue;
                }
                _ => continue,
            };
            let named = name == Name::Lock || matches!(step, Step::Read(_));
            let set_since = Some(since);
            probes.push(Probe {
                key,
                step,
                named,
                set_since,
                changed: true,
            });
        }
    }
}

/// Subscribes on the open connection, or on a new one that it then returns.
async fn subscribe(
    node: Node,
    open: Option<Connection>,
    prefixes: Vec<Vec<u8>>,
) -> Result<Option<Subscription>> {
    let (connection, pushes) = match open {
        Some(connection) => (connection, None),
        None => {
            let (sender, pushes) = unbounded_channel();
            (node.connect(Some(sender)).await?, Some(pushes))
        }
    };
    let mut commands = pipe();
    commands
        .cmd("CLIENT")
        .arg("TRACKING")
        .arg("OFF")
        .cmd("CLIENT")
        .arg("TRACKING")
        .arg("ON")
        .arg("BCAST");
    for prefix in &prefixes {
        commands.arg("PREFIX").arg(prefix);
    }
    if let Some(Value::ServerError(error)) = connection.pipeline(&commands).await?.last() {
        return Err(Error::from_reply(node.address(), error));
    }
    Ok(pushes.map(|pushes| Subscription { connection, pushes }))
}
