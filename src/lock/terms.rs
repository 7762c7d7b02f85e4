use std::{fmt, sync::Arc, time::Duration};

use super::{Error, Owner, Result, kind::Kind};

/// A renewal is due after a third of the lease. Below this, the rest would not outlast one
/// scheduling hiccup and one retry.
const SHORTEST_RENEWED: Duration = Duration::from_millis(300);
const SHORTEST_FIXED: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
/// A Redisson reader's renewal cuts the whole lock's TTL to its own lease, 30 s by default.
const LONGEST_READ: Duration = Duration::from_secs(30);

/// How long a hold lasts, and on what conditions.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub lease_ms: u32,
    pub renewed: bool,
    /// Behind a pointer, because most holds have none.
    pub conditions: Option<Arc<Conditions>>,
}

#[derive(Clone, Default)]
pub(super) struct Conditions {
    pub min_hold: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub heartbeat: Option<Duration>,
    pub heartbeat_channel: Option<Arc<str>>,
    pub renew_while: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    pub owner: Option<Owner>,
    /// For a reader, the number of a write hold of the same owner, which lets it in.
    pub host: Option<u64>,
}

impl Terms {
    pub fn new(lease: Duration) -> Self {
        Self {
            lease_ms: millis(lease),
            renewed: true,
            conditions: None,
        }
    }

    pub fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms.into())
    }

    pub fn condition<'a, T>(&'a self, pick: impl FnOnce(&'a Conditions) -> Option<T>) -> Option<T> {
        self.conditions.as_deref().and_then(pick)
    }

    pub fn conditions_mut(&mut self) -> &mut Conditions {
        Arc::make_mut(self.conditions.get_or_insert_default())
    }

    /// The terms that a lock of this kind gets, or why it can have none.
    pub fn fit(mut self, kind: Kind) -> Result<Self> {
        let lease = self.lease();
        let refuse = |cause: String| Err(Error::Invalid(cause));
        if self.renewed && lease < SHORTEST_RENEWED {
            return refuse(format!(
                "a lease of {lease:?} is too short to renew safely: the least is {SHORTEST_RENEWED:?}"
            ));
        }
        if lease < SHORTEST_FIXED {
            return refuse(format!(
                "a fixed lease of {lease:?} is too short: the least is {SHORTEST_FIXED:?}"
            ));
        }
        if lease > LONGEST || self.condition(|c| c.min_hold) > Some(LONGEST) {
            return refuse("a lease or a minimum hold can be at most 30 days".into());
        }
        if kind == Kind::Read && lease > LONGEST_READ {
            if !self.renewed {
                return refuse(format!(
                    "a read lock's fixed lease can be at most {LONGEST_READ:?}"
                ));
            }
            self.lease_ms = millis(LONGEST_READ);
        }
        match self.conditions.as_deref() {
            Some(c) if c.max_hold == Some(Duration::ZERO) => {
                refuse("the maximum hold must not be zero".into())
            }
            Some(c) if c.heartbeat == Some(Duration::ZERO) => {
                refuse("the time between heartbeats must not be zero".into())
            }
            Some(c) if c.min_hold.is_some() && kind == Kind::Read => {
                refuse("a read lock cannot have a minimum hold".into())
            }
            Some(c) if c.renew_while.is_some() && !self.renewed => refuse(
                "a fixed lease is never renewed, so it cannot have a condition for renewal".into(),
            ),
            _ => Ok(self),
        }
    }
}

pub(super) fn millis(duration: Duration) -> u32 {
    duration.as_millis().try_into().unwrap_or(u32::MAX)
}

impl fmt::Debug for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Conditions")
            .field("min_hold", &self.min_hold)
            .field("max_hold", &self.max_hold)
            .field("heartbeat", &self.heartbeat)
            .finish_non_exhaustive()
    }
}
