use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use futures_util::future::join_all;
use lockdog::{Client, Error};
use testkit::{Cluster, SentinelSet, eventually};

use crate::fixture::*;

/// Outlasts an election.
const LONG_LEASE: std::time::Duration = std::time::Duration::from_secs(15);

/// Workers of two clients that take one lock in turn, and fail if two are ever inside.
struct Load {
    holds: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    workers: Vec<tokio::task::JoinHandle<()>>,
}

impl Load {
    async fn start(kind: Kind, url: String, name: &str) -> Self {
        let (holds, stop, inside) = (
            Arc::new(AtomicU64::new(0)),
            Arc::new(AtomicBool::new(false)),
            Arc::new(AtomicBool::new(false)),
        );
        let mut workers = Vec::new();
        for _ in 0..2 {
            let lock = Party::connect(kind, std::slice::from_ref(&url), LEASE * 2)
                .await
                .lock(name);
            let (holds, stop, inside) = (holds.clone(), stop.clone(), inside.clone());
            workers.push(tokio::spawn(async move {
                while !stop.load(SeqCst) {
                    let guard = match lock.lock().await {
                        Err(Error::Unacknowledged { .. } | Error::Unreachable(_)) => continue,
                        outcome => outcome.unwrap(),
                    };
                    assert!(kind == Kind::Read || !inside.swap(true, SeqCst));
                    tokio::time::sleep(ms(5)).await;
                    inside.store(false, SeqCst);
                    holds.fetch_add(1, SeqCst);
                    drop(guard);
                }
            }));
        }
        let load = Self {
            holds,
            stop,
            workers,
        };
        load.progresses().await;
        load
    }

    async fn progresses(&self) {
        let goal = self.holds.load(SeqCst) + 10;
        eventually("the workers get the lock", async || {
            self.holds.load(SeqCst) >= goal
        })
        .await;
    }

    async fn finish(self) {
        self.progresses().await;
        self.stop.store(true, SeqCst);
        soon(join_all(self.workers))
            .await
            .into_iter()
            .for_each(Result::unwrap);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn locks_are_held_through_a_sentinel_failover() {
    let sentinels = SentinelSet::start();
    let mut held = Vec::new();
    for &kind in ONE_SERVER_KINDS {
        let party = Party::connect(kind, &[sentinels.url()], LONG_LEASE).await;
        held.push((
            party.lock(&format!("{kind:?}")).lock().await.unwrap(),
            party,
        ));
    }
    let waiter = Client::builder(sentinels.url())
        .retry_for(testkit::PATIENCE)
        .connect()
        .await
        .unwrap();
    let waiter = wait_for_lock(&waiter.mutex("Mutex"));

    let promoted = sentinels.kill_primary();
    join_all(held.iter().map(|(_, party)| party.renewed(1))).await;
    assert!(!waiter.is_finished());
    for (guard, _) in held {
        assert!(promoted.call::<bool>(("EXISTS", guard.key())));
        guard.unlock().await.unwrap();
    }
    waiter.await.unwrap().unlock().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_replaced_primary_that_still_answers_is_left_at_once() {
    let sentinels = SentinelSet::start();
    let load = Load::start(Kind::Mutex, sentinels.url(), NAME).await;
    let client = connect(sentinels.url()).await;
    client
        .mutex("before")
        .lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
    let promoted = sentinels.failover();
    let guard = testkit::eventually_some("a lock is granted", async || {
        client.mutex("after").try_lock().await.ok()
    })
    .await;
    assert!(promoted.call::<bool>(("HEXISTS", "after", guard.holder())));
    load.finish().await;
}

#[tokio::test]
async fn a_sentinel_url_with_a_mistake_says_which() {
    let sentinels = SentinelSet::start();
    for (url, cause) in [
        (
            sentinels.url().replace(SentinelSet::SERVICE, "other"),
            "no service named \"other\"",
        ),
        (sentinels.sentinels()[0].url(), "is a Sentinel"),
        (
            format!("redis+sentinel://{}/x", sentinels.primary().address()),
            "not a Sentinel",
        ),
    ] {
        let error = Client::builder(url).connect().await.unwrap_err();
        assert!(
            matches!(&error, Error::Invalid(message) if message.contains(cause)),
            "{error:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn every_kind_is_held_and_handed_on_through_slot_migration_and_failover() {
    let cluster = Cluster::start_with_replicas();
    let (mut held, mut loads) = (Vec::new(), Vec::new());
    for &kind in ONE_SERVER_KINDS {
        let party = Party::connect(kind, &[cluster.url()], LONG_LEASE).await;
        held.push((
            party
                .lock(&format!("{{slot}}:held:{kind:?}"))
                .lock()
                .await
                .unwrap(),
            party,
        ));
        loads.push(Load::start(kind, cluster.url(), &format!("{{slot}}:load:{kind:?}")).await);
    }
    let migration = cluster.begin_migration("slot");
    migration.move_key("{slot}:held:Mutex");
    loads[0].progresses().await;
    held[0].1.renewed(1).await;
    migration.finish();
    join_all(loads.iter().map(Load::progresses)).await;

    cluster.failover("slot");
    join_all(loads.iter().map(Load::progresses)).await;
    join_all(held.iter().map(|(_, party)| party.renewed(1))).await;
    cluster.kill_primary("slot");
    join_all(held.iter().map(|(_, party)| party.renewed(1))).await;
    for (guard, _) in held {
        guard.unlock().await.unwrap();
    }
    join_all(loads.into_iter().map(Load::finish)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_cluster_waiter_follows_its_channel_and_a_multi_lock_spans_nodes() {
    let cluster = Cluster::start();
    let client = Client::builder(cluster.url()).connect().await.unwrap();
    let names: Vec<_> = (0..30).map(|n| format!("lock:{n}")).collect();
    let all = client.multi(&names).lock().await.unwrap();
    assert!(
        cluster
            .primaries()
            .iter()
            .all(|node| !node.keys("lock:*").is_empty())
    );

    let waiter = wait_for_lock(&client.mutex("lock:0"));
    let listeners = || {
        let sharded = cluster.nodes()[0].version().0 >= 7;
        let nodes = if sharded {
            vec![cluster.node_for("lock:0")]
        } else {
            cluster.primaries()
        };
        let count = (
            "PUBSUB",
            if sharded { "SHARDNUMSUB" } else { "NUMSUB" },
            "redisson_lock__channel:{lock:0}",
        );
        nodes
            .iter()
            .map(|node| node.call::<(String, u32)>(count).1)
            .sum::<u32>()
    };
    eventually("it listens", async || listeners() == 1).await;
    cluster.migrate("lock:0");
    eventually("it listens on the new node", async || listeners() == 1).await;
    all.unlock().await.unwrap();
    waiter.await.unwrap().unlock().await.unwrap();
    eventually("it stops listening", async || listeners() == 0).await;
    assert_eq!(lock_keys(cluster.keys("*")), [""; 0]);
}
