//! Holding a lock, and writing down everything that its guard says.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future;
use futures_util::stream::{FuturesUnordered, StreamExt};
use lockdog::{Error, Guard};
use tokio::time::timeout;

use super::{Sabotage, Worker};
use crate::LEASE;
use crate::event::{Ending, Event, Grant, Kind, Time, micros, now};

/// Shorter than the time between renewals, so that each one is seen.
const LOOK_EVERY: Duration = Duration::from_millis(50);

impl Worker {
    pub(super) async fn hold(
        &self,
        guard: Guard,
        kind: Kind,
        names: Vec<String>,
        asked: Time,
        duration: Duration,
        rng: &mut Rng,
    ) {
        let (worker, hold) = (self.settings.worker, self.holds.fetch_add(1, Relaxed));
        let at = now();
        let promised = self.promise(&guard).unwrap_or(at);
        let token = guard.fencing_token();
        let grant = Grant {
            worker,
            hold,
            kind,
            names,
            token,
            asked,
            at,
            promised,
        };
        self.journal.record(Event::Granted(grant));

        let loss = self.follow(&guard, hold, promised, duration).await;
        let at = now();
        let end = |how| {
            self.journal.record(Event::Ended {
                worker,
                hold,
                at,
                how,
            })
        };
        // Written before the release is sent, in case the process is killed right after it.
        end(Ending::Dropped);
        match (loss, rng.u8(..10)) {
            (Some(signalled), _) => {
                let admitted = matches!(guard.unlock().await, Err(Error::Lost { .. }));
                end(Ending::Lost {
                    signalled,
                    admitted,
                });
            }
            (None, 0) => drop(guard),
            (None, 1) => drop(abandon_early(rng, guard.unlock()).await),
            (None, _) => end(match guard.unlock().await {
                Ok(()) => Ending::Unlocked,
                Err(Error::Lost { .. }) => Ending::LostAtUnlock,
                Err(_) => Ending::UnlockFailed,
            }),
        }
    }

    /// Until when the guard says that the lock is safe; `None` if it says that it is lost. The
    /// clock is read first, so a pause can only shorten the promise.
    fn promise(&self, guard: &Guard) -> Option<Time> {
        let asked = now();
        if self.settings.sabotage == Some(Sabotage::SilentWatchdog) {
            return Some(asked + micros(LEASE));
        }
        let left = guard.valid_for();
        guard.check().ok().map(|()| asked + micros(left))
    }

    /// Watches the guard for `duration`. On a loss, returns when `lost` signalled it, if it did.
    async fn follow(
        &self,
        guard: &Guard,
        hold: u64,
        mut promised: Time,
        duration: Duration,
    ) -> Option<Option<Time>> {
        // This polls `lost` only when its own waker fires, so a missing wake-up shows.
        let mut signal = FuturesUnordered::from_iter([guard.lost()]);
        let is_deaf = self.settings.sabotage == Some(Sabotage::SilentWatchdog);
        if is_deaf {
            signal.clear();
        }
        let mut signal = signal.chain(futures_util::stream::pending());
        let (start, mut was_at_risk) = (Instant::now(), false);
        while let Some(left) = duration.checked_sub(start.elapsed()) {
            if timeout(left.min(LOOK_EVERY), signal.next()).await.is_ok() {
                return Some(Some(now()));
            }
            let Some(until) = self.promise(guard) else {
                let signalled = timeout(Duration::from_secs(10), signal.next()).await;
                return Some(signalled.ok().map(|_| now()));
            };
            if until > promised + micros(LEASE / 10) {
                let (worker, at) = (self.settings.worker, now());
                self.journal.record(Event::Promised {
                    worker,
                    hold,
                    at,
                    until,
                });
                promised = until;
            }
            if !was_at_risk && guard.risk().is_some_and(|risk| risk.failures > 0) {
                was_at_risk = true;
                self.at_risk.fetch_add(1, Relaxed);
            }
            if self.finishing.load(Relaxed) {
                break;
            }
        }
        None
    }
}

/// Polls `work`, and drops it after a few turns of the scheduler.
pub(super) async fn abandon_early<T>(rng: &mut Rng, work: impl Future<Output = T>) -> Option<T> {
    let turns = rng.usize(..40);
    let impatience = async {
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
    };
    match future::select(std::pin::pin!(work), std::pin::pin!(impatience)).await {
        future::Either::Left((done, _)) => Some(done),
        future::Either::Right(_) => None,
    }
}
