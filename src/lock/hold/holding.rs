use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use super::{Dispatch, Hold, Phase, State, round::Decision};
use crate::lock::{
    Error, Loss, Result, Risk,
    clock::Tick,
    kind::{Kind, Verb},
    transport::{Answer, Verdict},
};

/// What a guard can ask.
impl Hold {
    pub fn check(&self) -> Result<()> {
        match self.loss(&mut self.state.lock(), Tick::now()) {
            Some(reason) => Err(self.lost(reason)),
            None => Ok(()),
        }
    }

    /// Ends with the hold. It keeps its own timer, and so does not depend on the watchdog.
    pub async fn ended(&self) -> Loss {
        loop {
            let (end, changed) = {
                let mut state = self.state.lock();
                match (self.loss(&mut state, Tick::now()), &state.phase) {
                    (Some(reason), _) => return reason,
                    (None, Phase::Held(held)) => (held.lease.end(), state.changed()),
                    (None, _) => (Tick::NEVER, state.changed()),
                }
            };
            end.limit(changed).await;
        }
    }

    pub fn valid_for(&self) -> Duration {
        let (mut state, now) = (self.state.lock(), Tick::now());
        match (self.loss(&mut state, now), &state.phase) {
            (None, Phase::Held(held)) => held.lease.end() - now,
            _ => Duration::ZERO,
        }
    }

    /// How long Redis still keeps others out, which can be longer than the holder may go on.
    pub fn exclusive_for(&self) -> Duration {
        match &self.state.lock().phase {
            Phase::Held(held) => held.lease.exclusive_until().unwrap_or_default() - Tick::now(),
            _ => Duration::ZERO,
        }
    }

    pub fn risk(&self) -> Option<Risk> {
        self.risk_in(&mut self.state.lock())
    }

    /// Ends when the lock is at risk, or lost.
    pub async fn at_risk(&self) -> Risk {
        tokio::select! {
            risk = self.until(|state| self.risk_in(state)) => risk,
            _ = self.ended() => self.risk().expect("a lost lock is at risk"),
        }
    }

    fn risk_in(&self, state: &mut State) -> Option<Risk> {
        let now = Tick::now();
        let loss = self.loss(state, now);
        let held = if let Phase::Held(held) = &state.phase {
            Some(held)
        } else {
            None
        };
        let failures = held.map_or(0, |held| held.lease.failures);
        match loss {
            Some(reason) => Some(Risk {
                failures,
                cause: self.lost(reason),
                valid_for: Duration::ZERO,
            }),
            None => {
                let held = held?;
                Some(Risk {
                    failures,
                    cause: *held.risk.clone()?,
                    valid_for: held.lease.end() - now,
                })
            }
        }
    }

    /// The grants' tokens: one a name, or for a Redlock one a server.
    pub fn with_tokens<T>(&self, read: impl FnOnce(&[u64]) -> T) -> T {
        read(&self.state.lock().tokens)
    }

    pub fn heartbeat(&self) -> Result<()> {
        if let Phase::Held(held) = &mut self.state.lock().phase {
            // The timer stays: when it finds the deadline moved, it is set again.
            held.lease.heartbeat(&self.terms, Tick::now());
        }
        self.check()
    }

    /// Counts one more guard, unless the last one has gone.
    pub fn reenter(&self) -> bool {
        let mut state = self.state.lock();
        let Phase::Held(held) = &mut state.phase else {
            return false;
        };
        held.guards += 1;
        true
    }

    /// Whether a guard of this hold exists, even if the lock is lost.
    pub fn is_guarded(&self) -> bool {
        matches!(self.state.lock().phase, Phase::Held(_))
    }

    /// Asks Redis soon whether the hold still exists, perhaps because it was said to be `revoked`.
    pub fn doubt(self: &Arc<Self>, revoked: bool) {
        let mut state = self.state.lock();
        if revoked {
            state.if_missing = Loss::Revoked;
        }
        state.suspect = true;
        self.plan(&mut state);
    }
}

/// Renewal.
impl Hold {
    /// Why the lock is lost, if it is. Whoever notices first counts and announces it.
    pub(super) fn loss(&self, state: &mut State, now: Tick) -> Option<Loss> {
        let held = match &mut state.phase {
            Phase::Acquiring => return None,
            Phase::Held(held) => held,
            Phase::Releasing(release) => return release.loss,
        };
        let reason = held.lease.loss(&self.terms, now)?;
        if !held.ended {
            self.record_loss(reason, held.risk.as_deref());
            self.end_hold(state, Some(reason), now);
            state.wake();
        }
        Some(reason)
    }

    pub(super) fn record_loss(&self, reason: Loss, last_failure: Option<&Error>) {
        self.meter.lost(reason);
        let cause = last_failure.map(tracing::field::display);
        self.shared.log.write(|| tracing::error!(key = ?self.key(), holder = self.holder(), reason = reason.label(), cause, "lock lost: {reason}"));
    }

    /// Records the end of a hold, once.
    pub(super) fn end_hold(&self, state: &mut State, loss: Option<Loss>, now: Tick) {
        let Phase::Held(held) = &mut state.phase else {
            return;
        };
        if !std::mem::replace(&mut held.ended, true) {
            let left = held.lease.exclusive_until().map(|end| end - now);
            self.meter.hold_ended(
                &self.terms,
                now - held.lease.granted,
                left,
                held.risk.is_some(),
            );
            if let Some(trace) = state.trace.take() {
                trace.end(loss);
            }
        }
    }

    /// Sets the timer to the next thing that a held lock needs.
    pub(super) fn plan(self: &Arc<Self>, state: &mut State) {
        let at = match &state.phase {
            Phase::Held(held) if held.ended => Tick::NEVER,
            Phase::Held(held) if !state.round.closed => held.lease.end(),
            Phase::Held(_) if state.suspect => Tick::default(),
            Phase::Held(held) => held.lease.due.min(held.lease.end()),
            _ => return,
        };
        self.set_timer(state, at);
    }

    pub(super) fn renewal_allowed(&self) -> bool {
        let Some(condition) = self.terms.condition(|c| c.renew_while.as_ref()) else {
            return true;
        };
        // A panic in the application's code must not take every other lock's watchdog down.
        !self.wants(Verb::Renew)
            || std::panic::catch_unwind(AssertUnwindSafe(&**condition)).unwrap_or(false)
    }

    pub(super) fn tick_held(
        self: &Arc<Self>,
        state: &mut State,
        allowed: bool,
        now: Tick,
    ) -> Option<Dispatch> {
        let Phase::Held(held) = &mut state.phase else {
            return None;
        };
        if !allowed {
            held.lease.lose(&self.terms, Loss::Condition, now);
        }
        let verb = if now >= held.lease.due {
            Verb::Renew
        } else {
            Verb::Verify
        };
        let wanted = self.loss(state, now).is_none()
            && state.round.closed
            && (verb == Verb::Renew || state.suspect);
        let dispatch = wanted.then(|| {
            state.suspect = false;
            if let (Verb::Renew, Some(trace)) = (verb, &mut state.trace) {
                trace.begin_renewal(self);
            }
            self.begin(state, verb, 0)
        });
        self.plan(state);
        dispatch
    }

    pub(super) fn renewal_answered(self: &Arc<Self>, state: &mut State, answer: &Answer) {
        let round = &mut state.round;
        if self.kind == Kind::Redlock && round.is_complete() {
            self.meter.quorum_margin(round.margin());
        }
        let Phase::Held(held) = &mut state.phase else {
            return;
        };
        let Some(decision) = round.decision().filter(|_| !round.closed) else {
            return;
        };
        round.closed = true;
        let now = Tick::now();
        if decision == Decision::No {
            held.lease.lose(&self.terms, state.if_missing, now);
        }
        if round.verb == Verb::Renew && !matches!(answer.verdict, Verdict::Dropped) {
            let sent = answer.sent.unwrap_or(now);
            self.meter.renewal(sent - held.lease.due, now - sent);
            let failure = match decision {
                Decision::Yes => {
                    held.lease.renewed(&self.terms, round.sent, now);
                    None
                }
                Decision::No => Some(self.lost(Loss::Gone)),
                Decision::Failed(error) => {
                    held.lease.failed(&self.terms, now);
                    Some(error)
                }
            };
            if let Some(trace) = &mut state.trace {
                trace.end_renewal(failure.as_ref());
            }
            match failure {
                Some(error) => self.renewal_failed(state, error, now),
                None if answer.awaits_replica => {}
                None => self.recovered(state),
            }
        }
        self.loss(state, now);
        self.plan(state);
    }

    /// Takes in whether a replica confirmed a renewal that has already counted.
    pub fn acknowledged(self: &Arc<Self>, round: u16, confirmed: bool) {
        let mut state = self.state.lock();
        let Phase::Held(held) = &mut state.phase else {
            return;
        };
        if held.ended || held.unacknowledged == round {
            return;
        }
        if !confirmed {
            held.unacknowledged = round;
            held.lease.failures = held.lease.failures.saturating_add(1);
            self.renewal_failed(
                &mut state,
                Error::Unacknowledged {
                    key: self.key().to_string(),
                },
                Tick::now(),
            );
        } else if !(state.round.closed && state.round.has_error()) {
            self.recovered(&mut state);
        }
    }

    fn renewal_failed(&self, state: &mut State, cause: Error, now: Tick) {
        self.meter.renewal_failed(cause.label(), now);
        let Phase::Held(held) = &mut state.phase else {
            return;
        };
        if held.ended || matches!(cause, Error::Lost { .. }) {
            return;
        }
        let (failures, valid_for) = (held.lease.failures, held.lease.end() - now);
        self.shared.log.write(|| tracing::warn!(key = ?self.key(), holder = self.holder(), failures, ?valid_for, %cause, "renewal failed: the lock is at risk"));
        if held.risk.replace(Box::new(cause)).is_none() {
            self.meter.at_risk(1);
        }
        state.wake();
    }

    fn recovered(&self, state: &mut State) {
        let Phase::Held(held) = &mut state.phase else {
            return;
        };
        if !held.ended && held.risk.take().is_some() {
            let failures = std::mem::take(&mut held.lease.failures);
            self.shared
                .log
                .write(|| tracing::info!(key = ?self.key(), failures, "renewal works again"));
            self.meter.at_risk(-1);
            state.wake();
        }
    }
}
