//! What is known of one primary, and of how well the agent sees it.

use super::NodeId;
use super::schedule::{Queue, Tier};
use crate::agent::judge::{Ms, Outage};
use crate::agent::server::Facts;

/// One primary. Its times are on the agent's clock.
pub struct NodeState {
    pub address: String,
    pub up: bool,
    /// Why it is down; none before the first attempt has ended.
    pub error: Option<String>,
    /// Its clock less the agent's.
    pub offset: Ms,
    /// When it last answered.
    pub answered_at: Option<Ms>,
    outage: Option<Outage>,
    /// When it last lost keys through no holder's doing.
    pub disturbed_at: Option<Ms>,
    pub facts: Facts,
    /// The share of a core that the agent has lately used on it.
    pub load: f64,
    pub sweeps: Sweeps,
    queues: [Queue; 2],
}

/// The sweeps of one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sweeps {
    /// When the latest one ended.
    pub finished_at: Option<Ms>,
    /// How long it took.
    pub duration: Ms,
    /// Whether it could list every key that may be a lock.
    pub thorough: bool,
    /// How many candidates it left out because of the cap on locks.
    pub left_out: usize,
    /// How many fencing counters it saw.
    pub fencing_counters: usize,
}

impl NodeState {
    pub(super) fn new(id: NodeId, address: String) -> Self {
        Self {
            address,
            up: false,
            error: None,
            offset: 0,
            answered_at: None,
            outage: None,
            disturbed_at: None,
            facts: Facts::default(),
            load: 0.0,
            sweeps: Sweeps::default(),
            queues: [
                Queue::new(id, Tier::Critical),
                Queue::new(id, Tier::Routine),
            ],
        }
    }

    pub(super) fn queue(&mut self, tier: Tier) -> &mut Queue {
        &mut self.queues[tier as usize]
    }

    /// Notes that it did not answer for a time. Of two outages, the one whose effects last longer
    /// is kept.
    pub fn note_outage(&mut self, from: Ms, to: Ms) {
        let felt_until = |outage: Outage| outage.to + (outage.to - outage.from).min(60_000);
        let outage = Outage { from, to };
        if self
            .outage
            .is_none_or(|known| felt_until(outage) > felt_until(known))
        {
            self.outage = Some(outage);
        }
    }

    /// The latest outage, on the node's own clock.
    pub(super) fn outage(&self) -> Option<Outage> {
        self.outage.map(|it| Outage {
            from: it.from + self.offset,
            to: it.to + self.offset,
        })
    }
}
