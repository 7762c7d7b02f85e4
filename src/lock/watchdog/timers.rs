use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::lock::{clock::Tick, hold::Hold};

const RESOLUTION: Duration = Duration::from_millis(1);

/// Holds by the millisecond in which their timers run out. Most share theirs with many others, so
/// a timer costs one pointer, and setting or cancelling it takes constant time.
#[derive(Default)]
pub(super) struct Timers(BTreeMap<Tick, Vec<Arc<Hold>>>);

/// Never early.
fn bucket_of(at: Tick) -> Tick {
    (at + (RESOLUTION - Duration::from_nanos(1))).floor(RESOLUTION)
}

impl Timers {
    /// Returns when the timer will run out.
    pub fn set(&mut self, hold: &Arc<Hold>, at: Tick) -> Tick {
        let at = bucket_of(at);
        let bucket = self.0.entry(at).or_default();
        hold.timer_index.store(bucket.len() as u32, Relaxed);
        bucket.push(hold.clone());
        at
    }

    /// Does nothing if the timer has already been taken.
    pub fn cancel(&mut self, hold: &Hold, at: Tick) {
        let Entry::Occupied(mut entry) = self.0.entry(bucket_of(at)) else {
            return;
        };
        let (bucket, index) = (entry.get_mut(), hold.timer_index.load(Relaxed));
        if bucket
            .get(index as usize)
            .is_some_and(|there| there.owner == hold.owner)
        {
            bucket.swap_remove(index as usize);
            match bucket.get(index as usize) {
                Some(moved) => moved.timer_index.store(index, Relaxed),
                None if bucket.is_empty() => drop(entry.remove()),
                None => {}
            }
        }
    }

    /// Takes up to `limit` holds whose timers have run out.
    pub fn take_due(&mut self, now: Tick, limit: usize) -> Vec<Arc<Hold>> {
        let mut due = Vec::new();
        while let Some(mut first) = self
            .0
            .first_entry()
            .filter(|first| *first.key() <= now && due.len() < limit)
        {
            let bucket = first.get_mut();
            due.extend(bucket.drain(bucket.len().saturating_sub(limit - due.len())..));
            if bucket.is_empty() {
                first.remove();
            }
        }
        due
    }

    pub fn next(&self) -> Tick {
        self.0.first_key_value().map_or(Tick::NEVER, |(at, _)| *at)
    }
}
