//! The verdict on a history. Nothing here does I/O or reads a clock.

mod agent;
mod exclusion;
mod history;
mod losses;
mod metrics;

use std::collections::BTreeMap;
use std::fmt;

pub use history::{History, Hold};

/// What must hold in every round.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    OneHolderAtATime,
    TokensRise,
    TokenRejectsTheStaleHolder,
    LossIsSignalled,
    LossHasACause,
    WaitersGetThrough,
    NothingIsLeftOver,
    MetricsAgree,
    AgentFlagsFreezes,
    AgentSparesTheHealthy,
}

pub struct Violation {
    pub rule: Rule,
    pub evidence: String,
}

/// What a history contained, so that a pass can be told from an empty run.
#[derive(Default)]
pub struct Tally(BTreeMap<(&'static str, String), u64>);

const ACQUISITIONS: &str = "acquisitions";
const FAULTS: &str = "faults";

impl Tally {
    fn add(&mut self, heading: &'static str, item: impl Into<String>, count: u64) {
        *self.0.entry((heading, item.into())).or_default() += count;
    }

    fn total(&self, heading: &str) -> u64 {
        let under = self.0.iter().filter(|((known, _), _)| *known == heading);
        under.map(|(_, count)| count).sum()
    }

    pub fn acquisitions(&self) -> u64 {
        self.total(ACQUISITIONS)
    }

    pub fn faults(&self) -> u64 {
        self.total(FAULTS)
    }

    pub fn merge(&mut self, other: Self) {
        for ((heading, item), count) in other.0 {
            self.add(heading, item, count);
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.0.iter().collect();
        for section in entries.chunk_by(|a, b| a.0.0 == b.0.0) {
            let heading = section[0].0.0;
            writeln!(f, "{:>9} {heading}", self.total(heading))?;
            for ((_, item), count) in section {
                writeln!(f, "{count:>18} {item}")?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Verdict {
    violations: Vec<Violation>,
    tally: Tally,
}

impl Verdict {
    fn violate(&mut self, rule: Rule, evidence: String) {
        self.violations.push(Violation { rule, evidence });
    }
}

/// The violations, sorted by rule.
pub fn all(history: &History) -> (Vec<Violation>, Tally) {
    let mut verdict = Verdict::default();
    for hold in &history.holds {
        verdict
            .tally
            .add(ACQUISITIONS, format!("{:?}", hold.grant.kind), 1);
    }
    for injection in &history.faults {
        verdict
            .tally
            .add(FAULTS, format!("{:?}", injection.fault), 1);
    }
    exclusion::check(history, &mut verdict);
    losses::check(history, &mut verdict);
    metrics::check(history, &mut verdict);
    agent::check(history, &mut verdict);
    for worker in &history.stuck {
        verdict.violate(
            Rule::WaitersGetThrough,
            format!("worker {worker} never finished"),
        );
    }
    for what in &history.leftovers {
        verdict.violate(Rule::NothingIsLeftOver, what.clone());
    }
    verdict.violations.sort_by_key(|violation| violation.rule);
    (verdict.violations, verdict.tally)
}
