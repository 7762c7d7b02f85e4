use std::{fmt, sync::Arc, time::Duration};

use super::{
    Client, Error, Heartbeat, Lock, Loss, Owner, Result, Risk, hold::Hold, kind::Kind,
    waiting::Patience,
};

/// A held lock. Dropping it releases the lock in the background, from any thread.
///
/// The guard can outlive the lock: see [`Guard::check`] and [`Guard::lost`].
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard {
    pub(super) hold: Arc<Hold>,
    client: Client,
    /// Whether this guard still counts towards the hold.
    entered: bool,
}

impl Guard {
    pub(super) fn new(hold: Arc<Hold>, client: Client) -> Self {
        Self {
            hold,
            client,
            entered: true,
        }
    }

    /// The lock's key, with the client's prefix. For a multi-lock it is the first in sort order.
    pub fn key(&self) -> &str {
        self.hold.key()
    }

    /// Names this hold and no other, as `<client UUID>:<number>`.
    pub fn holder(&self) -> String {
        self.hold.holder()
    }

    /// A number that is greater than that of every earlier exclusive hold on the name.
    ///
    /// Have the resource refuse a token lower than one it has seen: nothing else stops a holder
    /// that was paused past its lease. It is the server's time of the grant in microseconds, so it
    /// rises unless that clock steps back. For a multi-lock or a Redlock it is the latest of the
    /// grants, and for [`Client::fenced_mutex`] Redisson's counter.
    pub fn fencing_token(&self) -> u64 {
        self.hold
            .with_tokens(|tokens| tokens.iter().copied().max().unwrap_or_default())
    }

    /// Each key with its own token. In a cluster these rise even if the nodes' clocks differ.
    pub fn fencing_tokens(&self) -> Vec<(&str, u64)> {
        let keys = self.hold.keys.iter().map(|key| &**key);
        match self.hold.kind {
            Kind::Multi => self
                .hold
                .with_tokens(|tokens| keys.zip(tokens.iter().copied()).collect()),
            _ => keys.zip([self.fencing_token()]).collect(),
        }
    }

    /// Fails with [`Error::Lost`] once the lock is lost. It reads a clock, and asks nothing of Redis.
    pub fn check(&self) -> Result<()> {
        self.hold.check()
    }

    /// Ends when the lock is lost: before the lease runs out in Redis, even if Redis never answers.
    ///
    /// # Cancellation
    ///
    /// Dropping the future changes nothing.
    pub async fn lost(&self) -> Loss {
        self.hold.ended().await
    }

    /// How long the lock lasts if no more renewals get through. It is zero once the lock is lost.
    pub fn valid_for(&self) -> Duration {
        self.hold.valid_for()
    }

    /// How long Redis is still certain to keep others out. After a maximum hold or a missed
    /// heartbeat, this is the time left to stop cleanly.
    pub fn exclusive_for(&self) -> Duration {
        self.hold.exclusive_for()
    }

    /// The lease that each renewal asks for, or the fixed one.
    pub fn lease(&self) -> Duration {
        self.hold.terms.lease()
    }

    /// Why the lock is in danger, if its last renewal failed or it is lost.
    pub fn risk(&self) -> Option<Risk> {
        self.hold.risk()
    }

    /// Ends when [`Self::risk`] has something to say, at once if it has now. That is the time to
    /// start nothing new.
    ///
    /// # Cancellation
    ///
    /// Dropping the future changes nothing.
    pub async fn at_risk(&self) -> Risk {
        self.hold.at_risk().await
    }

    /// Says that the work is making progress, for [`Lock::require_heartbeat`] and
    /// [`Lock::publish_heartbeats`]. It never blocks, and fails as [`Self::check`] does.
    pub fn heartbeat(&self) -> Result<()> {
        self.hold.heartbeat()?;
        if let Some(channel) = self.hold.terms.condition(|c| c.heartbeat_channel.clone()) {
            let shared = self.client.shared();
            let name = self.key()[shared.naming.prefix.len()..].to_owned();
            let heartbeat = Heartbeat {
                name,
                holder: self.holder(),
                token: self.fencing_token(),
            };
            // The queue is full only while Redis is away, which the renewals report.
            let _ = shared.heartbeats.try_send((channel, heartbeat));
        }
        Ok(())
    }

    /// Another guard of the same hold, with the same token. The last of them releases the lock.
    pub fn reenter(&self) -> Self {
        self.hold.reenter();
        Self::new(self.hold.clone(), self.client.clone())
    }

    /// An owner that holds this lock, for code that enters it again by name: see [`Lock::owned_by`].
    pub fn owner(&self) -> Owner {
        self.hold
            .terms
            .condition(|c| c.owner.clone())
            .unwrap_or_else(|| Owner::holding(&self.hold))
    }

    /// Runs `work`, and then releases the lock. If the lock is lost first, `work` is dropped at
    /// its next await point, and the result is [`Error::Lost`].
    ///
    /// Work that was completed under the lock keeps its result, even if Redis is unreachable for
    /// the release.
    ///
    /// # Cancellation
    ///
    /// Dropping the future drops `work`, and then releases the lock.
    pub async fn run<F: Future>(self, work: F) -> Result<F::Output> {
        let output = tokio::select! {
            biased;
            reason = self.lost() => return Err(Error::Lost { key: self.key().to_owned(), reason }),
            output = work => output,
        };
        match self.unlock().await {
            Err(lost @ Error::Lost { .. }) => Err(lost),
            _ => Ok(output),
        }
    }

    /// Trades a write lock for a read lock, with no moment at which another writer could get in.
    ///
    /// On an error, the write lock is released.
    ///
    /// # Cancellation
    ///
    /// Dropping the future releases both.
    pub async fn downgrade(self) -> Result<Self> {
        if self.hold.kind != Kind::Write {
            return Err(Error::Invalid("only a write lock can be downgraded".into()));
        }
        let mut read = Lock::new(self.client.clone(), Kind::Read, self.hold.keys.clone());
        read.terms = self.hold.terms.clone();
        if read.terms.conditions.is_some() {
            read.terms.conditions_mut().min_hold = None;
        }
        let reader = self.owner().acquire(&read, Patience::None).await;
        // The write lock must have stood until now, or another writer may have come between.
        match (self.unlock().await, reader) {
            (Err(lost @ Error::Lost { .. }), _) => Err(lost),
            (_, reader) => reader,
        }
    }

    /// Releases the lock, unless other guards of the same hold are alive.
    ///
    /// [`Error::Lost`] says that the lock did not last until now. After any other error the
    /// watchdog keeps trying for one lease.
    ///
    /// # Cancellation
    ///
    /// If the future is dropped, the release goes on in the background.
    pub async fn unlock(mut self) -> Result<()> {
        self.entered = false;
        self.hold.unlock().await
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if self.entered {
            self.hold.leave();
        }
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard")
            .field("key", &self.key())
            .field("holder", &self.holder())
            .field("token", &self.fencing_token())
            .field("valid_for", &self.valid_for())
            .finish()
    }
}
