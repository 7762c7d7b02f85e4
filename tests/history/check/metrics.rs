//! The library's metrics against what its callers saw.

use std::ops::RangeInclusive;

use testkit::metric_sum;

use super::history::{History, Hold};
use super::{Rule, Verdict};
use crate::LEASE;
use crate::event::{Ending, Kind, micros};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for (&worker, accounts) in &history.accounts {
        let own = |hold: &&Hold| hold.grant.worker == worker;
        let holds: Vec<&Hold> = history.holds.iter().filter(own).collect();
        let count =
            |keep: &dyn Fn(&Hold) -> bool| holds.iter().filter(|hold| keep(hold)).count() as u64;
        let metric = |name: &str, labels: &[(&str, &str)]| {
            metric_sum(&accounts.metrics, &format!("lockdog_{name}"), labels)
        };
        let mut expect = |what: &str, value: f64, allowed: RangeInclusive<u64>| {
            if !allowed.contains(&(value as u64)) || value < 0.0 {
                let evidence = format!("worker {worker}: {what} is {value}, not in {allowed:?}");
                verdict.violate(Rule::MetricsAgree, evidence);
            }
        };

        let granted = holds.len() as u64;
        for (outcomes, seen) in [
            ("acquired", granted),
            ("busy or timeout", accounts.busy),
            ("cancelled", accounts.cancelled),
            ("error", accounts.errors),
        ] {
            let counted = |outcome| metric("acquisitions_total", &[("outcome", outcome)]);
            expect(
                outcomes,
                outcomes.split(" or ").map(counted).sum(),
                seen..=seen,
            );
        }
        for gauge in ["held_locks", "waiters", "watchdogs", "at_risk_locks"] {
            expect(gauge, metric(gauge, &[]), 0..=0);
        }

        // The library's clock starts a little before the caller's, and stops a little after.
        let holds_counted = metric("hold_duration_seconds_count", &[]);
        expect("holds", holds_counted, granted..=granted);
        let least = holds.iter().filter(|hold| !hold.is_lost());
        let least: u64 = least.map(|hold| hold.until() - hold.grant.at).sum();
        let most: u64 = holds.iter().map(|hold| lifetime(hold)).sum();
        let held = metric("hold_duration_seconds_sum", &[]) * 1e6;
        expect("microseconds held", held, least * 99 / 100..=most * 11 / 10);

        // The caller cannot know of a loss that came after it let go of the guard.
        let lost = count(&|hold| hold.is_lost());
        let unknown = count(&|hold| {
            let unheard = matches!(hold.end, Some((_, Ending::Dropped | Ending::UnlockFailed)));
            let (from, until) = (hold.grant.at, hold.promise_at(u64::MAX));
            unheard
                && (hold.grant.kind == Kind::Fixed
                    || history.is_disturbed(Some(worker), from, until))
        });
        expect("losses", metric("losses_total", &[]), lost..=lost + unknown);

        let attempts = metric("renewals_total", &[]);
        let failures = metric("renewal_failures_total", &[]);
        let unacknowledged = metric("renewal_failures_total", &[("reason", "unacknowledged")]);
        let seen: u64 = holds.iter().map(|hold| hold.renewals.len() as u64).sum();
        // A multi-lock's members may count singly, and a batch may take a lock early.
        let possible =
            |hold: &&Hold| hold.grant.names.len() as u64 * (lifetime(hold) / micros(LEASE / 4));
        let renewed = attempts - failures + unacknowledged;
        expect("renewals", renewed, seen..=holds.iter().map(possible).sum());
        let timed = metric("renewal_duration_seconds_count", &[]);
        expect("timed renewals", timed, attempts as u64..=attempts as u64);
        let is_calm = !history.is_disturbed(Some(worker), 0, u64::MAX);
        let most = if is_calm && history.paused(worker, 0, u64::MAX) == 0 {
            0
        } else {
            u64::MAX
        };
        expect("renewal failures", failures, accounts.at_risk..=most);

        let heading = "metrics compared, in the surviving workers";
        verdict.tally.add(heading, "holds", granted);
        verdict.tally.add(heading, "losses", lost);
        verdict.tally.add(heading, "renewals", attempts as u64);
        verdict
            .tally
            .add(heading, "renewal failures", failures as u64);
        verdict
            .tally
            .add(heading, "cancelled acquires", accounts.cancelled);
    }
}

/// From the request to the moment that the caller let go.
fn lifetime(hold: &Hold) -> u64 {
    hold.end.map_or(hold.until(), |(at, _)| at) - hold.grant.asked
}
