//! Every metric of the agent's own, in one table.

use prometheus::proto::MetricType;

/// A metric's name, type, labels and meaning.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    /// The name.
    pub name: &'static str,
    /// Counter, gauge or histogram.
    pub kind: MetricType,
    /// Label names. `owner` and `client` are left out where they are empty.
    pub labels: &'static [&'static str],
    /// The HELP text.
    pub help: &'static str,
}

macro_rules! definitions {
    ($($id:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)+) => {
        $(
            #[doc = $help]
            pub const $id: Definition = Definition {
                name: $name,
                kind: MetricType::$kind,
                labels: &[$(stringify!($label)),*],
                help: $help,
            };
        )+

        /// Every metric that the agent observes for itself.
        pub const ALL: &[Definition] = &[$($id),+];
    };
}

definitions! {
    LOCKS: GAUGE "lockdog_observed_locks" [target, group, owner, state]
        "Locks by state, on the nodes that answer.";
    STALLED: GAUGE "lockdog_observed_stalled_locks" [target, group, owner, basis, client]
        "Stalled locks, by why they are expected to renew and by holding process where known; no series at zero.";
    RENEWALS: COUNTER "lockdog_observed_renewals_total" [target, group, owner]
        "Times that a deadline was seen to move forward under the same holder.";
    RENEWAL_GAP: HISTOGRAM "lockdog_observed_renewal_gap_seconds" [target, group, owner]
        "Time between two renewals of one hold.";
    STALLS: COUNTER "lockdog_observed_stalls_total" [target, group, owner, basis]
        "Renewals that became overdue, by why they were expected.";
    RECOVERIES: COUNTER "lockdog_observed_recoveries_total" [target, group, owner, basis]
        "Stalls that ended with a renewal or a release before the deadline.";
    ENDS: COUNTER "lockdog_observed_ends_total" [target, group, owner, outcome, renewal]
        "Holds that ended, by outcome and by whether renewal was expected, inferred or none.";
    LATE_RELEASES: COUNTER "lockdog_observed_late_releases_total" [target, group, owner]
        "Holds on a fixed lease that were released with less than a fifth of it left.";
    HOLD_DURATION: HISTOGRAM "lockdog_observed_hold_duration_seconds" [target, group, owner]
        "How long the holds that ended had lasted.";
    OLDEST_HOLD: GAUGE "lockdog_observed_oldest_hold_seconds" [target, group, owner]
        "Age of the oldest current hold, at least.";
    HELD_TOO_LONG: GAUGE "lockdog_observed_overheld_locks" [target, group, owner]
        "Locks held for longer than their group's limit.";
    TTL_MARGIN: GAUGE "lockdog_observed_ttl_margin_ratio" [target, group, owner]
        "Lowest TTL of a lock known to renew, as a share of the TTL at which it usually does; at most 1.";
    LEASE_USED: GAUGE "lockdog_observed_fixed_lease_used_ratio" [target, group, owner]
        "Largest share of its lease that a lock which does not renew has used.";
    LEASE: GAUGE "lockdog_observed_lease_seconds" [target, group, owner]
        "The lease most recently seen in the group.";
    PERIOD: GAUGE "lockdog_observed_renewal_period_seconds" [target, group, owner]
        "The time between renewals that the group's locks keep.";
    READERS: GAUGE "lockdog_observed_readers" [target, group, owner]
        "Holders of the group's read locks and semaphores.";
    QUEUED: GAUGE "lockdog_observed_queued_waiters" [target, group, owner]
        "Waiters in the queues of the group's fair locks.";
    GROUP_INFO: GAUGE "lockdog_group_info" [target, group, owner, library]
        "Always 1: the group's owner and the library whose format its latest lock had.";
    HOLD_LIMIT: GAUGE "lockdog_group_hold_limit_seconds" [target, group, owner]
        "The group's hold limit; absent where it has none.";
    LEASE_CONFLICT: GAUGE "lockdog_group_lease_conflict" [target, group, owner]
        "1 if two services report different leases for the group.";
    KEY_TTL: GAUGE "lockdog_key_ttl_seconds" [target, group, owner, key]
        "Time to the deadline, for the worst locks only; -1 without a TTL.";
    KEY_IDLE: GAUGE "lockdog_key_idle_seconds" [target, group, owner, key]
        "OBJECT IDLETIME, for the worst locks only and where it is usable.";
    REDIS_UP: GAUGE "lockdog_redis_up" [target]
        "1 if every watched primary of the target answers.";
    NODE_UP: GAUGE "lockdog_redis_node_up" [target, node]
        "1 if this primary answers.";
    SWEEPS: COUNTER "lockdog_sweeps_total" [target]
        "Completed sweeps of one node's keys.";
    SWEEP_DURATION: GAUGE "lockdog_sweep_duration_seconds" [target]
        "How long the latest sweep took, on the slowest node.";
    SWEEP_AGE: GAUGE "lockdog_sweep_age_seconds" [target]
        "Time since the least recently swept node finished a sweep, or since the agent started.";
    COVERAGE: GAUGE "lockdog_sweep_coverage_ratio" [target]
        "Share of the target that the picture covers: below 1 before the first sweep, with a node down, without SCAN or at the cap on locks.";
    PROBE_LAG: GAUGE "lockdog_probe_lag_seconds" [target]
        "How long the most overdue look at a lock near trouble has waited: above 0 the agent is behind, and verdicts come late.";
    PICTURE_AGE: GAUGE "lockdog_picture_age_seconds" [target]
        "Time since the least recently examined lock was examined.";
    LOAD: GAUGE "lockdog_redis_load_ratio" [target]
        "Estimated share of a Redis core that the agent uses, on its busiest node.";
    DEGRADED: GAUGE "lockdog_agent_degraded" [target, feature]
        "1 if a server denies the agent this feature.";
    HAZARD: GAUGE "lockdog_hazard" [target, hazard, severity, acknowledged]
        "1 for each hazard or remark that `lockdog doctor` would report.";
    CAP: GAUGE "lockdog_cap" [target, cap]
        "The most locks, groups, per-key series or reporting clients that the agent keeps.";
    CAP_REACHED: GAUGE "lockdog_cap_reached" [target, cap]
        "1 if something is left out, or merged, because of this cap.";
    SKIPPED: COUNTER "lockdog_skipped_keys_total" [target, reason]
        "Matching keys and client reports that were left alone, by reason.";
    CLIENTS: GAUGE "lockdog_reporting_clients" [target, service]
        "Library clients with a current report.";
    BUILD_INFO: GAUGE "lockdog_build_info" [version]
        "Always 1: the agent's version.";
}
