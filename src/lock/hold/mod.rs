//! One owner's claim on a lock, from its first request until Redis has forgotten it.
//!
//! Callers, replies and the watchdog's timers all change a hold under its one mutex, and none
//! of them waits for another. That is why dropping any future is safe: the hold goes on without
//! it, through [`Phase::Releasing`].
//!
//! An owner that has been released is never used to acquire again, so no late or repeated release
//! can free a later hold.

mod acquiring;
mod holding;
mod keys;
mod lease;
mod releasing;
mod round;
mod trace;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32},
    },
    time::Duration,
};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::{Notify, futures::OwnedNotified};

pub(super) use self::{
    acquiring::{Attempt, Claim},
    keys::Keys,
    trace::{mark_failed, wait_span},
};
use self::{lease::Lease, releasing::Release, round::Round, trace::Trace};
use super::{
    Error, Loss,
    clock::Tick,
    kind::{Kind, Subject, Verb},
    meter::Meter,
    shared::Shared,
    terms::Terms,
    transport::{Answer, Link, Op, Solo},
};

pub(super) struct Hold {
    pub shared: Arc<Shared>,
    pub kind: Kind,
    pub keys: Keys,
    pub terms: Terms,
    /// The number in the owner. No two holds of a client share one.
    pub owner: u64,
    /// Whether the registry has it, and where among its timers. Only the registry uses these, under
    /// its mutex. Looking a hold up instead would cost each renewal several cache misses.
    pub registered: AtomicBool,
    pub timer_index: AtomicU32,
    meter: Meter,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    round: Round,
    /// When the watchdog next looks at this hold.
    timer: Tick,
    /// One for each part that granted it.
    tokens: SmallVec<u64, 1>,
    /// Acquire requests that have no answer yet.
    outstanding: u16,
    /// Whether Redis may have anything under this owner.
    dirty: bool,
    /// Whether the hold may have been removed, and should be verified.
    suspect: bool,
    /// What to call it if Redis turns out not to have the hold.
    if_missing: Loss,
    trace: Option<Box<Trace>>,
    /// Exists only while someone waits for a change, which for most held locks is never.
    watchers: Option<Arc<Notify>>,
}

enum Phase {
    Acquiring,
    Held(Held),
    Releasing(Release),
}

struct Held {
    lease: Lease,
    guards: u32,
    /// Whether the end of the hold has been counted and announced.
    ended: bool,
    /// Why the last renewal failed, while the lock is at risk.
    risk: Option<Box<Error>>,
    /// The last round that a replica did not acknowledge.
    unacknowledged: u16,
}

/// A round that has begun under the mutex, and must be sent outside it.
#[must_use]
struct Dispatch {
    verb: Verb,
    round: u16,
    option_ms: u32,
}

impl Hold {
    /// The first key, by which errors and logs name the lock.
    pub fn key(&self) -> &Arc<str> {
        &self.keys[0]
    }

    /// The owner as Redis holds it.
    pub fn holder(&self) -> String {
        self.shared.naming.owner(self.owner)
    }

    /// The server and the key of one part.
    pub fn part(&self, part: u16) -> (usize, &Arc<str>) {
        match self.kind {
            Kind::Redlock => (part.into(), self.key()),
            _ => (0, &self.keys[usize::from(part)]),
        }
    }

    pub fn subject(&self, part: u16) -> Subject<'_> {
        let host = self.terms.condition(|c| c.host);
        Subject {
            key: self.part(part).1.as_bytes(),
            kind: self.kind,
            owner: self.owner,
            host,
        }
    }

    fn parts(&self) -> u16 {
        (self.keys.len() * self.shared.servers.len()) as u16
    }

    /// How long a request may go unanswered. A renewal gives up on a dead socket in time to try
    /// a new one.
    pub fn patience(&self, verb: Verb) -> Duration {
        let timeout = self.shared.settings.timeout;
        match verb {
            Verb::Renew | Verb::Verify if self.terms.renewed => timeout.min(self.terms.lease() / 4),
            _ => timeout,
        }
    }

    /// Whether a request that has not gone out yet still should.
    pub fn wants(&self, verb: Verb) -> bool {
        match (verb, &self.state.lock().phase) {
            (Verb::Acquire, Phase::Releasing(_)) => false,
            (Verb::Renew, Phase::Held(held)) => !held.ended,
            (Verb::Renew, _) => false,
            _ => true,
        }
    }

    fn begin(&self, state: &mut State, verb: Verb, option_ms: u32) -> Dispatch {
        state.round.begin(verb);
        Dispatch {
            verb,
            round: state.round.number,
            option_ms,
        }
    }

    /// Sends a round. If the caller is about to wait for it, it may get the flight to run itself.
    fn send<'a>(
        self: &Arc<Self>,
        dispatch: Dispatch,
        link: impl Fn(usize) -> &'a Arc<Link>,
        awaited: bool,
    ) -> Option<Solo> {
        let request = self
            .kind
            .request(dispatch.verb, self.terms.lease_ms, dispatch.option_ms);
        let op = |part| Op::new(self.clone(), part, dispatch.round, request);
        let ops = (0..self.parts()).map(op);
        match self.kind {
            Kind::Redlock => ops
                .enumerate()
                .for_each(|(server, op)| link(server).submit([op])),
            _ if awaited => return link(0).submit_awaited(ops),
            _ => link(0).submit(ops),
        }
        None
    }

    /// Sends on the caller's runtime, which saves two hops between threads.
    fn send_from_caller(self: &Arc<Self>, dispatch: Dispatch, awaited: bool) -> Option<Solo> {
        self.send(
            dispatch,
            |server| &self.shared.servers[server].link,
            awaited,
        )
    }

    /// Takes in what one part answered.
    pub fn answer(self: &Arc<Self>, part: u16, round: u16, verb: Verb, answer: &Answer) {
        let mut state = self.state.lock();
        let current = round == state.round.number;
        if current {
            state.round.count(part, answer);
        }
        match verb {
            Verb::Acquire => self.acquire_answered(&mut state, part, current, answer),
            Verb::Renew | Verb::Verify if current => self.renewal_answered(&mut state, answer),
            Verb::Release | Verb::Park if current => {
                self.release_answered(&mut state, part, answer)
            }
            _ => return,
        }
        if !matches!(verb, Verb::Renew | Verb::Verify) {
            state.wake();
        }
    }

    /// The watchdog's turn: the timer has run out.
    pub fn tick(self: &Arc<Self>, links: &[Arc<Link>]) {
        // The application's code runs outside the mutex, since it may use the guard.
        let allowed = self.renewal_allowed();
        let mut state = self.state.lock();
        let now = Tick::now();
        // Set anew below. The same moment as before must not be taken for a timer that still runs.
        self.set_timer(&mut state, Tick::NEVER);
        let dispatch = match state.phase {
            Phase::Acquiring => None,
            Phase::Held(_) => self.tick_held(&mut state, allowed, now),
            Phase::Releasing(_) => self.begin_release(&mut state, now),
        };
        drop(state);
        if let Some(dispatch) = dispatch {
            self.send(dispatch, |server| &links[server], false);
        }
    }

    /// The client is shutting down: tell the holder, and release at once.
    pub fn shut_down(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let now = Tick::now();
        if let Phase::Held(held) = &mut state.phase {
            held.lease.lose(&self.terms, Loss::Shutdown, now);
        }
        let outstanding = state.outstanding;
        // A request that is under way may never be answered here, if the caller's runtime stops.
        state.dirty |= outstanding > 0;
        if let (Phase::Releasing(release), 1..) = (&mut state.phase, outstanding) {
            release.reopen();
        }
        self.start_release(&mut state, now);
        self.release_at(&mut state, now);
        state.wake();
    }

    fn set_timer(self: &Arc<Self>, state: &mut State, at: Tick) {
        if state.timer != at {
            self.shared.registry.move_timer(self, state.timer, at);
            state.timer = at;
        }
    }

    /// Waits until `ready` finds what it looks for.
    async fn until<T>(&self, mut ready: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = {
                let mut state = self.state.lock();
                match ready(&mut state) {
                    Some(found) => return found,
                    None => state.changed(),
                }
            };
            changed.await;
        }
    }

    fn lost(&self, reason: Loss) -> Error {
        Error::Lost {
            key: self.key().to_string(),
            reason,
        }
    }
}

impl State {
    /// Ends at the next [`Self::wake`].
    fn changed(&mut self) -> OwnedNotified {
        self.watchers
            .get_or_insert_default()
            .clone()
            .notified_owned()
    }

    fn wake(&mut self) {
        if let Some(watchers) = self.watchers.take() {
            watchers.notify_waiters();
        }
    }
}
