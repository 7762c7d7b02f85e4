//! Conditions that endanger locks or blind the agent: one small rule each. No I/O.

use std::collections::BTreeMap;

use super::picture::LeasesByService;
use super::server::{Command, Facts};
use super::text::{count, lossless, span};
use super::view::Severity::{Critical, Info, Warning};
use super::view::{Finding, Hazard, Severity};

/// The share of `maxmemory` from which eviction is imminent.
const MEMORY_PRESSURE: f64 = 0.9;
const MAX_SKEW_MS: u64 = 500;
/// Redis's default; a longer one leaves dead clients connected for more than ten minutes.
const MAX_KEEPALIVE_SECONDS: u64 = 300;
/// Replicas acknowledge each second, so this much lag means that one is stuck.
const MAX_REPLICA_LAG_SECONDS: u64 = 5;
const FENCING_COUNTER_PILE: usize = 1000;

/// What the sweeps found in the keys of a whole target.
#[derive(Default)]
pub struct Census<'a> {
    /// Locks without a TTL.
    pub immortal: usize,
    /// One of them.
    pub immortal_example: Option<&'a [u8]>,
    pub fencing_counters: usize,
    /// Whether some lock's format depends on a client's clock.
    pub client_clocks: bool,
    /// The groups that services use with different leases.
    pub conflicts: BTreeMap<&'a str, LeasesByService<'a>>,
}

/// Every finding about these servers and their keys, worst first.
pub fn check(servers: &[(&str, &Facts)], census: &Census, acknowledged: &[Hazard]) -> Vec<Finding> {
    let mut by_finding = Vec::<(Finding, Vec<&str>)>::new();
    for &(address, facts) in servers {
        let found = [
            eviction(facts),
            idle_timeout(facts),
            tcp_keepalive(facts),
            latency_monitor(facts),
            replication(facts),
            persistence(facts),
            clock_skew(facts, census),
            missing_permissions(facts),
            missing_config(facts),
            idle_time(facts),
        ];
        for finding in found.into_iter().flatten() {
            match by_finding.iter_mut().find(|(known, _)| *known == finding) {
                Some((_, addresses)) => addresses.push(address),
                None => by_finding.push((finding, vec![address])),
            }
        }
    }
    let of_servers =
        by_finding.into_iter().map(
            |(finding, addresses)| match addresses.len() == servers.len() {
                true => finding,
                false => Finding {
                    message: format!("On {}: {}", addresses.join(", "), finding.message),
                    ..finding
                },
            },
        );
    let of_keys = [
        immortal_locks(census),
        fencing_counters(census),
        lease_conflicts(census),
    ];
    let mut findings: Vec<_> = of_servers.chain(of_keys.into_iter().flatten()).collect();
    for finding in &mut findings {
        // To accept a risk is not to accept that it has come about.
        finding.acknowledged =
            finding.severity != Critical && acknowledged.contains(&finding.hazard);
    }
    findings.sort_by_key(|finding| (finding.acknowledged, finding.severity, finding.hazard));
    findings
}

fn found(
    hazard: Hazard,
    severity: Severity,
    message: impl Into<String>,
    fix: impl Into<String>,
) -> Option<Finding> {
    Some(Finding {
        hazard,
        severity,
        acknowledged: false,
        message: message.into(),
        fix: fix.into(),
    })
}

fn eviction(facts: &Facts) -> Option<Finding> {
    let limit = facts.info.number("maxmemory").filter(|&limit| limit > 0)?;
    let policy = facts.info.text("maxmemory_policy")?;
    let exempt = facts.info.number("mem_not_counted_for_evict").unwrap_or(0);
    let used = facts.info.number("used_memory")?.saturating_sub(exempt) as f64 / limit as f64;
    let fill = format!("memory is {:.0}% full", used * 100.0);
    if !facts.can_evict() {
        let message = format!("With noeviction, a full server refuses new locks, and {fill}.");
        return found(
            Hazard::Eviction,
            Warning,
            message,
            "Raise maxmemory, or free some memory.",
        )
        .filter(|_| used >= MEMORY_PRESSURE);
    }
    let how = match policy.starts_with("volatile") {
        true => "evicts only keys with a TTL, so locks go first",
        false => "can evict a held lock",
    };
    let lately = if facts.evicting {
        ", and keys are being evicted"
    } else {
        ""
    };
    found(
        Hazard::Eviction,
        if facts.evicting || used >= MEMORY_PRESSURE {
            Critical
        } else {
            Warning
        },
        format!("maxmemory-policy {policy} {how}; {fill}{lately}."),
        "Set maxmemory-policy to noeviction, or keep locks on a Redis that is not a cache.",
    )
}

fn idle_timeout(facts: &Facts) -> Option<Finding> {
    let seconds = facts
        .config
        .number("timeout")
        .filter(|&seconds| seconds > 0)?;
    found(
        Hazard::IdleTimeout,
        Warning,
        format!(
            "The server closes connections after {seconds}s idle, so a renewal or release can find its connection gone."
        ),
        "Set timeout to 0, or make every client ping more often than that.",
    )
}

fn tcp_keepalive(facts: &Facts) -> Option<Finding> {
    let (severity, message) = match facts.config.number("tcp-keepalive")? {
        0 => (
            Warning,
            "tcp-keepalive is off: dead clients stay connected, and firewalls drop quiet ones."
                .into(),
        ),
        1..=MAX_KEEPALIVE_SECONDS => return None,
        seconds => (
            Info,
            format!(
                "tcp-keepalive is {seconds}s, longer than many firewalls keep a quiet connection."
            ),
        ),
    };
    found(
        Hazard::TcpKeepalive,
        severity,
        message,
        "Set tcp-keepalive to 60.",
    )
}

fn latency_monitor(facts: &Facts) -> Option<Finding> {
    facts
        .config
        .number("latency-monitor-threshold")
        .filter(|&threshold| threshold == 0)?;
    found(
        Hazard::LatencyMonitor,
        Info,
        "The latency monitor is off, so a pause that delays renewals leaves no record.",
        "Set latency-monitor-threshold to 100, and read LATENCY DOCTOR after a stall.",
    )
}

fn replication(facts: &Facts) -> Option<Finding> {
    if facts.is_replica() {
        return found(
            Hazard::Replication,
            if facts.info.number("cluster_enabled") == Some(1) {
                Info
            } else {
                Warning
            },
            "This server is a replica: what it shows of locks is late, or stale.",
            "Watch the primary, or use a redis+sentinel:// URL.",
        );
    }
    let is_behind = |replica: &super::server::Fields| {
        replica.text("state") != Some("online")
            || replica.number("lag") > Some(MAX_REPLICA_LAG_SECONDS)
    };
    match (
        facts.info.number("connected_slaves")?,
        facts.info.replicas().filter(is_behind).count(),
    ) {
        (0, _) => found(
            Hazard::Replication,
            Info,
            "There is no replica: while this server is down, no lock can be taken or renewed.",
            "Add a replica with Sentinel or a cluster, if locks must outlast this server.",
        ),
        (_, 0) => None,
        (all, behind) => found(
            Hazard::Replication,
            Warning,
            format!(
                "{} of {all} is syncing or behind: a failover to it would forget held locks.",
                count(behind, "replica")
            ),
            "Check the replica's link and load, and guard writes with fencing tokens.",
        ),
    }
}

fn persistence(facts: &Facts) -> Option<Finding> {
    let failed = |name| facts.info.text(name).is_some_and(|status| status != "ok");
    if failed("aof_last_write_status") || failed("rdb_last_bgsave_status") {
        return found(
            Hazard::Persistence,
            Warning,
            "The last save failed. By default Redis then refuses writes, renewals included.",
            "Free disk space or mend the data directory's permissions; the server's log has the cause.",
        );
    }
    facts
        .info
        .number("aof_enabled")
        .filter(|&enabled| enabled == 0)?;
    found(
        Hazard::Persistence,
        Info,
        "There is no append-only file: a restart forgets held locks, and others can take them at once.",
        "Set appendonly to yes, or wait one lease before restarting a crashed server.",
    )
}

fn clock_skew(facts: &Facts, census: &Census) -> Option<Finding> {
    let skew = facts
        .skew
        .filter(|skew| skew.unsigned_abs() > MAX_SKEW_MS)?;
    let (severity, relevance) = match census.client_clocks {
        true => (
            Warning,
            "Some locks here take their deadlines from a client's clock",
        ),
        false => (
            Info,
            "That matters only to formats that use a client's clock, and none was seen",
        ),
    };
    let side = if skew > 0 { "ahead of" } else { "behind" };
    found(
        Hazard::ClockSkew,
        severity,
        format!(
            "The server's clock is {} {side} this host's. {relevance}.",
            span(skew.unsigned_abs())
        ),
        "Run NTP on the server and on every client.",
    )
}

fn missing_permissions(facts: &Facts) -> Option<Finding> {
    use Command::{ConfigGet, GetRange, HRandField, IdleTime, NoTouch, Scan, ShardNumSub, ZRange};
    // Older servers lack the last two, and other rules speak of the first two.
    let covered =
        |command: &Command| !matches!(command, IdleTime | ConfigGet | ShardNumSub | NoTouch);
    let missing: Vec<_> = facts.refused.keys().copied().filter(covered).collect();
    let first = missing.first()?;
    let blinding = missing
        .iter()
        .any(|it| matches!(it, Scan | GetRange | HRandField | ZRange | Command::Info));
    let names: Vec<_> = missing.iter().map(|command| command.as_str()).collect();
    let effect = match first {
        Scan => "locks that do not change go unfound",
        _ if blinding => "some verdicts and checks are impossible",
        _ => "the picture is less detailed",
    };
    found(
        Hazard::Permissions,
        if blinding { Warning } else { Info },
        format!(
            "The server refuses {}, so {effect}. It answered: {}",
            names.join(", "),
            facts.refused[first]
        ),
        format!(
            "Grant the agent's user +{}, or connect past the proxy that refuses.",
            names.join(" +")
        ),
    )
}

fn missing_config(facts: &Facts) -> Option<Finding> {
    facts.refused.get(&Command::ConfigGet)?;
    found(
        Hazard::Permissions,
        Info,
        "The server refuses CONFIG GET, so timeout, tcp-keepalive and the latency monitor were not checked.",
        "Check them by hand, or run `lockdog doctor` once as a user with +config|get.",
    )
}

fn idle_time(facts: &Facts) -> Option<Finding> {
    let refusal = facts.refused.get(&Command::IdleTime);
    let (cause, fix) = if facts.uses_lfu() || refusal?.contains("LFU") {
        (
            "An LFU policy keeps no idle time",
            "Set maxmemory-policy to noeviction.",
        )
    } else {
        (
            "The server refuses OBJECT IDLETIME",
            "Grant the agent's user +object|idletime.",
        )
    };
    let message =
        format!("{cause}: stalls are still caught, but a lock's lease is unknown until it renews.");
    found(Hazard::IdleTime, Warning, message, fix)
}

fn immortal_locks(census: &Census) -> Option<Finding> {
    let example = lossless(census.immortal_example?);
    found(
        Hazard::ImmortalLocks,
        Warning,
        format!(
            "{} without a TTL, such as {example}, would outlive a dead holder for ever.",
            count(census.immortal, "lock")
        ),
        "Give each lock a lease. Free a stuck one with `lockdog unlock --force`; ignore keys that are not locks in the configuration.",
    )
}

fn fencing_counters(census: &Census) -> Option<Finding> {
    let counters =
        Some(census.fencing_counters).filter(|&counters| counters >= FENCING_COUNTER_PILE)?;
    found(
        Hazard::FencingCounters,
        Warning,
        format!(
            "{counters} fencing counters (redisson_lock_token:*) have piled up: one for each name ever locked, with no TTL."
        ),
        "Delete those of names that will never be locked again, and avoid fenced locks on ever-new names.",
    )
}

fn lease_conflicts(census: &Census) -> Option<Finding> {
    let (group, services) = census.conflicts.first_key_value()?;
    let uses = services.iter().take(5).map(|(service, leases)| {
        let leases: Vec<_> = leases
            .iter()
            .take(5)
            .map(|&lease| span(lease as u64))
            .collect();
        format!("{service} {}", leases.join("/"))
    });
    let others = match census.conflicts.len() - 1 {
        0 => String::new(),
        others => format!(" So it is with {}.", count(others, "other group")),
    };
    found(
        Hazard::LeaseConflict,
        Warning,
        format!(
            "Services use the group {group} with different leases: {}.{others}",
            uses.collect::<Vec<_>>().join(", ")
        ),
        "Agree on one lease, or give the services separate prefixes if the names collide by accident.",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::server::Fields;

    fn server(info: &str) -> Facts {
        Facts {
            info: Fields::from_info(&info.replace(' ', "\r\n")),
            ..Facts::default()
        }
    }

    fn severity(finding: Option<Finding>) -> Option<Severity> {
        finding.map(|finding| finding.severity)
    }

    #[test]
    fn eviction_needs_a_limit_and_escalates_with_pressure() {
        let check = |limit, used, policy| {
            severity(eviction(&server(&format!(
                "maxmemory:{limit} used_memory:{used} maxmemory_policy:{policy}"
            ))))
        };
        assert_eq!(check(0, 50, "allkeys-lru"), None);
        assert_eq!(check(100, 50, "noeviction"), None);
        assert_eq!(check(100, 95, "noeviction"), Some(Warning));
        assert_eq!(check(100, 50, "volatile-lru"), Some(Warning));
        assert_eq!(check(100, 95, "allkeys-random"), Some(Critical));
    }

    #[test]
    fn an_acknowledgement_does_not_cover_a_critical_finding() {
        for (used, acknowledged) in [(50, true), (95, false)] {
            let facts = server(&format!(
                "maxmemory:100 used_memory:{used} maxmemory_policy:volatile-ttl"
            ));
            let findings = check(&[("a", &facts)], &Census::default(), &[Hazard::Eviction]);
            assert_eq!(findings[0].acknowledged, acknowledged);
        }
    }

    #[test]
    fn skew_is_a_hazard_only_where_client_clocks_count() {
        let check = |skew, client_clocks| {
            let census = Census {
                client_clocks,
                ..Census::default()
            };
            severity(clock_skew(
                &Facts {
                    skew: Some(skew),
                    ..Facts::default()
                },
                &census,
            ))
        };
        assert_eq!(
            [check(500, true), check(-501, true), check(501, false)],
            [None, Some(Warning), Some(Info)]
        );
    }

    #[test]
    fn a_replica_that_is_behind_is_named_by_its_primary() {
        let healthy = server("connected_slaves:1 slave0:ip=a,state=online,lag=1");
        let behind =
            server("connected_slaves:2 slave0:state=online,lag=0 slave1:state=online,lag=30");
        let findings = check(
            &[("a:1", &healthy), ("b:2", &behind)],
            &Census::default(),
            &[],
        );
        assert_eq!(findings.len(), 1);
        assert!(
            findings[0].message.starts_with("On b:2: 1 replica of 2"),
            "{findings:?}"
        );
    }

    #[test]
    fn a_failed_save_is_worse_than_no_persistence() {
        let check = |info| severity(persistence(&server(info)));
        assert_eq!(check("aof_enabled:1 aof_last_write_status:ok"), None);
        assert_eq!(check("aof_enabled:0 rdb_last_bgsave_status:ok"), Some(Info));
        assert_eq!(
            check("aof_enabled:0 rdb_last_bgsave_status:err"),
            Some(Warning)
        );
    }
}
