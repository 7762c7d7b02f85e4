//! Watching locks from outside: discover, probe, judge, export.

pub mod export;
mod settings;
pub mod text;
pub mod view;

use prometheus::proto::MetricFamily;

pub use settings::{GroupSettings, HoldLimit, Limits, Settings, Target};
use view::{Detail, Events, Page, Query, TargetStatus};

/// A running agent. Every method answers from memory; it stops when the last clone is dropped.
#[derive(Clone)]
pub struct Agent {}

impl Agent {
    /// Starts watching, on the current tokio runtime. Redis need not be up.
    pub fn start(_settings: Settings) -> Self {
        Self {}
    }

    /// Whether every target has been swept once.
    pub fn ready(&self) -> bool {
        false
    }

    /// Every metric: the agent's own, and the sums of the client reports.
    pub fn gather(&self) -> Vec<MetricFamily> {
        Vec::new()
    }

    /// The locks that match, worst first.
    pub fn locks(&self, _query: &Query) -> Page {
        Page::default()
    }

    /// One lock by [`view::Lock::id`]. Asking makes the agent record it closely for a while.
    pub fn lock(&self, _target: Option<&str>, _id: &str) -> Option<Detail> {
        None
    }

    /// Recent events and incidents.
    pub fn events(&self) -> Events {
        Events::default()
    }

    /// How well each target is seen.
    pub fn targets(&self) -> Vec<TargetStatus> {
        Vec::new()
    }
}
