use std::{fmt, sync::Arc};

use super::{
    Builder, Error, Feature, Heartbeats, IntoEndpoint, Lock, Result, RwLock, hold::Keys,
    kind::Kind, shared::Shared, watchdog::Watchdog,
};

/// A connection to Redis that takes locks, with a watchdog that renews them.
///
/// Make one for each process and clone it freely. It lives until [`Client::shutdown`], or until
/// its last clone, lock and guard are dropped. That last drop blocks while it sends the remaining
/// releases: about a round trip, and 2 s at most if Redis is unreachable.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    watchdog: Watchdog,
}

/// The state of a client's locks, for a health check.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Health {
    /// Locks that are held.
    pub held: usize,
    /// Of those, the ones whose last renewal failed.
    pub at_risk: usize,
    /// Locks that are lost while their guard is still alive.
    pub lost: usize,
    /// What the server has denied in the last minute.
    pub degraded: Vec<Feature>,
    /// Whether the client has been shut down.
    pub closed: bool,
}

impl Health {
    /// Whether the client runs, and none of its locks is at risk or lost.
    pub fn is_healthy(&self) -> bool {
        self.at_risk == 0 && self.lost == 0 && !self.closed
    }
}

impl Client {
    /// Starts on a client of the Redis at this URL or [`Endpoint`](crate::Endpoint).
    pub fn builder(redis: impl IntoEndpoint) -> Builder {
        Builder::new([redis])
    }

    pub(super) fn new(shared: Arc<Shared>, watchdog: Watchdog) -> Self {
        Self(Arc::new(Inner { shared, watchdog }))
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.0.shared
    }

    /// The UUID that starts each of this client's holders.
    pub fn id(&self) -> &str {
        &self.shared().naming.client
    }

    /// A lock with one holder at a time, shared with Redisson's `RLock`.
    pub fn mutex(&self, name: impl AsRef<str>) -> Lock {
        self.lock_on(Kind::Mutex, [name])
    }

    /// A mutex that serves its waiters in order, shared with Redisson's fair lock.
    pub fn fair_mutex(&self, name: impl AsRef<str>) -> Lock {
        self.lock_on(Kind::Fair, [name])
    }

    /// A mutex whose token comes from the counter of Redisson's `RFencedLock`.
    ///
    /// The counter is a key that never expires. Unless Java shares the lock, use
    /// [`Client::mutex`], whose token needs no key.
    pub fn fenced_mutex(&self, name: impl AsRef<str>) -> Lock {
        self.lock_on(Kind::Fenced, [name])
    }

    /// A lock for many readers or one writer, shared with Redisson's `RReadWriteLock`.
    pub fn rwlock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock(self.lock_on(Kind::Write, [name]))
    }

    /// The mutexes of all these names at once, or none of them. Losing one is losing all.
    pub fn multi(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Lock {
        self.lock_on(Kind::Multi, names)
    }

    fn lock_on(&self, kind: Kind, names: impl IntoIterator<Item: AsRef<str>>) -> Lock {
        let key = |name: &str| match &*self.shared().naming.prefix {
            "" => Arc::from(name),
            prefix => Arc::from([prefix, name].concat()),
        };
        let keys: Keys = names.into_iter().map(|name| key(name.as_ref())).collect();

        Lock::new(self.clone(), kind, keys)
    }

    /// Listens to what holders send with [`Lock::publish_heartbeats`]. It ends once the
    /// subscription stands.
    ///
    /// # Cancellation
    ///
    /// Dropping the future, or the result, ends the subscription.
    pub async fn heartbeats(&self, channel: &str) -> Result<Heartbeats> {
        let shared = self.shared();
        let (subscription, events) = shared.servers[0].subscriber.listen(channel);
        let events =
            events.ok_or_else(|| Error::Invalid(format!("{channel:?} is a lock's own channel")))?;
        if tokio::time::timeout(shared.settings.timeout, subscription.live())
            .await
            .is_ok()
        {
            Ok(Heartbeats {
                subscription,
                events,
            })
        } else if shared
            .degradations
            .current()
            .contains(&Feature::Notifications)
        {
            Err(Error::Refused(format!(
                "Redis denies a subscription to {channel:?}"
            )))
        } else {
            Err(Error::Unreachable(format!(
                "cannot subscribe to {channel:?} at {}",
                shared.servers[0].endpoint()
            )))
        }
    }

    /// The state of this client's locks. It asks nothing of Redis, and looks at each lock once.
    pub fn health(&self) -> Health {
        let shared = self.shared();
        let mut health = Health {
            degraded: shared.degradations.current(),
            closed: shared.registry.is_closed(),
            ..Health::default()
        };
        for hold in shared
            .registry
            .all()
            .iter()
            .filter(|hold| hold.is_guarded())
        {
            match hold.risk().map(|risk| risk.cause) {
                Some(Error::Lost { .. }) => health.lost += 1,
                risk => {
                    health.held += 1;
                    health.at_risk += usize::from(risk.is_some());
                }
            }
        }
        health
    }

    /// Releases every lock, writes the last report, and ends the watchdog and all connections.
    ///
    /// Guards that are still alive report [`Loss::Shutdown`](crate::Loss::Shutdown), and waiters
    /// fail with [`Error::Closed`]. If Redis is unreachable it gives up after 2 s, and the locks
    /// expire.
    ///
    /// # Cancellation
    ///
    /// Once the future has been polled, the shutdown goes on without it.
    pub async fn shutdown(&self) {
        self.0.watchdog.stop().await;
    }
}

/// A client whose locks stand on a majority of independent servers.
#[derive(Clone, Debug)]
pub struct Redlock(pub(super) Client);

impl Redlock {
    /// Starts on a client of 3 to 15 servers that do not replicate each other.
    pub fn builder(servers: impl IntoIterator<Item: IntoEndpoint>) -> Builder<Self> {
        Builder::new(servers)
    }

    /// A lock with one holder at a time, as long as a majority of the servers keep their data.
    pub fn mutex(&self, name: impl AsRef<str>) -> Lock {
        self.0.lock_on(Kind::Redlock, [name])
    }

    /// As [`Client::id`].
    pub fn id(&self) -> &str {
        self.0.id()
    }

    /// As [`Client::health`].
    pub fn health(&self) -> Health {
        self.0.health()
    }

    /// As [`Client::shutdown`].
    pub async fn shutdown(&self) {
        self.0.shutdown().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let servers: Vec<_> = self
            .shared()
            .servers
            .iter()
            .map(|server| server.store())
            .collect();
        f.debug_struct("Client")
            .field("id", &self.id())
            .field("servers", &servers)
            .finish()
    }
}
