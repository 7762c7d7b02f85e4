use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use super::{
    degraded::Degradations,
    kind::Naming,
    log_budget::LogBudget,
    meter::Meters,
    transport::Link,
    waiting::Subscriber,
    watchdog::{HeartbeatSender, Registry},
};
use crate::store::{Endpoint, Store};

/// What a client's locks, holds and watchdog all use.
pub(super) struct Shared {
    pub settings: Settings,
    pub naming: Arc<Naming>,
    /// One, except for a Redlock.
    pub servers: Vec<Server>,
    pub registry: Registry,
    pub meters: Option<Meters>,
    pub degradations: Arc<Degradations>,
    pub log: LogBudget,
    pub heartbeats: HeartbeatSender,
    pub last_owner: AtomicU64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub lease: Duration,
    pub timeout: Duration,
    pub retry_for: Duration,
    pub replica_acks: usize,
    pub replica_timeout: Duration,
}

/// The connections to one Redis deployment from one runtime.
pub(super) struct Server {
    pub link: Arc<Link>,
    pub subscriber: Subscriber,
}

impl Shared {
    /// Never 0.
    pub fn next_owner(&self) -> u64 {
        self.last_owner.fetch_add(1, Relaxed) + 1
    }
}

impl Server {
    pub fn new(
        endpoint: Endpoint,
        settings: Settings,
        naming: &Arc<Naming>,
        degradations: &Arc<Degradations>,
    ) -> Self {
        let store = Store::new(endpoint, settings.timeout);
        Self {
            subscriber: Subscriber::new(store.clone(), degradations.clone()),
            link: Link::new(store, settings, naming.clone(), degradations.clone()),
        }
    }

    pub fn store(&self) -> &Store {
        &self.link.store
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.store().endpoint()
    }

    pub fn close(&self) {
        self.subscriber.close();
        self.link.close();
    }
}
