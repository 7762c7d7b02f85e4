//! Trying for a lock until it is granted or the caller's patience ends.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tracing::Span;

use super::seat::Seat;
use crate::lock::{
    Error, Result,
    clock::{Tick, backoff, jitter},
    hold::{Attempt, Claim, Hold, Keys, mark_failed, wait_span},
    kind::Kind,
    meter::Meter,
    shared::Shared,
    terms::{Terms, millis},
};

/// However short a timed wait is, Redis gets this long to answer, so that a free lock is not
/// called busy.
pub(in crate::lock) const SHORTEST_ANSWER_TIME: Duration = Duration::from_millis(250);
/// How long a waiting writer holds back readers after its last sign of life.
const LONGEST_INTENT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::lock) enum Patience {
    None,
    Until(Tick),
}

/// A lock that someone asks for.
pub(in crate::lock) struct Wanted<'a> {
    pub shared: &'a Arc<Shared>,
    pub kind: Kind,
    pub keys: &'a Keys,
    pub terms: Terms,

    pub patience: Patience,
}

/// Counts one call to take a lock, also if it is dropped half-way.
struct Record {
    meter: Meter,
    span: Span,
    began: Tick,
    outcome: &'static str,
    waiting: bool,
}

impl Wanted<'_> {
    pub async fn acquire(self) -> Result<Arc<Hold>> {
        let meters = self.shared.meters.as_ref();
        let meter = meters
            .map(|meters| meters.meter(&self.keys[0], self.kind, &self.terms))
            .unwrap_or_default();
        let span = wait_span(self.shared, self.kind, &self.keys[0]);
        let mut record = Record {
            meter,
            span,
            began: Tick::now(),
            outcome: "cancelled",
            waiting: false,
        };
        let claim = self.pursue(&mut record).await;
        record.outcome = match &claim {
            Ok(_) => "acquired",
            Err(Error::Busy { .. }) if self.patience == Patience::None => "busy",
            Err(Error::Busy { .. }) => "timeout",
            Err(error) => {
                mark_failed(&record.span, error.label());
                "error"
            }
        };
        drop(record);
        claim.map(Claim::into_hold)
    }

    async fn pursue(&self, record: &mut Record) -> Result<Claim> {
        let (waits, deadline) = match self.patience {
            Patience::None => (false, Tick::NEVER),
            Patience::Until(deadline) => (true, deadline),
        };
        let answer_deadline = deadline.max(record.began + SHORTEST_ANSWER_TIME);
        let presence = if waits { self.presence() } else { None };
        let busy = |key: &str| Error::Busy {
            key: key.to_owned(),
        };
        let mut claim = self.claim(record)?;
        // A guard that was just dropped must not make its lock look busy.
        for earlier in self.shared.registry.unawaited_releases(self.keys) {
            answer_deadline.limit(earlier.release_attempted()).await;
        }
        let mut seat = if waits { self.join_queue() } else { None };
        // What to report if time runs out.
        let mut obstacle = seat.as_ref().map(|_| busy(&self.keys[0]));
        let mut outage = None;

        loop {
            if let Some((_, seat)) = &mut seat {
                record.wait();
                match deadline.limit(seat.ready()).await {
                    Some(ready) => ready?,
                    None => break,
                }
            }
            let Some(attempt) = answer_deadline
                .limit(claim.attempt(presence.map_or(0, millis)))
                .await
            else {
                break;
            };
            let pause = match attempt {
                Attempt::Granted => {
                    seat.into_iter()
                        .for_each(|(_, seat)| seat.won(self.terms.lease()));
                    return Ok(claim);
                }
                Attempt::Busy { part, .. } if !waits => return Err(busy(claim.part(part).1)),
                Attempt::Busy { part, wait } => {
                    (obstacle, outage) = (Some(busy(claim.part(part).1)), None);
                    seat.take_if(|(watched, _)| *watched != part);
                    let (_, seat) = seat.get_or_insert_with(|| (part, self.sit(&claim, part)));
                    seat.busy(presence.map_or(wait, |presence| wait.min(presence / 4)));
                    Duration::ZERO
                }
                Attempt::Failed(error @ Error::Unreachable(_)) if waits => {
                    let (since, failures) = outage.get_or_insert((Tick::now(), 0));
                    if Tick::now() - *since >= self.shared.settings.retry_for {
                        seat.into_iter().for_each(|(_, seat)| seat.give_up(&error));
                        return Err(error);
                    }
                    *failures += 1;
                    obstacle = Some(error);
                    jitter(backoff(*failures, Duration::from_millis(500)))
                }
                Attempt::Failed(error) => return Err(error),
            };
            let mut resume = Tick::now() + pause;
            if matches!(self.kind, Kind::Multi | Kind::Redlock) {
                // Give back the parts that were granted, and fall out of step with rivals.
                claim = self.claim(record)?;
                resume = resume + Duration::from_micros(fastrand::u64(..4000));
            }
            if resume >= deadline
                || (resume > Tick::now() && deadline.limit(resume.reached()).await.is_none())
            {
                break;
            }
        }
        let endpoint = self.shared.servers[0].endpoint();
        Err(obstacle.unwrap_or_else(|| {
            Error::Unreachable(format!("Redis at {endpoint} did not answer in time"))
        }))
    }

    fn claim(&self, record: &Record) -> Result<Claim> {
        Claim::new(
            self.shared,
            self.kind,
            self.keys.clone(),
            self.terms.clone(),
            record.meter.clone(),
        )
    }

    /// How long Redis takes the caller for alive after each try, if the kind keeps track.
    fn presence(&self) -> Option<Duration> {
        let lease = if self.terms.renewed {
            self.terms.lease()
        } else {
            self.shared.settings.lease
        };
        match self.kind {
            // The rest of the lease is for another waiter to notice.
            Kind::Fair => Some(lease * 2 / 3),
            Kind::Write => Some((lease * 2 / 3).min(LONGEST_INTENT)),
            _ => None,
        }
    }

    /// If others in this process already wait, or it is another's turn, queues without asking Redis.
    fn join_queue(&self) -> Option<(u16, Seat)> {
        let subscriber = &self.shared.servers[0].subscriber;
        if !self.kind.queues_locally() || subscriber.channels.contended.load(Relaxed) == 0 {
            return None;
        }
        let channel = self.kind.channel(self.keys[0].as_bytes(), String::new);
        subscriber
            .channels
            .is_contended(&channel)
            .then(|| (0, Seat::new(subscriber.join(&channel), true)))
    }

    fn sit(&self, claim: &Claim, part: u16) -> Seat {
        let (server, key) = claim.part(part);
        let channel = self.kind.channel(key.as_bytes(), || claim.holder());
        Seat::new(
            self.shared.servers[server].subscriber.join(&channel),
            self.kind.queues_locally(),
        )
    }
}

impl Record {
    fn wait(&mut self) {
        if !std::mem::replace(&mut self.waiting, true) {
            self.meter.waiters(1);
        }
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.span.record("lockdog.outcome", self.outcome);
        self.meter.acquisition(self.outcome, self.began);
        if self.waiting {
            self.meter.waiters(-1);
        }
    }
}
