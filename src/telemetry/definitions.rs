//! The library's metrics, each defined once for Prometheus, OTLP, the client report and the docs.

/// One metric.
#[derive(Debug)]
pub struct Definition {
    /// The Prometheus name.
    pub name: &'static str,
    /// One sentence for `# HELP`.
    pub help: &'static str,
    /// Its type.
    pub shape: Shape,
    /// Which labels every series has.
    pub scope: Scope,
    /// One more label, with all of its values.
    pub label: Option<(&'static str, &'static [&'static str])>,
}

/// A metric's type, and how the values of several clients combine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Added up.
    Counter,
    /// Added up over the clients that are alive.
    Gauge,
    /// A gauge that is absent until set. The lowest client counts.
    Lowest,
    /// A gauge that is absent until set. The highest client counts.
    Highest,
    /// Durations, with these upper bounds in microseconds.
    Histogram(&'static [u64]),
}

/// What a series is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Labelled `service`, `group` and `kind`.
    Group,
    /// Labelled `service`.
    Service,
}

const MS: u64 = 1000;
const S: u64 = 1000 * MS;
const LATENCY: Shape = Shape::Histogram(&[
    MS / 2,
    MS,
    5 * MS / 2,
    5 * MS,
    10 * MS,
    25 * MS,
    50 * MS,
    100 * MS,
    250 * MS,
    500 * MS,
    S,
    5 * S / 2,
    10 * S,
]);
const SPAN: Shape = Shape::Histogram(&[
    MS,
    5 * MS,
    25 * MS,
    100 * MS,
    250 * MS,
    S,
    5 * S / 2,
    5 * S,
    10 * S,
    30 * S,
    60 * S,
    300 * S,
    900 * S,
    3600 * S,
]);

macro_rules! metrics {
    ($($id:ident $name:literal $scope:ident $shape:expr, $($label:literal $values:expr,)? => $help:literal;)*) => {
        /// An index into [`DEFINITIONS`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Metric { $($id),* }

        /// Every metric of the library.
        pub const DEFINITIONS: &[Definition] = &[$(Definition {
            name: $name,
            help: $help,
            shape: $shape,
            scope: Scope::$scope,
            label: metrics!(@label $($label $values)?),
        }),*];
    };
    (@label) => { None };
    (@label $label:literal $values:expr) => { Some(($label, &$values)) };
}

metrics! {
    Acquisitions "lockdog_acquisitions_total" Group Shape::Counter,
        "outcome" ["acquired", "busy", "timeout", "cancelled", "error"],
        => "Calls to take a lock, by how they ended.";
    WaitDuration "lockdog_wait_duration_seconds" Group SPAN,
        => "Time from asking for a lock to getting it or giving up.";
    HoldDuration "lockdog_hold_duration_seconds" Group SPAN,
        => "Time from getting a lock to releasing or losing it.";
    NearLease "lockdog_near_lease_holds_total" Group Shape::Counter,
        => "Holds that used more than 80% of a fixed lease.";
    Renewals "lockdog_renewals_total" Group Shape::Counter,
        => "Renewal attempts, one a lock.";
    RenewalFailures "lockdog_renewal_failures_total" Group Shape::Counter,
        "reason" ["unreachable", "refused", "server", "unacknowledged", "gone"],
        => "Renewal attempts that failed, or that no replica acknowledged.";
    FailedBatches "lockdog_renewal_failed_batches_total" Group Shape::Counter,
        => "Rounds of renewals in which any of the group's locks failed, at most one a second.";
    RenewalDuration "lockdog_renewal_duration_seconds" Group LATENCY,
        => "Time from sending a renewal to its answer or failure.";
    RenewalLag "lockdog_renewal_lag_seconds" Group LATENCY,
        => "Time from when a renewal was due to when it was sent.";
    Losses "lockdog_losses_total" Group Shape::Counter,
        "reason" ["expired", "gone", "revoked", "lease_ended", "max_hold", "heartbeat", "condition", "shutdown"],
        => "Locks that ended while their holder still had the guard.";
    ReleaseFailures "lockdog_release_failures_total" Group Shape::Counter,
        => "Releases whose first attempt failed. They are retried while the lease lasts.";
    Held "lockdog_held_locks" Group Shape::Gauge,
        => "Locks held now.";
    AtRisk "lockdog_at_risk_locks" Group Shape::Gauge,
        => "Held locks whose last renewal failed.";
    Waiters "lockdog_waiters" Group Shape::Gauge,
        => "Callers waiting for a lock that is taken.";
    Watchdogs "lockdog_watchdogs" Group Shape::Gauge,
        => "Held locks that are being renewed.";
    QuorumMargin "lockdog_quorum_margin" Group Shape::Lowest,
        => "Servers beyond the majority that granted a Redlock's latest acquire or renewal.";
    Clients "lockdog_clients" Service Shape::Gauge,
        => "Connected clients. Each has one watchdog thread.";
    ProcessWatchdogs "lockdog_process_watchdogs" Service Shape::Highest,
        => "Held locks being renewed in the one process that has the most.";
    Degraded "lockdog_degraded_clients" Service Shape::Gauge,
        "feature" ["notifications", "replica_acknowledgement", "batching", "report"],
        => "Clients that work without a feature, because the server denies it.";
}

impl Definition {
    /// The names of all its labels.
    pub fn labels(&self) -> Vec<&'static str> {
        let common: &[_] = match self.scope {
            Scope::Group => &["service", "group", "kind"],
            Scope::Service => &["service"],
        };
        common
            .iter()
            .copied()
            .chain(self.label.map(|(name, _)| name))
            .collect()
    }

    /// How many numbers it takes: one a label value, or one a bucket and then the sum.
    pub(super) const fn width(&self) -> usize {
        match (self.shape, self.label) {
            (Shape::Histogram(bounds), _) => bounds.len() + 2,
            (_, Some((_, values))) => values.len(),
            (_, None) => 1,
        }
    }

    /// What the client report calls one of those numbers.
    pub(super) fn cell_name(&self, index: usize) -> String {
        let name = self.name.trim_start_matches("lockdog_");
        match (self.shape, self.label) {
            (Shape::Histogram(bounds), _) => match bounds.get(index) {
                Some(bound) => format!("{name}:{bound}"),
                None if index == bounds.len() => format!("{name}:inf"),
                None => format!("{name}:sum"),
            },
            (_, Some((_, values))) => format!("{name}:{}", values[index]),
            (_, None) => name.to_owned(),
        }
    }
}

/// Where each metric's numbers start in a series, and at the end how many there are.
pub(super) const OFFSETS: [usize; DEFINITIONS.len() + 1] = {
    let mut offsets = [0; DEFINITIONS.len() + 1];
    let mut index = 0;
    while index < DEFINITIONS.len() {
        offsets[index + 1] = offsets[index] + DEFINITIONS[index].width();
        index += 1;
    }
    offsets
};
