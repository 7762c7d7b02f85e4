use std::assert_matches;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
};

use futures_util::future::join_all;
use lockdog::{Client, Error, Loss, Owner};
use testkit::{Proxy, Server, eventually};

use crate::fixture::*;

#[tokio::test]
async fn a_mutex_is_a_redisson_hash_and_its_release_is_announced() {
    let server = Server::start();
    let client = Client::builder(server.url())
        .prefix("shop:")
        .connect()
        .await
        .unwrap();
    let mut connection = server.connect().unwrap();
    let mut messages = connection.as_pubsub();
    messages
        .subscribe("redisson_lock__channel:{shop:order:1}")
        .unwrap();

    let guard = client.mutex("order:1").lock().await.unwrap();
    assert_eq!(guard.key(), "shop:order:1");
    assert_eq!(guard.holder(), format!("{}:1", client.id()));
    assert_eq!(
        server.call::<Vec<String>>(("HGETALL", "shop:order:1")),
        [guard.holder(), "1".into()]
    );
    assert!((20_000..=30_000).contains(&server.call::<i64>(("PTTL", "shop:order:1"))));

    guard.unlock().await.unwrap();
    assert_eq!(messages.get_message().unwrap().get_payload_bytes(), b"0");
    assert!(!server.call::<bool>(("EXISTS", "shop:order:1")));
}

#[test]
fn every_kind_excludes_renews_wakes_and_cleans_up() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let (holder, rival) = (stage.victim().await, stage.rival().await);
        let guard = holder.lock(NAME).try_lock().await.unwrap();
        assert_busy(rival.lock(NAME).try_lock().await);
        assert_busy(rival.lock(NAME).lock_timeout(ms(400)).await);
        let status = rival.lock(NAME).inspect().await.unwrap();
        assert_eq!(status.holders[0].id, guard.holder());
        assert!(status.is_locked() && status.remaining().unwrap() <= LEASE);

        let waiter = wait_for_lock(&rival.lock(NAME));
        holder.renewed(4).await;
        assert!(guard.check().is_ok() && guard.risk().is_none() && !waiter.is_finished());
        let token = guard.fencing_token();
        guard.unlock().await.unwrap();
        let next = waiter.await.unwrap();
        assert!(next.fencing_token() > token);
        drop(next);
        stage.until_clean().await;
        assert!(!rival.lock(NAME).inspect().await.unwrap().is_locked());
    });
}

#[test]
fn a_crowd_loses_no_update_and_its_tokens_rise() {
    let exclusive: Vec<_> = EVERY_KIND
        .iter()
        .copied()
        .filter(|&kind| kind != Kind::Read)
        .collect();
    for_kinds(&exclusive, async |kind| {
        let stage = Stage::new(kind);
        let (inside, last_token) = (
            Arc::new(AtomicBool::new(false)),
            Arc::new(AtomicU64::new(0)),
        );
        let mut workers = Vec::new();
        for party in [
            stage.rival().await,
            stage.rival().await,
            stage.rival().await,
        ] {
            for _ in 0..4 {
                let (lock, inside, last_token) = (
                    party.lock(NAME).lease(ms(20_000)),
                    inside.clone(),
                    last_token.clone(),
                );
                workers.push(tokio::spawn(async move {
                    for round in 0..10 {
                        let guard = lock.lock().await.unwrap();
                        assert!(!inside.swap(true, SeqCst));
                        assert!(
                            last_token.swap(guard.fencing_token(), SeqCst) < guard.fencing_token()
                        );
                        tokio::task::yield_now().await;
                        inside.store(false, SeqCst);
                        if round % 2 == 0 {
                            guard.unlock().await.unwrap();
                        }
                    }
                }));
            }
        }
        soon(join_all(workers))
            .await
            .into_iter()
            .for_each(Result::unwrap);
        stage.until_clean().await;
    });
}

#[test]
fn a_dropped_guard_is_out_of_the_way_of_the_next_try() {
    for_kinds(ONE_SERVER_KINDS, async |kind| {
        let stage = Stage::new(kind);
        let lock = stage.rival().await.lock(NAME).lease(ms(20_000));
        for _ in 0..100 {
            drop(lock.try_lock().await.unwrap());
        }
    });
}

#[tokio::test]
async fn concurrent_requests_share_calls_and_one_bad_key_fails_alone() {
    let server = Server::start();
    server.run(("SET", "lock:7", "text"));
    server.run(("HSET", "lock:8", "name", "Ann"));
    let proxy = Proxy::start(&server);
    let client = Client::builder(proxy.url()).connect().await.unwrap();
    let locks: Vec<_> = (0..300)
        .chain([0])
        .map(|n| client.mutex(format!("lock:{n}")))
        .collect();

    let outcomes = join_all(locks.iter().map(|lock| lock.try_lock())).await;
    assert!(proxy.count("EVALSHA") < 30);
    assert_eq!(outcomes.iter().flatten().count(), 298);
    assert_matches!(&outcomes[7], Err(Error::WrongType { key, .. }) if key == "lock:7");
    assert_matches!(&outcomes[8], Err(Error::WrongType { .. }));
    assert!(outcomes[0].is_ok() != outcomes[300].is_ok());
    for lock in &locks[7..=8] {
        assert_matches!(lock.force_unlock().await, Err(Error::WrongType { .. }));
    }
    assert_eq!(server.call::<String>(("GET", "lock:7")), "text");
    assert_eq!(
        server.call::<Vec<String>>(("HGETALL", "lock:8")),
        ["name", "Ann"]
    );
}

#[tokio::test]
async fn reentry_keeps_the_token_and_the_last_guard_releases() {
    let server = Server::start();
    let client = connect(server.url()).await;
    let outer = client.mutex(NAME).lock().await.unwrap();
    let inner = outer.reenter();
    let by_name = client
        .mutex(NAME)
        .owned_by(&outer.owner())
        .try_lock()
        .await
        .unwrap();
    assert_eq!(
        [inner.fencing_token(), by_name.fencing_token()],
        [outer.fencing_token(); 2]
    );
    assert_busy(client.mutex(NAME).owned_by(&Owner::new()).try_lock().await);

    outer.unlock().await.unwrap();
    drop(inner);
    assert_busy(client.mutex(NAME).try_lock().await);
    by_name.unlock().await.unwrap();
    assert!(!server.call::<bool>(("EXISTS", NAME)));

    let lock = client.mutex(NAME).owned_by(&Owner::new());
    let (first, second) = soon(async { tokio::join!(lock.lock(), lock.lock()) }).await;
    assert_eq!(first.unwrap().holder(), second.unwrap().holder());
}

#[test]
fn a_fixed_lease_is_not_renewed_and_its_end_is_a_loss() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let holder = stage.victim().await;
        let guard = holder.lock(NAME).fixed_lease(LEASE).lock().await.unwrap();
        let next = soon(stage.rival().await.lock(NAME).lock()).await.unwrap();
        assert_matches!(
            guard.unlock().await,
            Err(Error::Lost {
                reason: Loss::LeaseEnded,
                ..
            })
        );
        assert_eq!(holder.count("lockdog_renewals_total"), 0.0);
        assert_eq!(holder.count("lockdog_near_lease_holds_total"), 1.0);
        next.unlock().await.unwrap();
    });
}

#[test]
fn a_forced_unlock_tells_the_holder_and_wakes_the_waiter() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let (holder, rival) = (stage.victim_with(ms(600_000)).await, stage.rival().await);
        let listening = |server: &Server| {
            server
                .call::<Vec<String>>(("PUBSUB", "CHANNELS", "lockdog:revoked:*"))
                .len()
                == 2
        };
        eventually("both clients listen", async || {
            stage.servers.iter().all(listening)
        })
        .await;
        // A client checks its holds once it has subscribed, and that check could find the hold gone
        // before the message says why. It is over by the time this first hold is lost.
        let first = holder.lock(NAME).lock().await.unwrap();
        assert!(rival.lock(NAME).force_unlock().await.unwrap());
        soon(first.lost()).await;
        assert!(first.unlock().await.is_err());

        let guard = holder.lock(NAME).lock().await.unwrap();
        let waiter = wait_for_lock(&rival.lock(NAME));
        rival.until_waiting(1).await;

        assert!(rival.lock(NAME).force_unlock().await.unwrap());
        assert_eq!(soon(guard.lost()).await, Loss::Revoked);
        let next = waiter.await.unwrap();
        assert!(guard.unlock().await.is_err());
        next.unlock().await.unwrap();
        stage.until_clean().await;
        assert!(!rival.lock(NAME).force_unlock().await.unwrap());
    });
}

#[tokio::test]
async fn work_under_a_lock_is_cancelled_when_the_lock_is_lost() {
    let server = Server::start();
    let lock = connect(server.url()).await.mutex(NAME);
    assert!(lock.run(async |token| token).await.unwrap() > 0);
    let outcome = soon(lock.run(async |_| {
        server.run(("DEL", NAME));
        std::future::pending::<()>().await;
    }));
    assert_matches!(
        outcome.await,
        Err(Error::Lost {
            reason: Loss::Gone,
            ..
        })
    );
}

#[test]
fn a_minimum_hold_outlasts_its_guard_and_then_expires() {
    for_kinds(
        &[
            Kind::Mutex,
            Kind::Fair,
            Kind::Write,
            Kind::Multi,
            Kind::Redlock,
        ],
        async |kind| {
            let stage = Stage::new(kind);
            let lock = stage.rival().await.lock(NAME);
            let started = std::time::Instant::now();
            lock.clone()
                .min_hold(LEASE * 2)
                .lock()
                .await
                .unwrap()
                .unlock()
                .await
                .unwrap();
            assert!(lock.inspect().await.unwrap().is_locked());
            soon(lock.lock()).await.unwrap().unlock().await.unwrap();
            assert!(started.elapsed() >= LEASE * 2 - ms(5));
        },
    );
}

#[tokio::test]
async fn bad_settings_and_names_are_refused_with_their_cause() {
    let server = Server::start();
    let client = connect(server.url()).await;
    let builder = || Client::builder(server.url());
    for (error, cause) in [
        (
            Client::builder("redis://:hunter2@host:port")
                .connect()
                .await
                .unwrap_err(),
            "port",
        ),
        (
            builder().lease(ms(50)).connect().await.unwrap_err(),
            "too short to renew",
        ),
        (
            builder().timeout(ms(0)).connect().await.unwrap_err(),
            "timeout",
        ),
        (
            builder().service("").connect().await.unwrap_err(),
            "service",
        ),
        (client.mutex("").lock().await.unwrap_err(), "empty"),
        (
            client.mutex("x".repeat(5000)).lock().await.unwrap_err(),
            "4096 bytes",
        ),
        (
            client.multi([""; 0]).lock().await.unwrap_err(),
            "1 to 1000 names",
        ),
        (
            client.mutex(NAME).lease(ms(299)).lock().await.unwrap_err(),
            "too short to renew",
        ),
        (
            client
                .mutex(NAME)
                .lease(std::time::Duration::MAX)
                .lock()
                .await
                .unwrap_err(),
            "30 days",
        ),
        (
            client
                .mutex(NAME)
                .fixed_lease(ms(0))
                .lock()
                .await
                .unwrap_err(),
            "too short",
        ),
        (
            client
                .rwlock(NAME)
                .read()
                .fixed_lease(ms(31_000))
                .lock()
                .await
                .unwrap_err(),
            "30s",
        ),
        (
            client.mutex(NAME).revoke("mode").await.unwrap_err(),
            "not a holder",
        ),
    ] {
        let message = error.to_string();
        assert!(
            matches!(error, Error::Invalid(_))
                && message.contains(cause)
                && !message.contains("hunter2"),
            "{message}"
        );
    }
    for name in ["a \"b\"\n<c>", "锁:订单", "%d\\ 'x'\0", "a{b", "}{"] {
        for lock in [
            client.mutex(name),
            client.fair_mutex(name),
            client.rwlock(name).read(),
        ] {
            let guard = lock.lock_timeout(std::time::Duration::MAX).await.unwrap();
            assert!(server.call::<bool>(("EXISTS", name)));
            guard.unlock().await.unwrap();
        }
    }
}
