//! Every loss is signalled in time, and none happens without a reason.

use super::history::History;
use super::{Rule, Verdict};
use crate::LEASE;
use crate::event::{Ending, Kind, micros};

/// How long after its promise ran out a running holder may be woken, on a busy machine.
const WAKE_UP: u64 = 500_000;

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    for hold in history.holds.iter().filter(|hold| hold.is_lost()) {
        let (worker, promised) = (hold.grant.worker, hold.promise_at(u64::MAX));
        let (ended, how) = hold.end.expect("a lost hold has ended");
        if let Ending::Lost {
            signalled,
            admitted,
        } = how
        {
            let in_time = |at: u64| at <= promised + WAKE_UP + history.paused(worker, promised, at);
            if !signalled.is_some_and(in_time) || !admitted {
                verdict.violate(Rule::LossIsSignalled, hold.to_string());
            }
        }

        // An unlock can be on its way for as long as the promise lasts.
        let (from, until) = (
            hold.until().saturating_sub(micros(LEASE)),
            ended.max(promised),
        );
        let cause = if hold.grant.kind == Kind::Fixed && ended + WAKE_UP >= promised {
            "the work outran a fixed lease"
        } else if history.is_disturbed(Some(worker), from.min(hold.grant.at), until) {
            "under a fault"
        } else if history.paused(worker, from, until) > micros(LEASE / 2) {
            "on an overloaded machine"
        } else {
            verdict.violate(Rule::LossHasACause, hold.to_string());
            continue;
        };
        verdict.tally.add("losses", cause, 1);
    }
}
