use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    Error, Guard, Lock, Result,
    clock::Tick,
    hold::{Hold, Keys},
    kind::Kind,
    waiting::Patience,
};

/// Whom a lock belongs to, for re-entry by name. Clones are the same owner, on any task or thread.
///
/// ```no_run
/// # async fn example(client: lockdog::Client) -> lockdog::Result<()> {
/// let owner = lockdog::Owner::new();
/// let outer = client.mutex("lock:order:7").owned_by(&owner).lock().await?;
/// let inner = client.mutex("lock:order:7").owned_by(&owner).lock().await?; // at once
/// assert_eq!(outer.fencing_token(), inner.fencing_token());
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Owner(Arc<Mutex<HashMap<Name, Arc<Slot>>>>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    client: String,
    kind: Kind,
    keys: Keys,
}

#[derive(Default)]
struct Slot {
    hold: Mutex<Weak<Hold>>,
    /// Held while acquiring, so that an owner's concurrent calls share one hold.
    acquiring: tokio::sync::Mutex<()>,
}

impl Slot {
    fn held(&self) -> Option<Arc<Hold>> {
        self.hold.lock().upgrade().filter(|hold| hold.is_guarded())
    }
}

impl Owner {
    /// An owner that holds nothing.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn holding(hold: &Arc<Hold>) -> Self {
        let owner = Self::new();
        *owner
            .slot(&hold.shared.naming.client, hold.kind, &hold.keys)
            .hold
            .lock() = Arc::downgrade(hold);
        owner
    }

    fn slot(&self, client: &str, kind: Kind, keys: &Keys) -> Arc<Slot> {
        let mut slots = self.0.lock();
        // Sweeping just before the map would grow keeps both its size and the work in proportion.
        if slots.len() == slots.capacity() {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.held().is_some());
            let live = slots.len();
            slots.reserve(live);
        }
        slots
            .entry(Name {
                client: client.to_owned(),
                kind,
                keys: keys.clone(),
            })
            .or_default()
            .clone()
    }

    pub(super) async fn acquire(&self, lock: &Lock, patience: Patience) -> Result<Guard> {
        let slot_for = |kind| self.slot(lock.client.id(), kind, &lock.keys);
        let key = || {
            lock.keys
                .first()
                .map(|key| key.to_string())
                .unwrap_or_default()
        };
        let slot = slot_for(lock.kind);
        let deadline = match patience {
            Patience::Until(deadline) => deadline,
            Patience::None => Tick::now() + super::waiting::SHORTEST_ANSWER_TIME,
        };
        let _acquiring = deadline
            .limit(slot.acquiring.lock())
            .await
            .ok_or_else(|| Error::Busy { key: key() })?;
        if let Some(hold) = slot.held().filter(|hold| hold.reenter()) {
            let guard = Guard::new(hold, lock.client.clone());
            return guard.check().map(|()| guard);
        }
        let host = match lock.kind {
            Kind::Write if slot_for(Kind::Read).held().is_some() => {
                return Err(Error::Upgrade { key: key() });
            }
            Kind::Read => slot_for(Kind::Write).held().map(|writer| writer.owner),
            _ => None,
        };
        let mut lock = lock.clone().owned_by(self);
        lock.terms.conditions_mut().host = host;
        let guard = lock.acquire_anew(patience).await?;
        *slot.hold.lock() = Arc::downgrade(&guard.hold);
        Ok(guard)
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}
