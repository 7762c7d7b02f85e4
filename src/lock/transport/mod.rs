//! Getting holds' requests to Redis and their answers back, many at a time.
//!
//! [`Link`] gathers concurrent requests into flights. A flight is one pipeline to one node, and
//! has one script call for each kind of request (and slot) in it.

mod call;
mod flight;
mod link;
mod replicas;

use std::sync::Arc;

pub(super) use self::link::{Link, Solo};
use super::{Error, clock::Tick, hold::Hold, kind::Request};

/// A request about one part of a hold. The hold always gets an answer, if only that it was dropped.
pub(super) struct Op {
    hold: Arc<Hold>,
    request: Request,
    part: u16,
    round: u16,
    /// When it last went out.
    sent: Option<Tick>,
    answered: bool,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub verdict: Verdict,
    /// When the request last went out, if it ever did.
    pub sent: Option<Tick>,
    /// Whether it may have run before, with a reply that was lost.
    pub repeated: bool,
    /// Whether a replica's verdict on this renewal is still to come.
    pub awaits_replica: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Verdict {
    /// With a grant's fencing token, or with how many listeners heard a release.
    Yes {
        token: u64,
    },
    /// The lock is someone else's, for at most so long.
    No {
        wait_ms: Option<u16>,
    },
    Failed(Box<Error>),
    /// No longer wanted, or its runtime has stopped.
    Dropped,
}

impl Answer {
    pub fn unsent(verdict: Verdict) -> Self {
        Self {
            verdict,
            sent: None,
            repeated: false,
            awaits_replica: false,
        }
    }
}

impl Op {
    pub fn new(hold: Arc<Hold>, part: u16, round: u16, request: Request) -> Self {
        Self {
            hold,
            request,
            part,
            round,
            sent: None,
            answered: false,
        }
    }

    fn key(&self) -> &str {
        self.hold.part(self.part).1
    }

    fn answer(&mut self, answer: Answer) {
        self.answered = true;
        self.hold.answer(
            self.part,
            self.round,
            self.request.verb,
            &Answer {
                sent: self.sent,
                ..answer
            },
        );
    }

    fn fail(mut self, error: &crate::store::Error) {
        let error = Error::from_store(error.clone(), self.key());
        self.answer(Answer::unsent(Verdict::Failed(Box::new(error))));
    }
}

impl Drop for Op {
    fn drop(&mut self) {
        if !self.answered {
            self.answer(Answer::unsent(Verdict::Dropped));
        }
    }
}
