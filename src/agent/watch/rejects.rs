//! The keys that turned out not to be locks, so that each is counted once and seldom read again.

use std::hash::BuildHasher;

use foldhash::HashMap;

use crate::agent::judge::Ms;

/// Beyond this many, keys are examined in every sweep.
const MAX_REJECTS: usize = 2_000_000;

struct Reject {
    /// When to examine it again, in seconds on the agent's clock.
    retry_at: u32,
    /// Whether the current sweep has come across it.
    seen: bool,
}

/// Only a hash of each key is kept.
#[derive(Default)]
pub struct Rejects {
    known: HashMap<u64, Reject>,
    hasher: foldhash::quality::RandomState,
}

impl Rejects {
    /// Leaves a key alone until `retry_at`. Returns whether it is newly rejected.
    pub fn add(&mut self, key: &[u8], retry_at: Ms) -> bool {
        let reject = Reject {
            retry_at: u32::try_from(retry_at / 1000).unwrap_or(u32::MAX),
            seen: true,
        };
        self.known.len() < MAX_REJECTS
            && self
                .known
                .insert(self.hasher.hash_one(key), reject)
                .is_none()
    }

    /// Whether a key that a sweep came across is to be left alone.
    pub fn spares(&mut self, key: &[u8], now: Ms) -> bool {
        !self.known.is_empty()
            && self
                .known
                .get_mut(&self.hasher.hash_one(key))
                .is_some_and(|reject| {
                    reject.seen = true;
                    now / 1000 < Ms::from(reject.retry_at)
                })
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        !self.known.is_empty() && self.known.contains_key(&self.hasher.hash_one(key))
    }

    /// Notes that a key is gone, or is a lock after all.
    pub fn remove(&mut self, key: &[u8]) {
        if !self.known.is_empty() {
            self.known.remove(&self.hasher.hash_one(key));
        }
    }

    /// Forgets the keys that the sweep which just ended did not come across.
    pub fn end_sweep(&mut self) {
        self.known
            .retain(|_, reject| std::mem::take(&mut reject.seen));
    }
}
