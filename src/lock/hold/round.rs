//! Counting the answers to one request that went to all parts of a hold.
//!
//! A multi-lock's parts are its names, and all must agree. A Redlock's are its servers, and a
//! majority must. Every other lock has one part.

use std::time::Duration;

use crate::lock::{
    Error,
    clock::Tick,
    kind::Verb,
    transport::{Answer, Verdict},
};

#[derive(Debug)]
pub(super) struct Round {
    /// Tells this round's answers from those that come too late for an earlier one.
    pub number: u16,
    pub verb: Verb,
    /// When the first part that said yes was asked.
    pub sent: Tick,
    parts: u16,
    needed: u16,
    answered: u16,
    yes: u16,
    no: u16,
    /// The first part that said no, and for how many milliseconds. No waiter sleeps nearly as long
    /// as the most that this holds.
    refusal: (u16, u16),
    error: Option<Box<Error>>,
    /// Whether the decision has been acted on.
    pub closed: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Yes,
    No,
    Failed(Error),
}

impl Round {
    /// The round before the first: nothing is expected of it.
    pub fn none(parts: u16, needed: u16) -> Self {
        Self {
            number: 0,
            verb: Verb::Acquire,
            sent: Tick::NEVER,
            parts,
            needed,
            answered: 0,
            yes: 0,
            no: 0,
            refusal: (u16::MAX, u16::MAX),
            error: None,
            closed: true,
        }
    }

    pub fn begin(&mut self, verb: Verb) {
        *self = Self {
            number: self.number.wrapping_add(1),
            verb,
            closed: false,
            ..Self::none(self.parts, self.needed)
        };
    }

    pub fn count(&mut self, part: u16, answer: &Answer) {
        self.answered += 1;
        match &answer.verdict {
            Verdict::Yes { .. } => {
                self.yes += 1;
                self.sent = self.sent.min(answer.sent.unwrap_or_default());
            }
            Verdict::No { wait_ms } => {
                self.no += 1;
                self.refusal = self.refusal.min((part, wait_ms.unwrap_or(u16::MAX)));
            }
            Verdict::Failed(error) => self.error = Some(error.clone()),
            Verdict::Dropped => {}
        }
    }

    /// What the answers so far come to, if that is certain.
    pub fn decision(&self) -> Option<Decision> {
        let extending = matches!(self.verb, Verb::Renew | Verb::Verify);
        if self.yes >= self.needed {
            Some(Decision::Yes)
        } else if self.is_denied() && (extending || self.has_quorum()) {
            Some(Decision::No)
        } else if !self.is_complete() {
            None
        } else if self.has_quorum() && !extending {
            Some(Decision::No)
        } else {
            let dropped = || Error::Unreachable("the request was dropped with its runtime".into());
            Some(Decision::Failed(
                self.error.as_deref().cloned().unwrap_or_else(dropped),
            ))
        }
    }

    /// Whether enough parts have answered at all.
    pub fn has_quorum(&self) -> bool {
        self.yes + self.no >= self.needed
    }

    pub fn is_complete(&self) -> bool {
        self.answered == self.parts
    }

    pub fn is_unanimous(&self) -> bool {
        self.yes == self.parts
    }

    pub fn has_error(&self) -> bool {
        self.error.is_some()
    }

    /// Whether so many parts said no that the hold cannot have existed.
    pub fn is_denied(&self) -> bool {
        self.no > self.parts - self.needed
    }

    /// How many more parts than needed said yes.
    pub fn margin(&self) -> i64 {
        i64::from(self.yes) - i64::from(self.needed)
    }

    /// The first part that said no, and how long that will last at most.
    pub fn refusal(&self) -> (u16, Duration) {
        let (part, wait_ms) = self.refusal;
        (part, Duration::from_millis(wait_ms.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(verb: Verb, parts: u16, needed: u16, answers: &str) -> &'static str {
        let mut round = Round::none(parts, needed);
        round.begin(verb);
        for (part, answer) in answers.chars().enumerate() {
            let verdict = match answer {
                'y' => Verdict::Yes { token: 0 },
                'n' => Verdict::No { wait_ms: None },
                _ => Verdict::Failed(Box::new(Error::Closed)),
            };
            round.count(part as u16, &Answer::unsent(verdict));
        }
        match round.decision() {
            None => "open",
            Some(Decision::Yes) => "yes",
            Some(Decision::No) => "no",
            Some(Decision::Failed(_)) => "failed",
        }
    }

    #[test]
    fn a_majority_decides_without_the_slowest() {
        assert_eq!(decide(Verb::Acquire, 3, 2, "yy"), "yes");
        assert_eq!(decide(Verb::Acquire, 3, 2, "nn"), "no");
        assert_eq!(decide(Verb::Acquire, 3, 2, "yn"), "open");
        assert_eq!(decide(Verb::Acquire, 3, 2, "yn!"), "no");
        assert_eq!(decide(Verb::Acquire, 3, 2, "y!!"), "failed");
    }

    #[test]
    fn a_renewal_is_lost_only_when_no_quorum_can_be_left() {
        assert_eq!(decide(Verb::Renew, 3, 2, "yn!"), "failed");
        assert_eq!(decide(Verb::Renew, 3, 3, "n"), "no");
    }

    #[test]
    fn an_error_on_one_name_outweighs_another_being_busy() {
        assert_eq!(decide(Verb::Acquire, 2, 2, "n!"), "failed");
    }
}
