use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;

use super::{
    Client, Error, Guard, Owner, Result, Status,
    clock::Tick,
    hold::Keys,
    inspect,
    kind::Kind,
    terms::{Terms, millis},
    waiting::{Patience, Wanted},
};
use crate::store::layout;

const LONGEST_NAME: usize = 4096;
const MOST_NAMES: usize = 1000;

/// A named lock, and the terms on which to hold it. Making one asks nothing of Redis.
///
/// Every acquire makes a new holder, even through the same `Lock` on the same task. To enter a
/// lock again, use [`Guard::reenter`] or [`Lock::owned_by`].
#[derive(Clone, Debug)]
#[must_use = "a `Lock` is not held until `lock` is awaited"]
pub struct Lock {
    pub(super) client: Client,
    pub(super) kind: Kind,
    pub(super) keys: Keys,
    pub(super) terms: Terms,
}

/// A lock for many readers or one writer.
#[derive(Clone, Debug)]
#[must_use = "an `RwLock` is not held until `read` or `write` is locked"]
pub struct RwLock(pub(super) Lock);

impl RwLock {
    /// The shared side. New readers stand back while a lockdog writer waits. A read lease is at
    /// most 30 s: a longer one that is renewed is shortened, and a longer fixed one refused.
    pub fn read(&self) -> Lock {
        Lock {
            kind: Kind::Read,
            ..self.0.clone()
        }
    }

    /// The exclusive side.
    pub fn write(&self) -> Lock {
        self.0.clone()
    }
}

/// The terms.
impl Lock {
    pub(super) fn new(client: Client, kind: Kind, keys: Keys) -> Self {
        let terms = Terms::new(client.shared().settings.lease);
        Self {
            client,
            kind,
            keys,
            terms,
        }
    }

    /// Has the watchdog renew this lease, in place of the client's. It is at least 300 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        (self.terms.lease_ms, self.terms.renewed) = (millis(lease), true);
        self
    }

    /// Never renews: the lock ends after `lease`, whether or not the work is done.
    pub fn fixed_lease(mut self, lease: Duration) -> Self {
        (self.terms.lease_ms, self.terms.renewed) = (millis(lease), false);
        self
    }

    /// Keeps others out until this long after the grant, even if the lock is released sooner.
    pub fn min_hold(mut self, duration: Duration) -> Self {
        self.terms.conditions_mut().min_hold =
            Some(duration).filter(|duration| !duration.is_zero());
        self
    }

    /// Stops renewing after this long, and tells the holder that the lock is lost. Others get it
    /// when the guard is dropped, or the lease runs out.
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.terms.conditions_mut().max_hold = Some(limit);
        self
    }

    /// Ends the hold as [`Self::max_hold`] does when [`Guard::heartbeat`] is not called for this long.
    pub fn require_heartbeat(mut self, silence: Duration) -> Self {
        self.terms.conditions_mut().heartbeat = Some(silence);
        self
    }

    /// Publishes each [`Guard::heartbeat`] on this channel, for [`Client::heartbeats`].
    pub fn publish_heartbeats(mut self, channel: impl AsRef<str>) -> Self {
        self.terms.conditions_mut().heartbeat_channel = Some(channel.as_ref().into());
        self
    }

    /// Ends the hold as [`Self::max_hold`] does when `condition` is false before a renewal.
    ///
    /// It runs on the watchdog's thread, so it must not block. A panic counts as false.
    pub fn renew_while(mut self, condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.terms.conditions_mut().renew_while = Some(Arc::new(condition));
        self
    }

    /// Acquires for `owner`. If it already holds the lock, it enters that hold again.
    pub fn owned_by(mut self, owner: &Owner) -> Self {
        self.terms.conditions_mut().owner = Some(owner.clone());
        self
    }
}

/// Taking the lock.
impl Lock {
    /// Waits for the lock, however long it is busy.
    ///
    /// It fails if Redis stays unreachable for [`Builder::retry_for`](crate::Builder::retry_for).
    ///
    /// # Cancellation
    ///
    /// Dropping the future leaves nothing held, queued or renewed. A request that had already
    /// reached Redis is undone in the background.
    pub async fn lock(&self) -> Result<Guard> {
        self.acquire(Patience::Until(Tick::NEVER)).await
    }

    /// Takes the lock if it is free, and otherwise fails with [`Error::Busy`]. It never queues.
    ///
    /// # Cancellation
    ///
    /// As for [`Self::lock`].
    pub async fn try_lock(&self) -> Result<Guard> {
        self.acquire(Patience::None).await
    }

    /// Waits for the lock for at most `wait`, and then fails with [`Error::Busy`], or with
    /// [`Error::Unreachable`] if that was the obstacle. Redis gets at least 250 ms to answer.
    ///
    /// # Cancellation
    ///
    /// As for [`Self::lock`].
    pub async fn lock_timeout(&self, wait: Duration) -> Result<Guard> {
        self.acquire(if wait.is_zero() {
            Patience::None
        } else {
            Patience::Until(Tick::now() + wait)
        })
        .await
    }

    /// Waits for the lock, runs `work` under it, and releases it, as [`Guard::run`] does.
    ///
    /// ```no_run
    /// # async fn charge(order: u64, token: u64) {}
    /// # async fn example(client: lockdog::Client) -> lockdog::Result<()> {
    /// client.mutex("lock:order:7").run(|token| charge(7, token)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancellation
    ///
    /// Dropping the future drops `work`, and then releases the lock.
    pub async fn run<F: Future>(&self, work: impl FnOnce(u64) -> F) -> Result<F::Output> {
        let guard = self.lock().await?;
        let work = work(guard.fencing_token());
        guard.run(work).await
    }

    async fn acquire(&self, patience: Patience) -> Result<Guard> {
        match self.terms.condition(|c| c.owner.as_ref()) {
            Some(owner) => owner.acquire(self, patience).boxed().await,
            None => self.acquire_anew(patience).await,
        }
    }

    pub(super) async fn acquire_anew(&self, patience: Patience) -> Result<Guard> {
        self.check_names()?;
        let terms = self.terms.clone().fit(self.kind)?;
        let wanted = Wanted {
            shared: self.client.shared(),
            kind: self.kind,
            keys: &self.keys,
            terms,
            patience,
        };
        Ok(Guard::new(wanted.acquire().await?, self.client.clone()))
    }

    fn check_names(&self) -> Result<()> {
        let shared = self.client.shared();
        let prefix = &shared.naming.prefix;
        let refuse = |cause: String| Err(Error::Invalid(cause));
        if !(1..=MOST_NAMES).contains(&self.keys.len()) {
            return refuse(format!(
                "a multi-lock needs 1 to {MOST_NAMES} names, not {}",
                self.keys.len()
            ));
        }
        for key in self.keys.iter() {
            match key.len() - prefix.len() {
                0 => return refuse("a lock's name must not be empty".into()),
                1..=LONGEST_NAME => {}
                length => {
                    return refuse(format!(
                        "a lock's name can have {LONGEST_NAME} bytes, not {length}"
                    ));
                }
            }
            if self.kind.has_helper_keys()
                && !layout::keeps_one_slot(key.as_bytes())
                && shared.servers[0].store().is_cluster()
            {
                let kind = self.kind.label();
                return refuse(format!(
                    "the braces in {key:?} are not a hash tag, so a {kind} lock's keys would lie in several cluster slots"
                ));
            }
        }
        Ok(())
    }
}

/// Looking at the lock, and taking it away.
impl Lock {
    /// Who holds the lock, and for how long. The answer can be outdated as soon as it is given.
    ///
    /// # Cancellation
    ///
    /// It changes nothing.
    pub async fn inspect(&self) -> Result<Status> {
        self.check_open()?;
        inspect::status(self.client.shared(), &self.keys).await
    }

    /// Removes every holder, and returns whether there was one. Waiters wake, and a lockdog holder
    /// hears of its loss at once. A key that is not a lock is left alone, with an error.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the holders may or may not have been removed.
    pub async fn force_unlock(&self) -> Result<bool> {
        self.check_open()?;
        // Listed, so that a request that is repeated cannot hit a later holder.
        let holders = inspect::every_holder(self.client.shared(), &self.keys).await?;
        inspect::revoke(self.client.shared(), &self.keys, &holders).await
    }

    /// As [`Self::force_unlock`], but only if `holder` still has the lock: never a later one.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the holder may or may not have been removed.
    pub async fn revoke(&self, holder: &str) -> Result<bool> {
        self.check_open()?;
        if !layout::is_owner(holder) {
            return Err(Error::Invalid(format!(
                "{holder:?} is not a holder, which reads <client UUID>:<number>"
            )));
        }
        inspect::revoke(self.client.shared(), &self.keys, &[holder.into()]).await
    }

    fn check_open(&self) -> Result<()> {
        if self.client.shared().registry.is_closed() {
            Err(Error::Closed)
        } else {
            self.check_names()
        }
    }
}
