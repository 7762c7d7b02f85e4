//! Which of a node's locks to look at next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::NodeId;
use super::table::{Slot, Table};
use crate::agent::judge::Ms;

/// In [`super::Tracked::due`]: not scheduled.
pub const NEVER: Ms = Ms::MAX;
/// Each look dates a deadline a little differently, which is no reason to schedule it again.
const SAME_MOMENT: u64 = 4;

/// How much a look matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    /// It may change a verdict, or tell an expiry from a release.
    Critical,
    /// It keeps the picture fresh.
    Routine,
}

/// One tier's looks by time. An entry counts only while the lock's own `due` agrees with it.
pub struct Queue {
    node: NodeId,
    tier: Tier,
    heap: BinaryHeap<Reverse<(Ms, Slot)>>,
}

impl Queue {
    pub fn new(node: NodeId, tier: Tier) -> Self {
        Self {
            node,
            tier,
            heap: BinaryHeap::new(),
        }
    }

    /// Moves the lock's look to `at`.
    pub fn set(&mut self, locks: &mut Table, slot: Slot, at: Ms) {
        let due = &mut locks[slot].due[self.tier as usize];
        if due.abs_diff(at) <= SAME_MOMENT {
            return;
        }
        *due = at;
        if at == NEVER {
            return;
        }
        // Locks with long leases that come and go would otherwise leave entries for days.
        if self.heap.len() > 2 * locks.len() + 1024 {
            let (node, tier) = (self.node, self.tier);
            self.heap
                .retain(|&Reverse(entry)| is_current(locks, node, tier, entry));
        }
        self.heap.push(Reverse((at, slot)));
    }

    /// When the earliest look is due.
    pub fn next_at(&mut self, locks: &Table) -> Option<Ms> {
        while let Some(&Reverse(entry)) = self.heap.peek() {
            if is_current(locks, self.node, self.tier, entry) {
                return Some(entry.0);
            }
            self.heap.pop();
        }
        None
    }

    /// Takes a lock whose look is due. That serves the other tier too, if it is due there.
    pub fn pop(&mut self, locks: &mut Table, now: Ms) -> Option<Slot> {
        self.next_at(locks).filter(|&at| at <= now)?;
        let Reverse((_, slot)) = self.heap.pop()?;
        for due in &mut locks[slot].due {
            if *due <= now {
                *due = NEVER;
            }
        }
        Some(slot)
    }
}

fn is_current(locks: &Table, node: NodeId, tier: Tier, (at, slot): (Ms, Slot)) -> bool {
    locks
        .get(slot)
        .is_some_and(|lock| lock.node == Some(node) && lock.due[tier as usize] == at)
}
