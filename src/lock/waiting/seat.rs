//! One waiter's place at a channel, and when it should try again.

use std::time::Duration;

use tokio::sync::{OwnedMutexGuard, watch};

use super::channels::Subscription;
use crate::lock::{
    Error,
    clock::{Tick, jitter},
};

/// The longest between tries: a lock can be deleted, or taken and expire, without a message.
const POLL: Duration = Duration::from_secs(1);
/// The same while the channel is not subscribed.
const DEAF_POLL: Duration = Duration::from_millis(100);

/// What the waiter that asks Redis knows. In a queue it passes from each waiter to the next.
pub(super) struct Turn {
    seen: watch::Receiver<()>,
    /// When to try again even without a message.
    retry_at: Tick,
    /// When a waiter last gave up on an unreachable server, and why.
    outage: Option<(Tick, Error)>,
}

pub(super) struct Seat {
    pub subscription: Subscription,
    place: Place,
    joined: Tick,
    /// What the caller found before it came, which the turn has yet to learn.
    found_busy_until: Option<Tick>,
    won: bool,
}

enum Place {
    Alone(Turn),
    Queued,
    First(OwnedMutexGuard<Turn>),
}

impl Turn {
    pub fn new(seen: watch::Receiver<()>) -> Self {
        Self {
            seen,
            retry_at: Tick::NEVER,
            outage: None,
        }
    }
}

impl Seat {
    pub fn new(subscription: Subscription, queued: bool) -> Self {
        let place = if queued {
            Place::Queued
        } else {
            let mut seen = subscription.channel.signal.subscribe();
            // A release may have been announced since the caller's attempt.
            if subscription.is_live() {
                seen.mark_changed();
            }
            Place::Alone(Turn::new(seen))
        };
        Self {
            subscription,
            place,
            joined: Tick::now(),
            found_busy_until: None,
            won: false,
        }
    }

    fn turn(&mut self) -> Option<&mut Turn> {
        match &mut self.place {
            Place::Alone(turn) => Some(turn),
            Place::Queued => None,
            Place::First(turn) => Some(turn),
        }
    }

    /// Ends when it is worth asking Redis, or with the error that ended the waiter ahead.
    pub async fn ready(&mut self) -> Result<(), Error> {
        if matches!(self.place, Place::Queued) {
            self.place = Place::First(self.subscription.channel.queue.clone().lock_owned().await);
        }
        let (joined, found_busy_until) = (self.joined, self.found_busy_until.take());
        let channel = self.subscription.channel.clone();
        let takes_turns = matches!(self.place, Place::First(_));
        let turn = self.turn().expect("no longer queued");
        if let Some((_, error)) = turn.outage.as_ref().filter(|(at, _)| *at > joined) {
            return Err(error.clone());
        }
        if turn.retry_at == Tick::NEVER {
            turn.retry_at = found_busy_until.unwrap_or_default();
        }
        if turn.retry_at > Tick::now() {
            turn.retry_at.limit(turn.seen.changed()).await;
        }
        turn.retry_at = Tick::default();
        let mut waited = false;
        loop {
            turn.seen.mark_unchanged();
            let until = channel.courtesy.lock().stand_back_until(Tick::now());
            let Some(until) = until.filter(|_| takes_turns) else {
                break;
            };
            waited = until.limit(turn.seen.changed()).await.is_none();
        }
        channel.courtesy.lock().attempting(waited);
        Ok(())
    }

    /// The lock is taken for at most `wait`.
    pub fn busy(&mut self, wait: Duration) {
        let poll = if self.subscription.is_live() {
            POLL
        } else {
            DEAF_POLL
        };
        let retry_at = Tick::now() + jitter(poll).min(wait + Duration::from_millis(1));
        match self.turn() {
            Some(turn) => turn.retry_at = retry_at,
            None => self.found_busy_until = Some(retry_at),
        }
    }

    /// The caller has the lock, so the next in the queue need not ask before it is released.
    pub fn won(mut self, lease: Duration) {
        self.busy(lease);
        self.won = true;
        self.subscription.channel.courtesy.lock().won(Tick::now());
    }

    /// The caller gives up on an unreachable server, and those behind it would only do the same.
    pub fn give_up(mut self, error: &Error) {
        if let Some(turn) = self.turn() {
            turn.outage = Some((Tick::now(), error.clone()));
        }
    }
}

impl Drop for Seat {
    /// The next in the queue must ask at once: this one may have used up a message.
    fn drop(&mut self) {
        if let (Place::First(turn), false) = (&mut self.place, self.won) {
            turn.retry_at = Tick::default();
        }
    }
}
