use std::{ops::Deref, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{
    Held, Hold, Keys, Lease, Phase, Round, State, Trace, releasing::Doubt, round::Decision,
};
use crate::lock::{
    Error, Loss, Result,
    clock::Tick,
    kind::{Kind, Verb},
    meter::Meter,
    shared::Shared,
    terms::Terms,
    transport::{Answer, Verdict},
};

/// How long a split Redlock vote waits for the servers that have not answered.
const STRAGGLER_GRACE: Duration = Duration::from_millis(50);

/// A hold that has not been granted. Dropping it undoes whatever its attempts did.
pub(in crate::lock) struct Claim(Arc<Hold>);

/// How one try at a lock ended.
pub(in crate::lock) enum Attempt {
    Granted,
    /// This part is taken, for at most so long.
    Busy {
        part: u16,
        wait: Duration,
    },
    Failed(Error),
}

impl Claim {
    pub fn new(
        shared: &Arc<Shared>,
        kind: Kind,
        keys: Keys,
        terms: Terms,
        meter: Meter,
    ) -> Result<Self> {
        let parts = (keys.len() * shared.servers.len()) as u16;
        let needed = if kind == Kind::Redlock {
            parts / 2 + 1
        } else {
            parts
        };
        let state = State {
            phase: Phase::Acquiring,
            round: Round::none(parts, needed),
            timer: Tick::NEVER,
            tokens: std::iter::repeat_n(0, parts.into()).collect(),
            outstanding: 0,
            dirty: false,
            suspect: false,
            if_missing: Loss::Gone,
            trace: None,
            watchers: None,
        };
        let hold = Arc::new(Hold {
            shared: shared.clone(),
            kind,
            keys,
            terms,
            owner: shared.next_owner(),
            registered: false.into(),
            timer_index: 0.into(),
            meter,
            state: Mutex::new(state),
        });
        shared.registry.add(&hold)?;
        Ok(Self(hold))
    }

    /// Asks every part once. With `presence_ms`, a busy lock is told that the caller will wait.
    pub async fn attempt(&self, presence_ms: u32) -> Attempt {
        let dispatch = {
            let mut state = self.state.lock();
            if !matches!(state.phase, Phase::Acquiring) {
                return Attempt::Failed(Error::Closed);
            }
            state.outstanding += self.parts();
            state.dirty |= presence_ms > 0;
            self.begin(&mut state, Verb::Acquire, presence_ms)
        };
        if let Some(flight) = self.send_from_caller(dispatch, true) {
            flight.await;
        }

        let decided = |state: &mut State| match state.phase {
            Phase::Acquiring => state.round.decision(),
            _ => Some(Decision::Failed(Error::Closed)),
        };
        let early = self.until(|state| {
            decided(state)
                .map(Some)
                .or(state.round.has_quorum().then_some(None))
        });
        let decision = match early.await {
            Some(decision) => decision,
            None => (Tick::now() + STRAGGLER_GRACE)
                .limit(self.until(decided))
                .await
                .unwrap_or(Decision::No),
        };
        let mut state = self.state.lock();
        state.round.closed = true;
        match decision {
            Decision::Yes => self.grant(&mut state),
            Decision::No => {
                let (part, wait) = state.round.refusal();
                Attempt::Busy { part, wait }
            }
            Decision::Failed(error) => Attempt::Failed(error),
        }
    }

    fn grant(&self, state: &mut State) -> Attempt {
        if !matches!(state.phase, Phase::Acquiring) {
            return Attempt::Failed(Error::Closed);
        }
        let now = Tick::now();
        let lease = Lease::new(&self.terms, state.round.sent, now);
        if lease.end() <= now {
            let (key, took) = (self.key(), now - state.round.sent);
            return Attempt::Failed(Error::Unreachable(format!(
                "acquiring lock {key:?} took {took:?}, which used up its lease"
            )));
        }
        state.phase = Phase::Held(Held {
            lease,
            guards: 1,
            ended: false,
            risk: None,
            unacknowledged: 0,
        });
        self.meter.hold_began(self.terms.renewed);
        self.plan(state);
        Attempt::Granted
    }

    /// The hold, once it has been granted. Its span continues the caller's trace.
    pub fn into_hold(self) -> Arc<Hold> {
        if let Some(trace) = Trace::begin(&self) {
            self.state.lock().trace = Some(trace);
        }
        self.0.clone()
    }
}

impl Hold {
    pub(super) fn acquire_answered(
        self: &Arc<Self>,
        state: &mut State,
        part: u16,
        current: bool,
        answer: &Answer,
    ) {
        state.outstanding -= 1;
        let may_have_written = match answer.verdict {
            Verdict::Yes { .. } => true,
            Verdict::No { .. } => {
                answer.repeated
                    || (self.kind.waits_in_redis() && !matches!(state.phase, Phase::Acquiring))
            }
            Verdict::Failed(_) | Verdict::Dropped => answer.sent.is_some(),
        };
        state.dirty |= may_have_written;
        if let Verdict::Yes { token } = answer.verdict {
            // A grant that comes after the decision must not change the holder's token.
            let in_time = current && matches!(state.phase, Phase::Acquiring);
            state.tokens[usize::from(part)] = if in_time { token } else { 1 };
        }
        if self.kind == Kind::Redlock
            && state.outstanding == 0
            && !matches!(answer.verdict, Verdict::Dropped)
        {
            let granted = state.tokens.iter().filter(|&&token| token != 0).count() as i64;
            let margin = granted - i64::from(self.parts() / 2 + 1);
            if margin >= 0 {
                self.meter.quorum_margin(margin);
            }
        }
        if let Phase::Releasing(release) = &mut state.phase {
            if may_have_written {
                // A Redlock's slowest server nearly always answers this late, and gets one attempt.
                let once = self.kind == Kind::Redlock
                    && !answer.repeated
                    && matches!(answer.verdict, Verdict::Yes { .. });
                release.doubt(if once {
                    Doubt::UnlessAllRemoved
                } else {
                    Doubt::Certain
                });
            }
            self.forget_if_done(state);
        }
    }
}

impl Deref for Claim {
    type Target = Arc<Hold>;

    fn deref(&self) -> &Arc<Hold> {
        &self.0
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let state = self.0.state.lock();
        if matches!(state.phase, Phase::Acquiring) {
            self.0.release_now(state, false);
        }
    }
}
