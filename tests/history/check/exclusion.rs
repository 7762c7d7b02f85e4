//! One holder at a time, and tokens that rise.

use std::collections::BTreeMap;

use super::history::{History, Hold};
use super::{Rule, Verdict};
use crate::LEASE;
use crate::event::{Kind, micros};

pub(super) fn check(history: &History, verdict: &mut Verdict) {
    let mut by_name: BTreeMap<&str, Vec<&Hold>> = BTreeMap::new();
    // A guard that was already lost when it arrived entitled its holder to nothing.
    for hold in history
        .holds
        .iter()
        .filter(|hold| hold.until() > hold.grant.at)
    {
        for name in &hold.grant.names {
            by_name.entry(name).or_default().push(hold);
        }
    }
    for holds in by_name.values() {
        let mut open: Vec<&Hold> = Vec::new();
        for &later in holds {
            open.retain(|earlier| earlier.until() > later.grant.at);
            for earlier in &open {
                if is_exclusive(earlier) || is_exclusive(later) {
                    overlap(history, earlier, later, verdict);
                }
            }
            open.push(later);
        }
        let exclusive: Vec<&Hold> = holds
            .iter()
            .copied()
            .filter(|hold| is_exclusive(hold))
            .collect();
        for pair in exclusive.windows(2) {
            succession(history, pair[0], pair[1], verdict);
        }
    }
}

fn is_exclusive(hold: &Hold) -> bool {
    hold.grant.kind != Kind::Read
}

fn overlap(history: &History, earlier: &Hold, later: &Hold, verdict: &mut Verdict) {
    let both = || format!("{earlier} and {later}");
    let cause = history
        .write_loss_during(later)
        .or(history.write_loss_during(earlier));
    let Some(cause) = cause else {
        return verdict.violate(Rule::OneHolderAtATime, both());
    };
    // The forgotten hold cannot be renewed, so it ends within a lease.
    if earlier.until().min(later.until()) > cause.until + micros(LEASE) {
        verdict.violate(
            Rule::LossIsSignalled,
            format!("{} outlasted {cause:?}", both()),
        );
    }
    let (mut stale, mut current) = (earlier, later);
    if later.grant.asked <= earlier.grant.at && later.grant.token < earlier.grant.token {
        // Both were asked for at once, so either can have been granted first.
        (stale, current) = (later, earlier);
    }
    // A store that remembers the highest token refuses the stale holder from now on.
    let outcome = if !is_exclusive(stale) || !is_exclusive(current) {
        "with a reader, which has no token"
    } else if stale.grant.token < current.grant.token {
        "the token rejects the stale holder"
    } else if stale.grant.kind == Kind::Fenced {
        "RFencedLock's counter was lost too"
    } else {
        return verdict.violate(Rule::TokenRejectsTheStaleHolder, both());
    };
    let item = format!("{:?}: {outcome}", cause.fault);
    verdict
        .tally
        .add("overlaps where Redis lost a write", item, 1);
}

fn succession(history: &History, earlier: &Hold, later: &Hold, verdict: &mut Verdict) {
    if earlier.grant.token < later.grant.token {
        return;
    }
    let exposed = history
        .write_loss_during(earlier)
        .or(history.write_loss_during(later));
    if exposed.is_some() && later.grant.asked <= earlier.grant.at {
        // Without exclusion, the order of the replies need not be the order of the grants.
        return;
    }
    // RFencedLock's counter is a key like any other, and goes when Redis loses writes.
    let reset = history.faults.iter().find(|injection| {
        injection.fault.can_lose_writes()
            && earlier.grant.asked <= injection.until
            && injection.from <= later.grant.at
    });
    match reset.filter(|_| later.grant.kind == Kind::Fenced) {
        Some(cause) => verdict.tally.add(
            "falls of RFencedLock's counter",
            format!("{:?}", cause.fault),
            1,
        ),
        None => verdict.violate(Rule::TokensRise, format!("{earlier} then {later}")),
    }
}
