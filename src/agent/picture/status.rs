//! How complete and how fresh the picture is, and what is wrong with the target.

use super::schedule::Tier;
use super::{NodeState, Picture};
use crate::agent::hazards::{self, Census};
use crate::agent::judge::Ms;
use crate::agent::view::{Feature, Finding, Kind, NodeStatus, TargetStatus};

impl Picture {
    /// Whether every node has been swept once.
    pub fn is_swept(&self) -> bool {
        self.every_node(|node| node.sweeps.finished_at.is_some())
    }

    /// Whether every node answers.
    pub fn is_up(&self) -> bool {
        self.error.is_none() && self.every_node(|node| node.up)
    }

    /// Whether waiting would add nothing to the first picture: each node is swept or has failed.
    pub fn is_settled(&self) -> bool {
        let failed_at_once = self.error.is_some() && self.nodes().next().is_none();
        failed_at_once
            || self.every_node(|node| node.sweeps.finished_at.is_some() || node.error.is_some())
    }

    fn every_node(&self, is: impl Fn(&NodeState) -> bool) -> bool {
        self.nodes().next().is_some() && self.nodes().all(is)
    }

    /// How many candidates the cap on locks keeps out.
    pub fn left_out(&self) -> usize {
        self.nodes().map(|node| node.sweeps.left_out).sum()
    }

    /// From 0 to 1: how much of the target the picture covers.
    pub fn coverage(&self) -> f64 {
        let seen = self
            .nodes()
            .filter(|node| node.up && node.sweeps.thorough)
            .count();
        // An error beside known nodes means slots that no node serves.
        let nodes = self.nodes().count() + usize::from(self.error.is_some());
        let kept = match self.left_out() {
            0 => 1.0,
            left_out => self.locks.len() as f64 / (self.locks.len() + left_out) as f64,
        };
        kept * seen as f64 / nodes.max(1) as f64
    }

    /// Time since the least recently swept node finished a sweep; none until all have.
    pub fn sweep_age(&self) -> Option<Ms> {
        let oldest = self.nodes().map(|node| node.sweeps.finished_at).min()??;
        Some(self.clock.now() - oldest)
    }

    /// How long the most overdue critical look has waited, on the nodes that answer.
    pub fn probe_lag(&mut self) -> Ms {
        let nodes = self.nodes.iter_mut().flatten().filter(|node| node.up);
        let earliest = nodes
            .filter_map(|node| node.queue(Tier::Critical).next_at(&self.locks))
            .min();
        earliest.map_or(0, |at| (self.clock.now() - at).max(0))
    }

    /// Whether some node denies the agent a feature.
    pub fn lacks(&self, feature: Feature) -> bool {
        self.nodes()
            .any(|node| node.up && node.facts.lacks(feature))
    }

    /// Hazards and remarks, worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut census = Census {
            fencing_counters: self.nodes().map(|node| node.sweeps.fencing_counters).sum(),
            conflicts: self.clients.conflicts(),
            ..Census::default()
        };
        for (_, lock, _) in self.visible() {
            if lock.hold.lease().is_none() {
                census.immortal += 1;
                census.immortal_example.get_or_insert(&*lock.key);
            }
            census.client_clocks |= lock.queued.is_some()
                || matches!(lock.reading.kind, Kind::Multi | Kind::Semaphore)
                || lock.reading.library.uses_client_clock();
        }
        let servers: Vec<_> = self
            .nodes()
            .filter(|node| node.up)
            .map(|node| (&*node.address, &node.facts))
            .collect();
        hazards::check(&servers, &census, &self.settings.acknowledged)
    }

    /// How well the agent sees the target.
    pub fn status(&self) -> TargetStatus {
        let node = |node: &NodeState| NodeStatus {
            address: node.address.clone(),
            up: node.up,
            error: node.error.clone(),
        };
        TargetStatus {
            target: self.target.name.clone(),
            up: self.is_up(),
            error: self
                .error
                .clone()
                .or_else(|| self.nodes().find_map(|node| node.error.clone())),
            ready: self.is_swept(),
            nodes: self.nodes().map(node).collect(),
            locks: self.locks.len(),
            coverage: self.coverage(),
            sweep_age_seconds: self.sweep_age().map(|age| age as f64 / 1000.0),
            degraded: Feature::ALL
                .into_iter()
                .filter(|&feature| self.lacks(feature))
                .collect(),
            findings: self.findings(),
        }
    }
}
