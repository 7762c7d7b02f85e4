use std::{sync::Arc, time::Duration};

use parking_lot::MutexGuard;

use super::{Dispatch, Hold, Phase, State, round::Decision};
use crate::lock::{
    Error, Loss, Result,
    clock::{Tick, backoff},
    kind::Verb,
    terms::millis,
    transport::{Answer, Solo, Verdict},
};

/// The watchdog repeats a release that has no answer by then: the caller's runtime may be blocked.
const TAKE_OVER: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

pub(super) struct Release {
    pub loss: Option<Loss>,
    began: Tick,
    /// When a minimum hold is over.
    keep_until: Tick,
    /// Why the last attempt failed.
    error: Option<Box<Error>>,
    failures: u16,
    /// Whether the lock was ever granted. If not, this only undoes attempts.
    was_held: bool,
    /// Whether it was asked for more than once, so that finding nothing proves nothing.
    repeated: bool,
    doubt: Doubt,
    /// Whether it was through once, so that no caller need wait for what follows.
    reopened: bool,
    started: bool,
    done: bool,
}

/// Whether something may be left in Redis even if the round succeeds.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Doubt {
    None,
    /// Each part was granted at most once, so nothing is left if each had something to remove.
    UnlessAllRemoved,
    Certain,
}

impl Release {
    /// A key may have outlasted the release, or an acquire may have landed after it.
    pub fn doubt(&mut self, doubt: Doubt) {
        self.doubt = self.doubt.max(doubt);
    }

    /// Counts a failure, and says when to try again.
    fn retry_at(&mut self, lease: Duration, now: Tick) -> Tick {
        self.failures = self.failures.saturating_add(1);
        now + backoff(self.failures.into(), (lease / 10).min(LONGEST_BACKOFF))
    }

    /// Starts over. A release that was through stays a success, whatever becomes of this one.
    pub fn reopen(&mut self) {
        self.reopened |= self.done;
        self.was_held &= !self.done;
        (self.done, self.doubt) = (false, Doubt::None);
    }
}

impl Hold {
    /// Gives up one guard, and if it was the last, releases in the background.
    pub fn leave(self: &Arc<Self>) {
        if let Some(state) = self.count_out() {
            self.release_now(state, false);
        }
    }

    /// Gives up one guard, and if it was the last, waits for the release.
    pub async fn unlock(self: &Arc<Self>) -> Result<()> {
        let Some(flight) = self.count_out().map(|state| self.release_now(state, true)) else {
            return self.check();
        };
        if let Some(flight) = flight {
            flight.await;
        }
        self.released().await
    }

    /// The state, if no guard is left to keep the lock held.
    fn count_out(&self) -> Option<MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        let Phase::Held(held) = &mut state.phase else {
            return None;
        };
        held.guards -= 1;
        (held.guards == 0).then_some(state)
    }

    /// Waits for the release for about one timeout. It goes on in the background after that.
    async fn released(&self) -> Result<()> {
        self.until(|state| {
            let Phase::Releasing(release) = &state.phase else {
                return Some(Ok(()));
            };
            if release.reopened {
                return Some(release.loss.map_or(Ok(()), |reason| Err(self.lost(reason))));
            }
            // Each failed attempt comes through here, so this needs no timer.
            let out_of_patience = release.error.as_deref().is_some_and(|error| {
                let waited = Tick::now() - release.began;
                release.loss.is_some()
                    || !matches!(error, Error::Unreachable(_))
                    || waited >= self.shared.settings.timeout
            });
            (release.done || out_of_patience).then(|| match (release.loss, &release.error) {
                (Some(reason), _) => Err(self.lost(reason)),
                (None, Some(error)) => Err(*error.clone()),
                (None, None) => Ok(()),
            })
        })
        .await
    }

    /// Ends when the release is through, or has failed once.
    pub async fn release_attempted(&self) {
        self.until(|state| match &state.phase {
            Phase::Releasing(release)
                if !(release.done || release.reopened) && release.error.is_none() =>
            {
                None
            }
            _ => Some(()),
        })
        .await;
    }

    /// The client has shut down, and nobody will try again.
    pub fn give_up(&self) {
        let mut state = self.state.lock();
        if let Phase::Releasing(release) = &mut state.phase
            && !std::mem::replace(&mut release.done, true)
        {
            release.error.get_or_insert(Box::new(Error::Closed));
        }
        state.wake();
    }

    pub(super) fn release_now(
        self: &Arc<Self>,
        mut state: MutexGuard<'_, State>,
        awaited: bool,
    ) -> Option<Solo> {
        let now = Tick::now();
        self.start_release(&mut state, now);
        if !state.dirty || tokio::runtime::Handle::try_current().is_err() {
            self.release_at(&mut state, now);
            return None;
        }
        if !awaited {
            self.shared.registry.expect_release(self);
        }
        let dispatch = self.begin_release(&mut state, now);
        self.set_timer(&mut state, now + TAKE_OVER);
        drop(state);
        self.send_from_caller(dispatch?, awaited)
    }

    pub(super) fn start_release(&self, state: &mut State, now: Tick) {
        let loss = self.loss(state, now);
        self.end_hold(state, None, now);
        let min_hold = self.terms.condition(|c| c.min_hold).unwrap_or_default();
        let (was_held, keep_until) = match &state.phase {
            Phase::Acquiring => (false, now),
            Phase::Held(held) => (true, held.lease.granted + min_hold),
            Phase::Releasing(_) => return,
        };
        // Answers to earlier rounds no longer count.
        state.round.begin(Verb::Release);
        state.phase = Phase::Releasing(Release {
            loss,
            began: now,
            keep_until,
            error: None,
            failures: 0,
            was_held,
            repeated: false,
            doubt: Doubt::None,
            reopened: false,
            started: false,
            done: !state.dirty,
        });
    }

    /// Has the watchdog try at `at`, if anything is left to do.
    pub(super) fn release_at(self: &Arc<Self>, state: &mut State, at: Tick) {
        match &state.phase {
            Phase::Releasing(release) if release.done => self.forget_if_done(state),
            _ => self.set_timer(state, at),
        }
    }

    pub(super) fn forget_if_done(self: &Arc<Self>, state: &mut State) {
        let Phase::Releasing(release @ Release { done: true, .. }) = &mut state.phase else {
            return;
        };
        if release.started && !state.round.is_complete() {
            return;
        }
        let doubted = match release.doubt {
            Doubt::None => false,
            Doubt::UnlessAllRemoved => !state.round.is_unanimous(),
            Doubt::Certain => true,
        };
        if let Some(now) = doubted
            .then(Tick::now)
            .filter(|&now| now - release.began < self.terms.lease())
        {
            release.reopen();
            let retry = release.retry_at(self.terms.lease(), now);
            self.set_timer(state, retry);
        } else if state.outstanding == 0 {
            self.shared
                .registry
                .remove(self, std::mem::replace(&mut state.timer, Tick::NEVER));
        }
    }

    pub(super) fn begin_release(&self, state: &mut State, now: Tick) -> Option<Dispatch> {
        let Phase::Releasing(release) = &mut state.phase else {
            return None;
        };
        if release.done {
            return None;
        }
        release.repeated = std::mem::replace(&mut release.started, true);
        release.doubt = Doubt::None;
        Some(match millis(release.keep_until - now) {
            0 => self.begin(state, Verb::Release, 0),
            rest => self.begin(state, Verb::Park, rest),
        })
    }

    pub(super) fn release_answered(
        self: &Arc<Self>,
        state: &mut State,
        part: u16,
        answer: &Answer,
    ) {
        let Phase::Releasing(release) = &mut state.phase else {
            return;
        };
        release.repeated |= answer.repeated;
        // A Redlock is released once most servers say so, but a key left on another costs margin.
        if matches!(answer.verdict, Verdict::Failed(_)) && state.tokens[usize::from(part)] != 0 {
            release.doubt(Doubt::Certain);
        }
        if let (
            Verdict::Yes {
                token: listeners @ 1..,
            },
            true,
        ) = (&answer.verdict, self.kind.queues_locally())
        {
            let channel = self.kind.channel(self.key().as_bytes(), String::new);
            self.shared.servers[0]
                .subscriber
                .released(&channel, *listeners as u32);
        }
        let Some(decision) = state.round.decision().filter(|_| !state.round.closed) else {
            return self.forget_if_done(state);
        };
        state.round.closed = true;
        let mut retry = Tick::NEVER;
        match decision {
            Decision::Failed(_) if matches!(answer.verdict, Verdict::Dropped) => {
                retry = Tick::now()
            }
            Decision::Failed(cause) => {
                let now = Tick::now();
                retry = release.retry_at(self.terms.lease(), now);
                if release.was_held && release.loss.is_none() && release.failures == 1 {
                    self.meter.release_failed();
                }
                // What refused an attempt will refuse its undoing too.
                let hopeless = !release.was_held && !matches!(cause, Error::Unreachable(_));
                release.done = hopeless || now - release.began >= self.terms.lease();

                if release.was_held {
                    let next = if release.done {
                        "the lease has run out"
                    } else {
                        "it will be retried"
                    };
                    self.shared.log.write(|| tracing::warn!(key = ?self.key(), holder = self.holder(), %cause, "release failed: {next}"));
                }
                release.error = Some(Box::new(cause));
            }
            Decision::Yes | Decision::No => {
                if state.round.is_denied()
                    && release.was_held
                    && !release.repeated
                    && release.loss.is_none()
                {
                    self.record_loss(state.if_missing, None);
                    release.loss = Some(state.if_missing);
                }
                (release.done, release.error) = (true, None);
            }
        }
        self.release_at(state, retry);
    }
}
