//! Java threads and Rust tasks updating one counter.

use std::time::Duration;

use lockdog::Lock;
use testkit::PATIENCE;
use testkit::redis::{self, aio::MultiplexedConnection};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::rig::{Rig, Setting};

const EACH_SIDE: usize = 3;
const TURNS: usize = 40;

pub async fn a_mixed_crowd_loses_no_update(setting: Setting) {
    let rig = Rig::start(setting, Duration::from_secs(30)).await;
    for kind in ["mutex", "fair", "fenced", "write"] {
        let (name, key) = (format!("lock:crowd:{kind}"), format!("counter:{kind}"));
        rig.redis.call::<()>(&key, ("SET", &key, 0));
        let counter = Counter::connect(&rig, &key).await;
        let mut tasks = JoinSet::new();
        // Everyone queues behind this hold, so the two sides start together.
        let gate = rig.lock(kind, &name).lock().await.unwrap();
        for member in 0..EACH_SIDE {
            let action = format!("increment {kind} {name} {key} {TURNS}");
            rig.java.begin(&format!("writer{member}"), &action);
            tasks.spawn(counter.clone().increment(rig.lock(kind, &name)));
        }
        if kind == "write" {
            let action = format!("observe read {name} {key} {TURNS}");
            rig.java.begin("reader", &action);
            tasks.spawn(counter.clone().observe(rig.lock("read", &name)));
        }
        testkit::wait_until("the crowd waits", || rig.redis.has_listener(&name));
        gate.unlock().await.unwrap();

        let finished = timeout(PATIENCE, tasks.join_all()).await;
        finished.unwrap_or_else(|_| panic!("the Rust tasks are stuck on {name}"));
        for member in 0..EACH_SIDE {
            rig.java.answer(&format!("writer{member}"));
        }
        if kind == "write" {
            assert_eq!(
                rig.java.answer("reader"),
                "0",
                "writes under Java's read lock"
            );
        }
        assert_eq!(counter.clone().get().await, 2 * EACH_SIDE * TURNS, "{kind}");
    }
}

#[derive(Clone)]
struct Counter(MultiplexedConnection, String);

impl Counter {
    async fn connect(rig: &Rig, key: &str) -> Self {
        let client = redis::Client::open(rig.redis.node_for(key).url()).unwrap();
        let config = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        Self(connection.await.unwrap(), key.into())
    }

    async fn get(&mut self) -> usize {
        let mut get = redis::cmd("GET");
        get.arg(&self.1).query_async(&mut self.0).await.unwrap()
    }

    /// Reads, pauses and writes, which only the lock makes safe.
    async fn increment(mut self, lock: Lock) {
        for _ in 0..TURNS {
            let guard = lock.lock().await.unwrap();
            let next = self.get().await + 1;
            sleep(Duration::from_millis(2)).await;
            let mut set = redis::cmd("SET");
            set.arg((&self.1, next))
                .exec_async(&mut self.0)
                .await
                .unwrap();
            guard.unlock().await.unwrap();
        }
    }

    async fn observe(mut self, lock: Lock) {
        for _ in 0..TURNS {
            let guard = lock.lock().await.unwrap();
            let before = self.get().await;
            sleep(Duration::from_millis(2)).await;
            assert_eq!(self.get().await, before, "a write under Rust's read lock");
            guard.unlock().await.unwrap();
            sleep(Duration::from_millis(5)).await;
        }
    }
}
