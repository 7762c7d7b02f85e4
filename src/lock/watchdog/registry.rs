use std::{
    borrow::Borrow,
    collections::BTreeSet,
    hash::{Hash, Hasher},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::lock::{
    Error, Result,
    clock::Tick,
    hold::{Hold, Keys},
};

/// Every hold of a client, and when the watchdog must look at each.
#[derive(Default)]
pub(in crate::lock) struct Registry {
    state: Mutex<State>,
    /// Told when the watchdog has something to do sooner than it planned.
    pub(super) alarm: Notify,
}

#[derive(Default)]
struct State {
    holds: HashSet<ByOwner>,
    timers: BTreeSet<(Tick, u64)>,
    /// When the watchdog will wake anyway. Later timers cost no wake-up.
    planned: Tick,
    /// By key, the owners of releases that no caller waits for.
    unawaited: HashMap<Arc<str>, u64>,
    closed: bool,
}

/// Found by the owner that the hold already has, which a map would store again.
struct ByOwner(Arc<Hold>);

impl Borrow<u64> for ByOwner {
    fn borrow(&self) -> &u64 {
        &self.0.owner
    }
}

impl Hash for ByOwner {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.owner.hash(hasher);
    }
}

impl PartialEq for ByOwner {
    fn eq(&self, other: &Self) -> bool {
        self.0.owner == other.0.owner
    }
}

impl Eq for ByOwner {}

impl State {
    fn get(&self, owner: u64) -> Option<Arc<Hold>> {
        self.holds.get(&owner).map(|hold| hold.0.clone())
    }
}

impl Registry {
    pub fn add(&self, hold: &Arc<Hold>) -> Result<()> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(Error::Closed);
        }
        state.holds.insert(ByOwner(hold.clone()));
        Ok(())
    }

    pub fn remove(&self, hold: &Hold, timer: Tick) {
        let mut state = self.state.lock();
        state.timers.remove(&(timer, hold.owner));
        let removed = state.holds.take(&hold.owner);
        if !state.unawaited.is_empty() {
            for key in hold.keys.iter() {
                if state.unawaited.get(key) == Some(&hold.owner) {
                    state.unawaited.remove(key);
                }
            }
        }
        if state.closed && state.holds.is_empty() {
            self.alarm.notify_one();
        }
        drop(state);
        drop(removed);
    }

    pub fn move_timer(&self, owner: u64, from: Tick, to: Tick) {
        let mut state = self.state.lock();
        if from != Tick::NEVER {
            state.timers.remove(&(from, owner));
        }
        if to != Tick::NEVER {
            state.timers.insert((to, owner));
        }
        if to < state.planned {
            state.planned = to;
            self.alarm.notify_one();
        }
    }

    /// Notes a release that runs in the background, for [`Self::released`].
    pub fn expect_release(&self, hold: &Hold) {
        self.state
            .lock()
            .unawaited
            .extend(hold.keys.iter().map(|key| (key.clone(), hold.owner)));
    }

    /// Waits for dropped guards of these keys, so that taking a lock again does not find it busy.
    pub async fn released(&self, keys: &Keys) {
        for key in keys.iter() {
            let hold = {
                let state = self.state.lock();
                state.unawaited.get(key).and_then(|owner| state.get(*owner))
            };
            if let Some(hold) = hold {
                hold.release_attempted().await;
            }
        }
    }

    pub fn get(&self, owner: u64) -> Option<Arc<Hold>> {
        self.state.lock().get(owner)
    }

    pub fn all(&self) -> Vec<Arc<Hold>> {
        self.state
            .lock()
            .holds
            .iter()
            .map(|hold| hold.0.clone())
            .collect()
    }

    /// Takes up to `limit` holds whose timers have run out, and says when the next one does.
    pub(super) fn take_due(&self, now: Tick, limit: usize) -> (Vec<Arc<Hold>>, Tick) {
        let state = &mut *self.state.lock();
        let mut due = Vec::new();
        while due.len() < limit && state.timers.first().is_some_and(|(at, _)| *at <= now) {
            due.extend(
                state
                    .timers
                    .pop_first()
                    .and_then(|(_, owner)| state.get(owner)),
            );
        }
        if state.holds.capacity() > 4 * state.holds.len().max(1024) {
            state.holds.shrink_to(2 * state.holds.len());
            state.unawaited.shrink_to_fit();
        }
        state.planned = state.timers.first().map_or(Tick::NEVER, |(at, _)| *at);
        (due, state.planned)
    }

    /// Refuses new holds from now on, and has the watchdog release the rest.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.alarm.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().holds.is_empty()
    }

    /// Gives up on the holds that are left. They refer to the client, and would keep it alive.
    pub(super) fn clear(&self) -> Vec<Arc<Hold>> {
        let mut state = self.state.lock();
        state.timers.clear();
        state.holds.drain().map(|hold| hold.0).collect()
    }
}
