//! Which fault comes when, as a function of the seed.

use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Delay,
    DroppedReplies,
    Reset,
    Partition,
    /// The open connections go silent; new ones work.
    DeadConnections,
    Freeze,
    Kill,
    ScriptFlush,
    EmptyRestart,
    /// Sentinel promotes the replica while the old primary still takes writes.
    SentinelFailover,
    /// A planned swap, which loses no write.
    ClusterFailover,
    PrimaryCrash,
    SlotMigration,
}

impl Fault {
    /// The faults that hit one worker.
    pub const OF_WORKERS: [Self; 8] = [
        Self::Delay,
        Self::DroppedReplies,
        Self::Reset,
        Self::Partition,
        Self::DeadConnections,
        Self::Freeze,
        Self::Freeze,
        Self::Kill,
    ];

    /// Whether Redis can forget a write that it had acknowledged.
    pub fn can_lose_writes(self) -> bool {
        matches!(
            self,
            Self::EmptyRestart | Self::SentinelFailover | Self::PrimaryCrash
        )
    }

    /// Whether even a correct lock may be late to renew.
    pub fn can_delay_renewals(self) -> bool {
        self != Self::ScriptFlush
    }
}

pub struct Step {
    /// The quiet time before the fault.
    pub pause: Duration,
    pub fault: Fault,
    /// How long it lasts, if it is of a kind that lasts.
    pub duration: Duration,
    /// For the fault's own choices.
    pub rng: Rng,
}

/// One worker's faults, without end. They last from a moment to well over a lease.
pub fn for_worker(rng: Rng) -> impl Iterator<Item = Step> {
    steps(rng, &Fault::OF_WORKERS, 300..2500, 100..4500).map(|mut step| {
        // The agent can be held to flag only a worker that was healthy before.
        if matches!(step.fault, Fault::Freeze | Fault::Kill) {
            step.pause += crate::LEASE;
        }
        step
    })
}

/// The servers' faults, without end, and far enough apart to leave healthy time in between.
pub fn for_servers(rng: Rng, faults: &'static [Fault]) -> impl Iterator<Item = Step> {
    steps(rng, faults, 4000..9000, 0..1000)
}

/// Deals from a shuffled deck, so that a short round has every fault too.
fn steps(
    mut rng: Rng,
    faults: &'static [Fault],
    pause_millis: std::ops::Range<u64>,
    duration_millis: std::ops::Range<u64>,
) -> impl Iterator<Item = Step> {
    let mut deck = Vec::new();
    std::iter::from_fn(move || {
        if deck.is_empty() {
            deck.extend(faults);
            rng.shuffle(&mut deck);
        }
        Some(Step {
            pause: Duration::from_millis(rng.u64(pause_millis.clone())),
            fault: deck.pop()?,
            duration: Duration::from_millis(rng.u64(duration_millis.clone())),
            rng: rng.fork(),
        })
    })
}
