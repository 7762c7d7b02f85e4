//! The locks that the workers compete for.

use fastrand::Rng;

use crate::event::{Kind, WorkerId};

pub const KINDS: [Kind; 7] = [
    Kind::Mutex,
    Kind::Fixed,
    Kind::Fair,
    Kind::Fenced,
    Kind::Read,
    Kind::Write,
    Kind::Multi,
];

/// Brief holds have names of their own, or they would spend the round behind the long ones.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Held for a millisecond or two.
    Brief,
    /// Held for up to two leases.
    Long,
}

impl Pace {
    pub fn names_per_kind(self) -> usize {
        match self {
            Self::Brief => 24,
            Self::Long => 2,
        }
    }
}

/// Multi-locks are made of the mutexes' names, so the two kinds must exclude each other.
pub fn name(pace: Pace, kind: Kind, number: usize) -> String {
    let pace = if pace == Pace::Brief { "brief" } else { "long" };
    let family = match kind {
        Kind::Mutex | Kind::Multi | Kind::Redlock => "mutex",
        Kind::Fixed => "fixed",
        Kind::Fair => "fair",
        Kind::Fenced => "fenced",
        Kind::Read | Kind::Write => "rw",
    };
    format!("lock:{pace}:{family}:{number}")
}

/// One name, or for a multi-lock several in any order.
pub fn pick(rng: &mut Rng, pace: Pace, kind: Kind) -> Vec<String> {
    let mut numbers: Vec<usize> = (0..pace.names_per_kind()).collect();
    rng.shuffle(&mut numbers);
    numbers.truncate(if kind == Kind::Multi {
        rng.usize(2..=3)
    } else {
        1
    });
    numbers
        .into_iter()
        .map(|number| name(pace, kind, number))
        .collect()
}

/// A name for a fault to aim at.
pub fn any(rng: &mut Rng) -> String {
    let pace = if rng.bool() { Pace::Brief } else { Pace::Long };
    let kind = KINDS[rng.usize(..KINDS.len())];
    pick(rng, pace, kind).remove(0)
}

/// The lock that a worker holds all the time, so that the agent has something to flag.
pub fn beacon(worker: WorkerId) -> String {
    format!("lock:beacon:{worker}")
}
