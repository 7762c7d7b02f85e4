//! The agent's stalls against the freezes that really happened.

use super::history::History;
use super::{Rule, Verdict};
use crate::LEASE;
use crate::deployment::Topology;
use crate::event::{Injection, Stall, WorkerId, micros};
use crate::schedule::Fault;
use crate::worker::names;

const PERIOD: u64 = micros(LEASE) / 3;

/// A renewal is due within a period of the freeze. The agent then gets most of another.
const VERDICT_WITHIN: u64 = 2 * PERIOD;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for freeze in &history.faults {
        let (Fault::Freeze | Fault::Kill, Some(worker)) = (freeze.fault, freeze.worker) else {
            continue;
        };
        if !is_visible(history, freeze, worker) {
            verdict.tally.add(
                "freezes and kills",
                "too short, or hidden by another fault",
                1,
            );
            continue;
        }
        let (key, expiry) = (names::beacon(worker), freeze.from + micros(LEASE));
        let mut stalls = history.stalls.iter();
        if stalls.any(|stall| stall.key == key && (freeze.from..expiry).contains(&stall.at)) {
            verdict
                .tally
                .add("freezes and kills", "flagged by the agent", 1);
        } else {
            verdict.violate(Rule::AgentFlagsFreezes, format!("{key} in {freeze:?}"));
        }
    }

    for stall in &history.stalls {
        let worker = holder(history, stall);
        // The pause that makes a renewal late can be anyone's: the server shares the processor.
        let overloaded = history.pauses.iter().any(|&(paused, from, until)| {
            let injected = history.is_disturbed(Some(paused), from, until) && until - from > PERIOD;
            (Some(paused) == worker || !injected) && from <= stall.at && stall.at <= until + PERIOD
        });
        let slow = |&(from, until): &(u64, u64)| (from..=until + PERIOD).contains(&stall.at);
        let overloaded = overloaded || history.slow_servers.iter().any(slow);
        if history.is_disturbed(worker, stall.at, stall.at) {
            verdict.tally.add("stalls reported", "under a fault", 1);
        } else if overloaded {
            verdict
                .tally
                .add("stalls reported", "on an overloaded machine", 1);
        } else {
            verdict.violate(
                Rule::AgentSparesTheHealthy,
                format!("{stall:?} of worker {worker:?}"),
            );
        }
    }
}

/// Whether the freeze outlasted a renewal of a healthy lock that the agent had time to learn.
fn is_visible(history: &History, freeze: &Injection, worker: WorkerId) -> bool {
    let key = names::beacon(worker);
    let mut beacons = history
        .holds
        .iter()
        .filter(|hold| hold.grant.names[0] == key);
    let Some(beacon) = beacons.rfind(|hold| hold.grant.at <= freeze.from) else {
        return false;
    };
    let is_healthy = beacon.grant.at + 3 * PERIOD <= freeze.from
        && beacon.until() >= freeze.from
        && beacon.promise_at(freeze.from) >= freeze.from + 3 * PERIOD / 2;
    // A Redlock can do without the one server that the agent watches: if that was restarted since
    // the grant, or had the remains of an earlier attempt then.
    let (mut known_since, granted) = (freeze.from - micros(LEASE), beacon.grant.at);
    if history.topology == Some(Topology::Redlock) {
        if history.is_disturbed(Some(worker), granted, granted) {
            return false;
        }
        known_since = granted;
    }
    let is_hidden = history.faults.iter().any(|other| {
        let recent = if other.worker.is_none() {
            known_since
        } else {
            freeze.from - 2 * PERIOD
        };
        other.fault.can_delay_renewals()
            && other
                .worker
                .is_none_or(|hit| hit == worker && other.from < freeze.from)
            && other.from <= freeze.from + micros(LEASE)
            && other.until >= recent
    });
    let lasts = freeze.fault == Fault::Kill || freeze.until - freeze.from >= VERDICT_WITHIN;
    lasts && is_healthy && !is_hidden
}

/// Nobody in particular where the lock can have several holders, or the agent names none.
fn holder(history: &History, stall: &Stall) -> Option<WorkerId> {
    let client = stall
        .client
        .as_ref()
        .filter(|_| !stall.key.contains(":rw:"))?;
    history.workers_by_client.get(client).copied()
}
