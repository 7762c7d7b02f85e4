//! Shows that the checker can fail: on broken locks, and on a true history with one lie in it.

use std::time::Duration;

use crate::check::{self, History, Rule};
use crate::deployment::Topology;
use crate::event::{self, Ending, Injection, Kind, Stall};
use crate::round::Round;
use crate::schedule::Fault;
use crate::worker::{Sabotage, names};

const SECOND: u64 = 1_000_000;

pub fn run() -> Vec<bool> {
    let mut results = Vec::new();
    for sabotage in [Sabotage::SilentWatchdog, Sabotage::CarelessRelease] {
        let name = format!("a lock broken by {sabotage:?}");
        results.push(expect(&name, &play(sabotage), Some(Rule::OneHolderAtATime)));
    }

    let truth = play(Sabotage::Nothing);
    results.push(expect("a sound lock", &truth, None));
    let mut lie = |name: &str, rule, tamper: &dyn Fn(&mut History)| {
        let mut history = truth.clone();
        tamper(&mut history);
        results.push(expect(name, &history, Some(rule)));
    };
    let start = truth.holds[0].grant.at;
    let beacon = |hold: &check::Hold| hold.grant.names[0] == names::beacon(0);
    let beacon = truth
        .holds
        .iter()
        .position(beacon)
        .expect("worker 0 has a beacon");
    let fault = |fault, worker| Injection {
        fault,
        worker,
        from: start + 5 * SECOND,
        until: start + 8 * SECOND,
    };

    lie("a token that falls", Rule::TokensRise, &|history| {
        let last = history
            .holds
            .iter_mut()
            .rfind(|hold| hold.grant.kind == Kind::Mutex);
        last.expect("a mutex was held").grant.token = 1;
    });
    lie(
        "a stale holder with the higher token",
        Rule::TokenRejectsTheStaleHolder,
        &|history| {
            let mut rival = history.holds[beacon].clone();
            rival.grant.token -= 1;
            (rival.grant.asked, rival.grant.at) = (start + 6 * SECOND, start + 6 * SECOND);
            history.holds.push(rival);
            history.faults.push(fault(Fault::EmptyRestart, None));
        },
    );
    let lose_beacon = |history: &mut History| {
        let hold = &mut history.holds[beacon];
        hold.end = Some((
            hold.until(),
            Ending::Lost {
                signalled: None,
                admitted: true,
            },
        ));
    };
    lie(
        "a loss that wakes nobody",
        Rule::LossIsSignalled,
        &lose_beacon,
    );
    lie("a loss without a fault", Rule::LossHasACause, &|history| {
        lose_beacon(history);
        history.pauses.clear();
    });
    lie(
        "a loss that is not counted",
        Rule::MetricsAgree,
        &lose_beacon,
    );
    lie(
        "a hold that is counted but never happened",
        Rule::MetricsAgree,
        &|history| {
            history.holds.remove(beacon);
        },
    );
    lie(
        "renewals that are not counted",
        Rule::MetricsAgree,
        &|history| {
            let renewals = &mut history.holds[beacon].renewals;
            renewals.resize(10_000, renewals[renewals.len() - 1]);
        },
    );
    lie(
        "a kill that the agent misses",
        Rule::AgentFlagsFreezes,
        &|history| {
            history.faults.push(fault(Fault::Kill, Some(0)));
            history.stalls.clear();
        },
    );
    lie(
        "a healthy holder that the agent flags",
        Rule::AgentSparesTheHealthy,
        &|history| {
            let (key, at) = (names::beacon(0), start + 5 * SECOND);
            history.stalls.push(Stall {
                key,
                client: None,
                at,
            });
            history.slow_servers.clear();
            history.pauses.clear();
        },
    );
    results
}

fn play(sabotage: Sabotage) -> History {
    let round = Round {
        seed: 1,
        topology: Topology::Standalone,
        time: Duration::from_secs(1),
        rest: Duration::from_millis(200),
        sabotage: Some(sabotage),
    };
    let folder = round.run();
    let history = History::new(event::load(&folder));
    std::fs::remove_dir_all(folder).expect("the history is ours to remove");
    history
}

fn expect(name: &str, history: &History, broken: Option<Rule>) -> bool {
    let (violations, _) = check::all(history);
    let Some(rule) = broken else {
        println!("{name}: {} violations", violations.len());
        for violation in &violations {
            println!("  FAILED {:?}: {}", violation.rule, violation.evidence);
        }
        return violations.is_empty();
    };
    let caught = violations
        .iter()
        .filter(|violation| violation.rule == rule)
        .count();
    let failed = if caught == 0 { "FAILED " } else { "" };
    println!("{failed}{name}: {caught} violations of {rule:?}");
    caught > 0
}
