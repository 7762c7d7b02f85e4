//! Faults of waking up.

use futures_util::future::join_all;
use testkit::{Server, eventually};

use crate::fixture::*;

fn channels(server: &Server) -> usize {
    server
        .call::<Vec<String>>(("PUBSUB", "CHANNELS", "redisson*"))
        .len()
}

#[test]
fn a_waiter_gets_the_lock_without_a_message_and_does_not_spin() {
    for_kinds(EVERY_KIND, async |kind| {
        let stage = Stage::new(kind);
        let (waiting, rival) = (stage.victim().await, stage.rival().await);
        let blocker = rival.lock(NAME).lease(ms(600_000));
        for silently in [false, true] {
            let guard = soon(blocker.lock()).await.unwrap();
            let (started, calls) = (std::time::Instant::now(), stage.proxy.count("EVALSHA"));
            let waiter = wait_for_lock(&waiting.lock(NAME));
            waiting.until_waiting(1).await;
            eventually("it listens", async || {
                stage.servers.iter().any(|server| channels(server) > 0)
            })
            .await;
            if silently {
                stage.run(("DEL", NAME, format!("{NAME}:too")));
            } else {
                stage.proxy.reset_subscribers();
                guard.unlock().await.unwrap();
            }
            waiter.await.unwrap().unlock().await.unwrap();
            let allowed =
                (15.0 + 20.0 * started.elapsed().as_secs_f64()) as u64 * stage.servers.len() as u64;
            assert!(stage.proxy.count("EVALSHA") - calls <= allowed);
        }
    });
}

#[tokio::test]
async fn waiters_of_one_process_ask_through_the_first_and_are_served_in_order() {
    let stage = Stage::new(Kind::Mutex);
    let party = stage.victim().await;
    let mut guard = stage.rival().await.lock(NAME).lock().await.unwrap();
    let mut waiters = Vec::new();
    for place in 1..=50 {
        waiters.push(wait_for_lock(&party.lock(NAME)));
        party.until_waiting(place).await;
    }
    assert!(stage.proxy.count("EVALSHA") < 40);
    assert_eq!(
        stage.servers[0]
            .call::<(String, u32)>(("PUBSUB", "NUMSUB", "redisson_lock__channel:{lock:test:1}"))
            .1,
        1
    );
    waiters.remove(0).abort();
    for waiter in waiters {
        drop(guard);
        guard = waiter.await.unwrap();
    }
}

#[test]
fn cancelled_waits_on_many_names_leave_no_channel_key_or_task() {
    for_kinds(&[Kind::Mutex, Kind::Fair, Kind::Write], async |kind| {
        let stage = Stage::new(kind);
        let party = Party::connect(kind, &[stage.servers[0].url()], ms(60_000)).await;
        let locks: Vec<_> = (0..1000)
            .map(|n| party.lock(&format!("lock:{n}")))
            .collect();
        let guards = join_all(locks.iter().map(|lock| lock.lock())).await;
        let waiters: Vec<_> = locks.iter().map(wait_for_lock).collect();
        eventually("all listen", async || {
            channels(&stage.servers[0]) == locks.len()
        })
        .await;

        waiters.iter().for_each(|waiter| waiter.abort());
        eventually("none listens", async || channels(&stage.servers[0]) == 0).await;
        party.until_waiting(0).await;
        drop(guards);
        stage.until_clean().await;
        let tasks = tokio::runtime::Handle::current().metrics();
        eventually("only the sockets' tasks are left", async || {
            tasks.num_alive_tasks() <= 3
        })
        .await;
    });
}
