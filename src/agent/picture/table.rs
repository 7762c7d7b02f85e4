//! The tracked locks: dense, so that a pass over a million is quick, and found by key.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::HashTable;

use super::NodeId;
use super::groups::GroupId;
use crate::agent::formats::Reading;
use crate::agent::judge::{Hold, Ms};

/// A Redis key.
pub type Key = Arc<[u8]>;
/// A lock's place in the table, for as long as it is tracked.
pub type Slot = u32;

/// One key that is a lock.
pub struct Tracked {
    pub key: Key,
    pub hold: Hold,
    pub reading: Reading,
    pub group: GroupId,
    /// None while it moves between nodes.
    pub node: Option<NodeId>,
    /// Waiters in its queue, for a fair lock.
    pub queued: Option<u32>,
    /// Subscribers to its channel, while it is troubled or chosen.
    pub waiters: Option<u32>,
    /// When its value was last read, on the server's clock.
    pub read_at: Ms,
    /// When it stands in each tier of its node's schedule.
    pub due: [Ms; 2],
    /// Whether its looks go into the history.
    pub recorded: bool,
}

#[derive(Default)]
pub struct Table {
    slots: Vec<Option<Tracked>>,
    free: Vec<Slot>,
    index: HashTable<Slot>,
    hasher: foldhash::fast::RandomState,
}

fn key_at(slots: &[Option<Tracked>], slot: Slot) -> &[u8] {
    slots[slot as usize].as_ref().map_or(&[], |lock| &lock.key)
}

impl Table {
    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        self.index
            .find(self.hasher.hash_one(key), |&slot| {
                key_at(&self.slots, slot) == key
            })
            .copied()
    }

    pub fn get(&self, slot: Slot) -> Option<&Tracked> {
        self.slots.get(slot as usize)?.as_ref()
    }

    /// Adds a lock whose key is not in the table.
    pub fn insert(&mut self, lock: Tracked) -> Slot {
        let hash = self.hasher.hash_one(&*lock.key);
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            (self.slots.len() - 1) as Slot
        });
        self.slots[slot as usize] = Some(lock);
        self.index.insert_unique(hash, slot, |&slot| {
            self.hasher.hash_one(key_at(&self.slots, slot))
        });
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> Tracked {
        let lock = self.slots[slot as usize]
            .take()
            .expect("the slot is in use");
        if let Ok(entry) = self
            .index
            .find_entry(self.hasher.hash_one(&*lock.key), |&it| it == slot)
        {
            entry.remove();
        }
        self.free.push(slot);
        lock
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Tracked)> {
        (0..)
            .zip(&self.slots)
            .filter_map(|(slot, lock)| Some((slot, lock.as_ref()?)))
    }

    /// The slots of the locks on `node`, or of those between nodes.
    pub fn on(&self, node: Option<NodeId>) -> Vec<Slot> {
        self.iter()
            .filter(|(_, lock)| lock.node == node)
            .map(|(slot, _)| slot)
            .collect()
    }
}

impl std::ops::Index<Slot> for Table {
    type Output = Tracked;

    fn index(&self, slot: Slot) -> &Tracked {
        self.get(slot).expect("the slot is in use")
    }
}

impl std::ops::IndexMut<Slot> for Table {
    fn index_mut(&mut self, slot: Slot) -> &mut Tracked {
        self.slots[slot as usize]
            .as_mut()
            .expect("the slot is in use")
    }
}
