//! Waiters of one side behind a holder of the other.

use std::time::{Duration, Instant};

use lockdog::Guard;
use testkit::{PATIENCE, wait_until};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::rig::{CONFLICTS, Rig, Setting};

/// Far below both the lease and lockdog's backup poll, so only a message can have been the cause.
const PROMPTLY: Duration = Duration::from_millis(100);

pub async fn each_release_wakes_the_other_sides_waiter(setting: Setting) {
    let rig = Rig::start(setting, Duration::from_secs(30)).await;
    for (held, rival) in CONFLICTS {
        let (mut rust_woke, mut java_woke) = (Vec::new(), Vec::new());
        for turn in 0..5 {
            let stem = ["lock:plain", "lock:{tagged}"][turn % 2];

            let name = format!("{stem}:java:{held}:{rival}:{turn}");
            rig.java.ask(&format!("lock {held} {name}"));
            let waiter = wait_in_rust(&rig, rival, &name);
            let released = once_asleep(&rig, &name).await;
            rig.java.ask(&format!("unlock {held} {name}"));
            let guard = granted(waiter).await;
            rust_woke.push(released.elapsed());
            guard.unlock().await.unwrap();

            let name = format!("{stem}:rust:{held}:{rival}:{turn}");
            let guard = rig.lock(held, &name).lock().await.unwrap();
            rig.java.begin("main", &format!("lock {rival} {name}"));
            let released = once_asleep(&rig, &name).await;
            guard.unlock().await.unwrap();
            rig.java.answer("main");
            java_woke.push(released.elapsed());
            rig.java.ask(&format!("unlock {rival} {name}"));
        }
        for (who, mut delays) in [("Rust", rust_woke), ("Java", java_woke)] {
            // A busy machine may slow some turns down, but never to the TTL.
            delays.sort();
            let summary = format!("{who}'s {rival} behind a {held} woke after {delays:?}");
            println!("{summary}");
            assert!(delays[2] < PROMPTLY && delays[4].as_secs() < 5, "{summary}");
        }
    }
}

/// Waits until the waiter has subscribed and made the attempt that follows, and returns the time.
async fn once_asleep(rig: &Rig, name: &str) -> Instant {
    wait_until("the waiter subscribes", || rig.redis.has_listener(name));
    sleep(Duration::from_millis(60)).await;
    Instant::now()
}

pub async fn fair_waiters_are_served_in_order_of_arrival(setting: Setting) {
    const LEASE: Duration = Duration::from_secs(6);
    const NAME: &str = "lock:queue";
    let rig = Rig::start(setting, LEASE).await;
    let queue = format!("redisson_lock_queue:{{{NAME}}}");
    let wait_for_queue = |length: usize| {
        wait_until(&format!("the queue has {length} waiters"), || {
            rig.redis.call::<usize>(NAME, ("LLEN", &queue)) == length
        });
    };
    let first = rig.lock("fair", NAME).lock().await.unwrap();

    // A waiter of each side leaves from the middle, which shifts the deadlines of those behind.
    let arrivals = [
        "java1",
        "rust",
        "quits",
        "rust",
        "cancelled",
        "java2",
        "java3",
        "rust",
    ];
    let mut waiters = Vec::new();
    let mut cancelled = None;
    for (place, who) in arrivals.into_iter().enumerate() {
        match who {
            "rust" => waiters.push((who, Some(wait_in_rust(&rig, "fair", NAME)))),
            "cancelled" => cancelled = Some(wait_in_rust(&rig, "fair", NAME)),
            "quits" => rig.java.begin(who, &format!("try-for fair {NAME} 8000")),
            _ => {
                rig.java.begin(who, &format!("lock fair {NAME}"));
                waiters.push((who, None));
            }
        }
        wait_for_queue(place + 1);
    }
    cancelled.unwrap().abort();
    // By now everyone has also waited for longer than a lease.
    assert_eq!(rig.java.answer("quits"), "false");
    wait_for_queue(waiters.len());

    // Nobody releases until told to, so a waiter served out of turn would block the rightful one.
    first.unlock().await.unwrap();
    for (who, waiter) in waiters {
        if let Some(waiter) = waiter {
            granted(waiter).await.unlock().await.unwrap();
        } else {
            rig.java.answer(who);
            rig.java.begin(who, &format!("unlock fair {NAME}"));
            rig.java.answer(who);
        }
    }
    wait_for_queue(0);
}

fn wait_in_rust(rig: &Rig, kind: &str, name: &str) -> JoinHandle<Guard> {
    let lock = rig.lock(kind, name);
    tokio::spawn(async move { lock.lock().await.unwrap() })
}

async fn granted(waiter: JoinHandle<Guard>) -> Guard {
    let waited = timeout(PATIENCE, waiter).await;
    waited.expect("the Rust waiter gets the lock").unwrap()
}
