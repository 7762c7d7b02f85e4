//! Faults that are peculiar to one kind of lock.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use futures_util::future::join_all;
use lockdog::Loss;
use testkit::eventually;

use crate::fixture::*;

#[tokio::test]
async fn dead_fair_waiters_lapse_together_and_a_live_one_keeps_its_place() {
    let stage = Stage::new(Kind::Fair);
    let server = &stage.servers[0];
    let queue =
        || server.call::<Vec<String>>(("LRANGE", "redisson_lock_queue:{lock:test:1}", 0, -1));
    let (doomed, rival) = (stage.victim().await, stage.rival().await);
    let guard = rival.lock(NAME).lock().await.unwrap();
    let _doomed: Vec<_> = (0..20)
        .map(|_| doomed.lock(NAME))
        .map(|lock| tokio::spawn(async move { lock.lock().await }))
        .collect();
    eventually("they are queued", async || queue().len() == 20).await;
    let first = wait_for_lock(&rival.lock(NAME).lease(LEASE * 2));
    eventually("it is queued", async || queue().len() == 21).await;
    let second = wait_for_lock(&rival.lock(NAME).lease(LEASE * 2));
    eventually("it is queued", async || queue().len() == 22).await;
    let live = queue().split_off(20);

    stage.proxy.blackhole();
    rival.renewed(5).await;
    assert_eq!(queue(), live);
    rival.renewed(9).await;
    assert_eq!(queue(), live);
    guard.unlock().await.unwrap();
    first.await.unwrap().unlock().await.unwrap();
    second.await.unwrap().unlock().await.unwrap();
    stage.until_clean().await;
}

#[tokio::test]
async fn each_read_share_expires_by_itself() {
    let stage = Stage::new(Kind::Read);
    let server = &stage.servers[0];
    let direct = Party::connect(Kind::Read, &[server.url()], LEASE).await;
    let long = direct
        .lock(NAME)
        .fixed_lease(ms(30_000))
        .lock()
        .await
        .unwrap();
    let short = direct.lock(NAME).lock().await.unwrap();
    let dead = stage.victim().await.lock(NAME).lock().await.unwrap();
    stage.proxy.blackhole();

    let share = format!("{{{NAME}}}:{}:rwlock_timeout:1", dead.holder());
    eventually("nobody renews the dead reader's share", async || {
        !stage.has(&share)
    })
    .await;
    assert!(
        server.call::<u64>(("PTTL", NAME)) > 10_000,
        "the short lease has cut the long one"
    );
    long.unlock().await.unwrap();
    assert!(server.call::<u128>(("PTTL", NAME)) <= LEASE.as_millis() + 1);
    short.unlock().await.unwrap();
    stage
        .rival()
        .await
        .lock(NAME)
        .try_lock()
        .await
        .unwrap()
        .unlock()
        .await
        .unwrap();
}

#[tokio::test]
async fn overlapping_readers_do_not_starve_a_writer() {
    let stage = Stage::new(Kind::Read);
    let (readers, stop) = (stage.victim().await, Arc::new(AtomicBool::new(false)));
    let read_on = |offset: u64| {
        let (lock, stop) = (readers.lock(NAME), stop.clone());
        tokio::spawn(async move {
            while !stop.load(SeqCst) {
                let _guard = lock.lock().await.unwrap();
                tokio::time::sleep(ms(40 + offset)).await;
            }
        })
    };
    let tasks: Vec<_> = (0..20).map(read_on).collect();
    let writer = stage.rival().await.lock(NAME);
    for _ in 0..3 {
        eventually("readers get in", async || {
            readers.count("lockdog_held_locks") > 5.0
        })
        .await;
        let guard = soon(writer.lock()).await.unwrap();
        assert_eq!(readers.count("lockdog_held_locks"), 0.0);
        guard.unlock().await.unwrap();
    }
    stop.store(true, SeqCst);
    soon(join_all(tasks))
        .await
        .into_iter()
        .for_each(Result::unwrap);
}

#[tokio::test]
async fn multi_locks_in_opposite_orders_do_not_deadlock_and_lose_all_with_one() {
    let cluster = testkit::Cluster::start();
    let (one, other) = (connect(cluster.url()).await, connect(cluster.url()).await);
    let locks = [
        one.multi(["a", "b", "c"]),
        other.multi(["c", "b", "a"]),
        other.multi(["b", "a"]),
    ];
    let repeat = async |lock: &lockdog::Lock| {
        for _ in 0..30 {
            lock.lock().await.unwrap().unlock().await.unwrap();
        }
    };
    soon(join_all(locks.iter().map(repeat))).await;

    let guard = soon(locks[0].lock()).await.unwrap();
    cluster.call::<()>("b", ("DEL", "b"));
    assert_eq!(soon(guard.lost()).await, Loss::Gone);
    eventually("the other names are let go", async || {
        lock_keys(cluster.keys("*")).is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_redlock_shows_its_shrinking_margin_and_is_lost_below_a_majority() {
    let stage = Stage::new(Kind::Redlock);
    let holder = stage.victim().await;
    let guard = holder.lock(NAME).lock().await.unwrap();
    let margin = async |expected| {
        eventually("the margin shows", async || {
            holder.count("lockdog_quorum_margin") == expected
        })
        .await
    };
    margin(1.0).await;
    stage.servers[0].restart();
    margin(0.0).await;
    holder.renewed(3).await;
    guard.check().unwrap();
    stage.servers[1].restart();
    assert_eq!(soon(guard.lost()).await, Loss::Gone);
}

#[tokio::test]
async fn a_redlock_does_not_wait_for_a_frozen_server_and_subtracts_the_time_taken() {
    let stage = Stage::new(Kind::Redlock);
    let holder = stage.victim().await;
    stage.servers[2].freeze();
    let guard = holder.lock(NAME).lock().await.unwrap();
    holder.renewed(4).await;
    guard.unlock().await.unwrap();
    stage.servers[2].thaw();

    stage.proxy.delay_replies(ms(500));
    let asked = Instant::now();
    let guard = holder
        .lock("slow")
        .fixed_lease(ms(20_000))
        .lock()
        .await
        .unwrap();
    assert!(
        guard.valid_for() < ms(19_500) - ms(200),
        "granted after {:?}",
        asked.elapsed()
    );
    assert!(
        holder
            .lock("too slow")
            .fixed_lease(ms(400))
            .try_lock()
            .await
            .is_err()
    );
}

#[test]
fn tokens_rise_across_an_empty_restart_and_need_no_keys() {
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
            let party = stage.victim().await;
            let before = party.lock(NAME).run(async |token| token).await.unwrap();
            stage.servers.iter().for_each(testkit::Server::restart);
            for n in 0..50 {
                assert!(
                    party
                        .lock(&format!("lock:{n}"))
                        .run(async |token| token)
                        .await
                        .unwrap()
                        > before
                );
            }
            stage.until_clean().await;
            assert!(stage.servers[0].keys("*").len() <= 1);
        },
    );
}

#[tokio::test]
async fn a_fenced_lock_counts_on_redissons_counter() {
    let stage = Stage::new(Kind::Fenced);
    stage.run(("SET", "redisson_lock_token:{lock:test:1}", 41));
    let guard = stage.victim().await.lock(NAME).lock().await.unwrap();
    assert_eq!(
        [guard.fencing_token(), guard.reenter().fencing_token()],
        [42; 2]
    );
    assert_eq!(
        stage.servers[0].call::<u64>(("GET", "redisson_lock_token:{lock:test:1}")),
        42
    );
}
