//! What to watch, and how.

use std::time::Duration;

use super::view::Hazard;
use crate::store::Endpoint;
use crate::telemetry::DEFAULT_GROUP_LIMIT;

/// Everything that an agent can be told.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The Redis deployments to watch.
    pub targets: Vec<Target>,
    /// The longest that a known lock goes unexamined, load budget permitting.
    pub scan_interval: Duration,
    /// The share of one Redis core that the agent may use on each node, after its first sweep.
    pub load_budget: f64,
    /// Whether to ask the server for change notifications.
    pub notifications: bool,
    /// How long a lock may be held, unless its group says otherwise.
    pub hold_limit: Option<Duration>,
    /// Groups with their own settings. The first whose pattern matches a key takes it.
    pub groups: Vec<GroupSettings>,
    /// Hazards that are known and accepted.
    pub acknowledged: Vec<Hazard>,
    /// How much to keep, for each target.
    pub limits: Limits,
}

impl Settings {
    /// The defaults, for one Redis.
    pub fn new(endpoint: Endpoint) -> Self {
        Self::for_targets(vec![Target::new(endpoint)])
    }

    /// The defaults, for these targets.
    pub fn for_targets(targets: Vec<Target>) -> Self {
        Self {
            targets,
            scan_interval: Duration::from_secs(1),
            load_budget: 0.05,
            notifications: true,
            hold_limit: Some(Duration::from_hours(1)),
            groups: Vec::new(),
            acknowledged: Vec::new(),
            limits: Limits::default(),
        }
    }
}

/// One Redis deployment.
#[derive(Clone, Debug)]
pub struct Target {
    /// The `target` label.
    pub name: String,
    /// Where it is.
    pub endpoint: Endpoint,
    /// The keys that are locks, as for `SCAN MATCH`. With none, locks are found by name and layout.
    pub patterns: Vec<String>,
    /// Only keys that start with this are examined.
    pub prefix: String,
    /// In a cluster, watch only the node that the URL names.
    pub node_only: bool,
}

impl Target {
    /// A target named after its address, so that two agents agree on the name.
    pub fn new(endpoint: Endpoint) -> Self {
        let mut seeds: Vec<_> = endpoint.seeds().iter().map(ToString::to_string).collect();
        seeds.sort();
        let mut name = endpoint
            .sentinel_service()
            .map_or_else(|| seeds.join(","), Into::into);
        if endpoint.database() != 0 {
            name = format!("{name}/{}", endpoint.database());
        }
        Self {
            name,
            endpoint,
            patterns: Vec::new(),
            prefix: String::new(),
            node_only: false,
        }
    }
}

/// The keys that match a pattern, as one group with its own settings.
#[derive(Clone, Debug, Default)]
pub struct GroupSettings {
    /// Which keys, as for `SCAN MATCH`.
    pub pattern: String,
    /// The `group` label; the pattern, unless set.
    pub name: Option<String>,
    /// The `owner` label.
    pub owner: Option<String>,
    /// How long its locks may be held.
    pub hold_limit: HoldLimit,
    /// Whether its locks are expected to renew; learned, unless set.
    pub renews: Option<bool>,
    /// The time between renewals.
    pub renew_every: Option<Duration>,
    /// Whether its keys are meant to expire rather than be released.
    pub expires: bool,
    /// Whether to leave its keys alone.
    pub ignore: bool,
}

impl GroupSettings {
    /// The `group` label.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.pattern)
    }
}

/// How long a group's locks may be held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HoldLimit {
    /// As [`Settings::hold_limit`] says.
    #[default]
    Default,
    /// For ever, as a leader's lock is.
    Unlimited,
    /// This long.
    At(Duration),
}

impl HoldLimit {
    /// The limit that applies, if any.
    pub fn or(self, default: Option<Duration>) -> Option<Duration> {
        match self {
            Self::Default => default,
            Self::Unlimited => None,
            Self::At(limit) => Some(limit),
        }
    }
}

/// Caps on what the agent keeps for one target.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Tracked locks.
    pub locks: usize,
    /// Groups; further ones are merged into one.
    pub groups: usize,
    /// Locks with series of their own.
    pub key_series: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            locks: 1_000_000,
            groups: DEFAULT_GROUP_LIMIT,
            key_series: 200,
        }
    }
}
