//! What the tests of the library share.

use std::{fmt::Debug, time::Duration};

use lockdog::{Builder, Client, Guard, Lock, Metrics, Redlock};
use prometheus::core::Collector;
use testkit::{PATIENCE, Proxy, Server, eventually};
use tokio::task::JoinHandle;

/// Short enough to outlive several times in a test, and long enough for a busy machine.
pub const LEASE: Duration = Duration::from_secs(3);
pub const NAME: &str = "lock:test:1";

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn connect(url: impl AsRef<str>) -> Client {
    Client::builder(url).lease(LEASE).connect().await.unwrap()
}

/// The future's output. Only a failing test waits the limit out.
pub async fn soon<F: Future>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future)
        .await
        .expect("it never happened")
}

/// Waits for the lock on a task of its own.
pub fn wait_for_lock(lock: &Lock) -> JoinHandle<Guard> {
    let lock = lock.clone();
    tokio::spawn(async move { soon(lock.lock()).await.unwrap() })
}

#[track_caller]
pub fn assert_busy<T: Debug>(outcome: lockdog::Result<T>) {
    assert!(
        matches!(outcome, Err(lockdog::Error::Busy { .. })),
        "{outcome:?}"
    );
}

/// The sum of a metric's series that have these labels.
pub fn value(metrics: &Metrics, name: &str, labels: &[(&str, &str)]) -> f64 {
    let text = prometheus::TextEncoder
        .encode_to_string(&metrics.collect())
        .unwrap();
    testkit::metric_sum(&text, name, labels)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Mutex,
    Fair,
    Fenced,
    Read,
    Write,
    Multi,
    Redlock,
}

/// The servers that a lock kind needs, behind one fault proxy.
pub struct Stage {
    pub kind: Kind,
    pub servers: Vec<Server>,
    pub proxy: Proxy,
}

/// A client of either type, with its metrics.
#[derive(Clone)]
pub struct Party {
    kind: Kind,
    client: Result<Client, Redlock>,
    pub metrics: Metrics,
}

impl Stage {
    pub fn new(kind: Kind) -> Self {
        Self::with(kind, &[])
    }

    pub fn with(kind: Kind, arguments: &[&str]) -> Self {
        let count = if kind == Kind::Redlock { 3 } else { 1 };
        let servers: Vec<_> = (0..count).map(|_| Server::start_with(arguments)).collect();
        Self {
            kind,
            proxy: Proxy::start_all(&servers),
            servers,
        }
    }

    /// A client that goes through the proxy.
    pub async fn victim(&self) -> Party {
        self.victim_with(LEASE).await
    }

    pub async fn victim_with(&self, lease: Duration) -> Party {
        let urls: Vec<_> = self
            .servers
            .iter()
            .map(|server| self.proxy.reroute(&server.url()))
            .collect();
        Party::connect(self.kind, &urls, lease).await
    }

    /// A client that no fault reaches, and whose locks exclude the victim's.
    pub async fn rival(&self) -> Party {
        let kind = if self.kind == Kind::Read {
            Kind::Write
        } else {
            self.kind
        };
        Party::connect(
            kind,
            &self.servers.iter().map(Server::url).collect::<Vec<_>>(),
            LEASE,
        )
        .await
    }

    pub fn run(&self, command: impl testkit::redis::ToRedisArgs) {
        self.servers.iter().for_each(|server| server.run(&command));
    }

    /// Whether most servers have the key.
    pub fn has(&self, key: &str) -> bool {
        self.servers
            .iter()
            .filter(|server| server.call(("EXISTS", key)))
            .count()
            * 2
            > self.servers.len()
    }

    /// Waits until only client reports and fencing counters are left.
    pub async fn until_clean(&self) {
        eventually("no lock key is left", async || {
            self.servers
                .iter()
                .all(|server| lock_keys(server.keys("*")).is_empty())
        })
        .await;
    }
}

/// The keys that should go with their locks.
pub fn lock_keys(mut keys: Vec<String>) -> Vec<String> {
    keys.retain(|key| !key.contains("lockdog:client:") && !key.starts_with("redisson_lock_token:"));
    keys
}

impl Party {
    pub async fn connect(kind: Kind, urls: &[String], lease: Duration) -> Self {
        fn configure<C>(builder: Builder<C>, metrics: &Metrics, lease: Duration) -> Builder<C> {
            builder.lease(lease).metrics(metrics.clone())
        }
        let metrics = Metrics::new();
        let client = match kind {
            Kind::Redlock => Err(configure(Redlock::builder(urls), &metrics, lease)
                .connect()
                .await
                .unwrap()),
            _ => Ok(configure(Client::builder(&urls[0]), &metrics, lease)
                .connect()
                .await
                .unwrap()),
        };
        Self {
            kind,
            client,
            metrics,
        }
    }

    pub fn lock(&self, name: &str) -> Lock {
        match (&self.client, self.kind) {
            (Err(redlock), _) => redlock.mutex(name),
            (Ok(client), Kind::Fair) => client.fair_mutex(name),
            (Ok(client), Kind::Fenced) => client.fenced_mutex(name),
            (Ok(client), Kind::Read) => client.rwlock(name).read(),
            (Ok(client), Kind::Write) => client.rwlock(name).write(),
            (Ok(client), Kind::Multi) => client.multi([name, &format!("{name}:too")]),
            (Ok(client), _) => client.mutex(name),
        }
    }

    pub fn health(&self) -> lockdog::Health {
        self.client
            .as_ref()
            .map_or_else(Redlock::health, Client::health)
    }

    pub fn count(&self, name: &str) -> f64 {
        value(&self.metrics, name, &[])
    }

    /// Waits for so many more renewals that did not fail. Three make one lease.
    pub async fn renewed(&self, times: u32) {
        let successes =
            || self.count("lockdog_renewals_total") - self.count("lockdog_renewal_failures_total");
        let goal = successes() + f64::from(times);
        eventually("the watchdog renews", async || successes() >= goal).await;
    }

    pub async fn until_waiting(&self, waiters: u32) {
        eventually("callers wait", async || {
            self.count("lockdog_waiters") == f64::from(waiters)
        })
        .await;
    }
}

/// Runs `test` for each of `kinds`, side by side. Each has a runtime of its own, with one thread.
pub fn for_kinds(kinds: &[Kind], test: impl AsyncFn(Kind) + Sync) {
    std::thread::scope(|scope| {
        for kind in kinds {
            let thread = std::thread::Builder::new().name(format!("{kind:?}"));
            thread
                .spawn_scoped(scope, || runtime().block_on(test(*kind)))
                .unwrap();
        }
    });
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

pub const EVERY_KIND: &[Kind] = &[
    Kind::Mutex,
    Kind::Fair,
    Kind::Fenced,
    Kind::Read,
    Kind::Write,
    Kind::Multi,
    Kind::Redlock,
];
/// The kinds that need one deployment.
pub const ONE_SERVER_KINDS: &[Kind] = EVERY_KIND.split_last().unwrap().1;
