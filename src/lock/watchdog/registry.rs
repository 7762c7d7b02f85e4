use std::{
    borrow::Borrow,
    hash::{Hash, Hasher},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::timers::Timers;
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
    timers: Timers,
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
        hold.registered.store(true, Relaxed);
        state.holds.insert(ByOwner(hold.clone()));
        Ok(())
    }

    pub fn remove(&self, hold: &Hold, timer: Tick) {
        let mut state = self.state.lock();
        state.timers.cancel(hold, timer);
        hold.registered.store(false, Relaxed);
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

    pub fn move_timer(&self, hold: &Arc<Hold>, from: Tick, to: Tick) {
        let state = &mut *self.state.lock();
        if from != Tick::NEVER {
            state.timers.cancel(hold, from);
        }
        if to == Tick::NEVER || !hold.registered.load(Relaxed) {
            return;
        }
        let to = state.timers.set(hold, to);
        if to < state.planned {
            state.planned = to;
            self.alarm.notify_one();
        }
    }

    /// Notes a release that runs in the background, for [`Self::unawaited_releases`].
    pub fn expect_release(&self, hold: &Hold) {
        self.state
            .lock()
            .unawaited
            .extend(hold.keys.iter().map(|key| (key.clone(), hold.owner)));
    }

    /// The holds on these keys that are being released in the background.
    pub fn unawaited_releases(&self, keys: &Keys) -> Vec<Arc<Hold>> {
        let state = self.state.lock();
        keys.iter()
            .filter_map(|key| state.get(*state.unawaited.get(key)?))
            .collect()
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
        let due = state.timers.take_due(now, limit);
        if state.holds.capacity() > 4 * state.holds.len().max(1024) {
            state.holds.shrink_to(2 * state.holds.len());
            state.unawaited.shrink_to_fit();
        }
        state.planned = state.timers.next();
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
        state.timers = Timers::default();
        let left = state.holds.drain().map(|hold| hold.0);
        left.inspect(|hold| hold.registered.store(false, Relaxed))
            .collect()
    }
}
