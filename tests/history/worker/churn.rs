//! The soak's worker: ever-new names, and clients that come and go. It answers each line of input
//! with its bytes of heap, its series and its acquisitions.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use lockdog::{Client, Lock};
use prometheus::Registry;
use tokio::time::{Interval, MissedTickBehavior, sleep, timeout};

use crate::{LEASE, heap};

static ACQUISITIONS: AtomicU64 = AtomicU64::new(0);

pub fn run(url: &str) -> ExitCode {
    let (runtime, registry) = (super::runtime(), Registry::new());
    let builder = Client::builder(url)
        .service("resident")
        .lease(LEASE)
        .registry(&registry);
    let resident = runtime
        .block_on(builder.connect())
        .expect("the server is up");
    for task in 0..24 {
        let client = resident.clone();
        let hold = if task < 8 { Duration::ZERO } else { LEASE };
        runtime.spawn(async move {
            let mut pace = pace(Duration::from_millis(50));
            loop {
                pace.tick().await;
                use_a_new_name(&client, hold).await;
            }
        });
    }
    runtime.spawn(visit_for_ever(url.to_owned()));

    for _ in std::io::stdin().lines() {
        let families = registry.gather();
        let series: usize = families
            .iter()
            .map(|family| family.get_metric().len())
            .sum();
        drop(families);
        println!("{} {series} {}", heap::in_use(), ACQUISITIONS.load(Relaxed));
    }
    ExitCode::SUCCESS
}

/// A steady rate. In a closed loop, the number of live keys would follow the machine's load.
fn pace(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
    interval
}

/// Clients without a registry, whose metrics reach the agent through their reports.
async fn visit_for_ever(url: String) {
    let mut pace = pace(Duration::from_millis(500));
    loop {
        pace.tick().await;
        let builder = Client::builder(&url).service(format!("job-{}", fastrand::u8(..4)));
        let visitor = builder
            .lease(LEASE)
            .connect()
            .await
            .expect("the server is up");
        for _ in 0..5 {
            use_a_new_name(&visitor, Duration::from_millis(50)).await;
        }
        if fastrand::bool() {
            visitor.shutdown().await;
        }
    }
}

/// Holds a lock of any kind while a second caller waits for it, or gives up. Fenced locks keep a
/// counter for each name, as Redisson's do, so they use a fixed set of names.
async fn use_a_new_name(client: &Client, hold: Duration) {
    let (id, kind) = (uuid::Uuid::new_v4(), fastrand::u8(..6));
    let lock = |first: bool| -> Lock {
        match kind {
            0 => client.mutex(format!("lock:order:{id}")),
            1 => client.fair_mutex(format!("lock:ticket:{id}")),
            2 if first => client.rwlock(format!("lock:document:{id}")).read(),
            2 | 3 => client.rwlock(format!("lock:document:{id}")).write(),
            4 => client.multi([format!("lock:from:{id}"), format!("lock:to:{id}")]),
            _ => client.fenced_mutex(format!("lock:ledger:{}", id.as_u128() % 200)),
        }
    };
    let guard = lock(true).lock().await.expect("the server is up");
    ACQUISITIONS.fetch_add(1, Relaxed);
    let hold = hold.mul_f64(fastrand::f64());
    let holder = async {
        sleep(hold).await;
        if fastrand::bool() {
            // On a starved machine the lock may be lost, which is no concern of the soak's.
            let _ = guard.unlock().await;
        } else {
            drop(guard);
        }
    };
    let rival = async {
        let patience = hold.mul_f64(2.0 * fastrand::f64()) + Duration::from_millis(1);
        if let Ok(Ok(_guard)) = timeout(patience, lock(false).lock()).await {
            ACQUISITIONS.fetch_add(1, Relaxed);
        }
    };
    tokio::join!(holder, rival);
}
