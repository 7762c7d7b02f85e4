//! The Rust contenders behind one interface.

use std::sync::Arc;
use std::time::Duration;

use lockdog::store::{Endpoint, Tls};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo};

const LEASE: Duration = Duration::from_secs(30);

pub trait Library: Send + Sync + 'static {
    type Lock: Send + Sync;
    type Guard: Send + 'static;

    fn named(&self, kind: &str, name: String) -> Self::Lock;
    fn lock(&self, lock: &Self::Lock) -> impl Future<Output = Self::Guard> + Send;
    fn unlock(&self, guard: Self::Guard) -> impl Future<Output = ()> + Send;
}

/// lockdog with its default settings.
pub enum Lockdog {
    Client(lockdog::Client),
    Redlock(lockdog::Redlock),
}

impl Lockdog {
    pub async fn connect(topology: &str, urls: &[&str], metrics: bool) -> Self {
        if topology == "redlock" {
            let builder = lockdog::Redlock::builder(urls.iter().copied());
            return Self::Redlock(builder.connect().await.expect("the servers are up"));
        }
        let mut endpoint = Endpoint::parse(urls[0]).expect("a Redis URL");
        if topology == "tls" {
            endpoint = endpoint.with_tls(Tls {
                ca_file: Some(urls[1].into()),
                ..Tls::default()
            });
        }
        let mut builder = lockdog::Client::builder(endpoint);
        if !metrics {
            builder = builder.without_metrics();
        }
        Self::Client(builder.connect().await.expect("the server is up"))
    }
}

impl Library for Lockdog {
    type Lock = lockdog::Lock;
    type Guard = lockdog::Guard;

    fn named(&self, kind: &str, name: String) -> Self::Lock {
        match (self, kind) {
            (Self::Redlock(servers), _) => servers.mutex(name),
            (Self::Client(client), "fair") => client.fair_mutex(name),
            (Self::Client(client), "fenced") => client.fenced_mutex(name),
            (Self::Client(client), "read") => client.rwlock(name).read(),
            (Self::Client(client), "write") => client.rwlock(name).write(),
            (Self::Client(client), "multi") => client.multi((0..3).map(|n| format!("{name}:{n}"))),
            (Self::Client(client), _) => client.mutex(name),
        }
    }

    async fn lock(&self, lock: &Self::Lock) -> Self::Guard {
        lock.lock().await.expect("the lock is granted")
    }

    async fn unlock(&self, guard: Self::Guard) {
        guard.unlock().await.expect("the lock is released");
    }
}

pub struct Rslock(rslock::LockManager);

impl Rslock {
    pub fn new(urls: &[&str]) -> Self {
        let mut manager = rslock::LockManager::from_clients(urls.iter().map(open).collect());
        manager.set_retry(u32::MAX, Duration::from_millis(20));
        Self(manager)
    }
}

impl Library for Rslock {
    type Lock = String;
    type Guard = rslock::Lock;

    fn named(&self, _kind: &str, name: String) -> String {
        name
    }

    async fn lock(&self, name: &String) -> Self::Guard {
        let lock = self.0.lock(name.as_bytes(), LEASE).await;
        lock.expect("the lock is granted")
    }

    async fn unlock(&self, guard: Self::Guard) {
        self.0.unlock(&guard).await;
    }
}

/// The least that a Redis lock can do: `SET NX`, and a script that compares before it deletes.
pub struct Bare {
    connection: MultiplexedConnection,
    release: String,
}

impl Bare {
    pub async fn connect(url: &str) -> Self {
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let client = open(&url);
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        let mut connection = connection.await.expect("the server is up");
        let mut load = redis::cmd("SCRIPT");
        load.arg("LOAD")
            .arg("return redis.call('get', KEYS[1]) == ARGV[1] and redis.call('del', KEYS[1])");
        let release = load.query_async(&mut connection).await;
        Self {
            connection,
            release: release.expect("the script loads"),
        }
    }

    async fn succeed(&self, command: &redis::Cmd) {
        let done: redis::RedisResult<bool> =
            command.query_async(&mut self.connection.clone()).await;
        assert!(done.expect("the server answers"), "the lock is contended");
    }
}

impl Library for Bare {
    type Lock = Arc<str>;
    type Guard = (Arc<str>, u64);

    fn named(&self, _kind: &str, name: String) -> Self::Lock {
        name.into()
    }

    async fn lock(&self, name: &Self::Lock) -> Self::Guard {
        let secret = fastrand::u64(..);
        let arguments = (&**name, secret, "NX", "PX", LEASE.as_millis() as u64);
        self.succeed(redis::cmd("SET").arg(arguments)).await;
        (Arc::clone(name), secret)
    }

    async fn unlock(&self, (name, secret): Self::Guard) {
        let arguments = (&self.release, 1, &*name, secret);
        self.succeed(redis::cmd("EVALSHA").arg(arguments)).await;
    }
}

/// A client with Nagle's algorithm off, which the redis crate leaves on.
fn open(url: &&str) -> redis::Client {
    let info = url.into_connection_info().expect("a Redis URL");
    let info = info.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    redis::Client::open(info).expect("a Redis URL")
}
