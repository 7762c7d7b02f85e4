//! A worker process. It takes locks until told to `finish`, and exits after `shut down`.

pub mod churn;
mod holding;
pub mod names;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::FutureExt;
use lockdog::{Client, Error, Guard, Lock, Redlock};
use prometheus::{Registry, TextEncoder};
use serde::{Deserialize, Serialize};
use testkit::process_status;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::event::{Accounts, Event, Journal, Kind, NOTABLE_PAUSE, WorkerId, micros, now};
use crate::{LEASE, heap};
use names::{KINDS, Pace};

const BRIEF_TASKS: usize = 32;
const LONG_TASKS: usize = 4;

/// What may stay allocated for good: the runtime's own tables, and one-time initialisation.
const HEAP_ALLOWANCE: usize = 128 * 1024;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub worker: WorkerId,
    pub seed: u64,
    pub urls: Vec<String>,
    pub folder: PathBuf,
    pub rest: Duration,
    pub sabotage: Option<Sabotage>,
}

/// Ways to break the lock on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sabotage {
    /// The control: a sound lock in the same conditions.
    Nothing,
    /// Nothing renews, and the holder is never told.
    SilentWatchdog,
    /// A caller that finds the lock busy deletes it, as a release without an owner check would.
    CarelessRelease,
}

enum Locks {
    Client(Client),
    Redlock(Redlock),
}

struct Worker {
    settings: Settings,
    journal: Arc<Journal>,
    locks: Locks,
    finishing: AtomicBool,
    holds: AtomicU64,
    busy: AtomicU64,
    cancelled: AtomicU64,
    errors: AtomicU64,
    at_risk: AtomicU64,
}

pub fn run(settings: &str) -> ExitCode {
    let settings: Settings = serde_json::from_str(settings).expect("the round's settings");
    let name = format!("worker-{}", settings.worker);
    let journal = Arc::new(Journal::create(&settings.folder, &name));
    watch_for_pauses(settings.worker, Arc::clone(&journal));
    runtime().block_on(async {
        let before = Footprint::take();
        work(settings, Arc::clone(&journal)).await;
        if let Some(what) = before.excess().await {
            journal.record(Event::Leftover {
                what: format!("{name}: {what}"),
            });
        }
    });
    println!("done");
    // The round checks that the connections are closed while the process still lives.
    std::io::stdin().lines().for_each(drop);
    ExitCode::SUCCESS
}

/// A runtime in a process that ends if any of its tasks or threads panics.
fn runtime() -> tokio::runtime::Runtime {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort();
    }));
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(2)
        .thread_keep_alive(Duration::from_millis(100));
    builder.enable_all().build().expect("a runtime")
}

async fn work(settings: Settings, journal: Arc<Journal>) {
    let (locks, registry) = connect(&settings.urls).await;
    let client = match &locks {
        Locks::Client(client) => client.id().to_string(),
        Locks::Redlock(redlock) => redlock.id().to_string(),
    };
    let (id, mut rng) = (
        settings.worker,
        Rng::with_seed(settings.seed << 16 | u64::from(settings.worker)),
    );
    journal.record(Event::Started { worker: id, client });
    let worker = Arc::new(Worker {
        settings,
        journal,
        locks,
        finishing: AtomicBool::new(false),
        holds: AtomicU64::new(0),
        busy: AtomicU64::new(0),
        cancelled: AtomicU64::new(0),
        errors: AtomicU64::new(0),
        at_risk: AtomicU64::new(0),
    });

    let mut tasks = JoinSet::new();
    tasks.spawn(Arc::clone(&worker).keep_beacon(rng.fork()));
    for (pace, count) in [(Pace::Brief, BRIEF_TASKS), (Pace::Long, LONG_TASKS)] {
        for task in 0..count {
            tasks.spawn(Arc::clone(&worker).compete(pace, task < 4, rng.fork()));
        }
    }
    println!("working");

    let mut orders = BufReader::new(tokio::io::stdin()).lines();
    orders.next_line().await.expect("the order to finish");
    worker.finishing.store(true, Relaxed);
    tasks.join_all().await;
    worker.take_every_lock(&mut rng).await;
    println!("idle");

    orders.next_line().await.expect("the order to shut down");
    let accounts = worker.accounts(&registry);
    worker.journal.record(Event::Finished {
        worker: id,
        accounts,
    });
    match &worker.locks {
        Locks::Client(client) => client.shutdown().await,
        Locks::Redlock(redlock) => redlock.shutdown().await,
    }
}

/// Keeps trying, since a worker may start in the middle of a failover.
async fn connect(urls: &[String]) -> (Locks, Registry) {
    testkit::eventually_some("the worker connects", async || {
        let registry = Registry::new();
        let locks = if let [url] = urls {
            let builder = Client::builder(url).service("history").lease(LEASE);
            builder
                .registry(&registry)
                .connect()
                .await
                .map(Locks::Client)
        } else {
            let builder = Redlock::builder(urls).service("history").lease(LEASE);
            builder
                .registry(&registry)
                .connect()
                .await
                .map(Locks::Redlock)
        };
        Some((
            locks.inspect_err(|error| eprintln!("{error}")).ok()?,
            registry,
        ))
    })
    .await
}

impl Worker {
    fn kinds(&self) -> &'static [Kind] {
        match self.locks {
            Locks::Client(_) => &KINDS,
            Locks::Redlock(_) => &[Kind::Redlock],
        }
    }

    fn lock(&self, kind: Kind, names: &[String]) -> Lock {
        let name = names[0].as_str();
        let lock = match (&self.locks, kind) {
            (Locks::Redlock(redlock), _) => redlock.mutex(name),
            (Locks::Client(client), Kind::Fair) => client.fair_mutex(name),
            (Locks::Client(client), Kind::Fenced) => client.fenced_mutex(name),
            (Locks::Client(client), Kind::Read) => client.rwlock(name).read(),
            (Locks::Client(client), Kind::Write) => client.rwlock(name).write(),
            (Locks::Client(client), Kind::Multi) => client.multi(names),
            (Locks::Client(client), _) => client.mutex(name),
        };
        if self.settings.sabotage == Some(Sabotage::SilentWatchdog) {
            lock.fixed_lease(LEASE / 3)
        } else if kind == Kind::Fixed {
            lock.fixed_lease(LEASE)
        } else {
            lock
        }
    }

    /// Only a patient task waits without limit. If all did, one frozen worker would stop the rest.
    async fn compete(self: Arc<Self>, pace: Pace, is_patient: bool, mut rng: Rng) {
        let up_to = |rng: &mut Rng, most| Duration::from_micros(rng.u64(..=micros(most)));
        while !self.finishing.load(Relaxed) {
            let kind = self.kinds()[rng.usize(..self.kinds().len())];
            let names = names::pick(&mut rng, pace, kind);
            let (patience, longest_hold) = match pace {
                Pace::Brief => (Duration::from_millis(20), Duration::from_millis(1)),
                Pace::Long => (LEASE, 2 * LEASE),
            };
            let (lock, asked) = (self.lock(kind, &names), now());
            let outcome = match rng.u8(..100) {
                0..10 if is_patient => Some(lock.lock().await),
                0..50 => Some(lock.lock_timeout(up_to(&mut rng, patience)).await),
                50..70 => Some(lock.try_lock().await),
                70..85 => timeout(up_to(&mut rng, patience), lock.lock()).await.ok(),
                // Dropped while the request is most likely on its way.
                _ => holding::abandon_early(&mut rng, lock.lock()).await,
            };
            if let Some(guard) = self.count(outcome) {
                let duration = up_to(&mut rng, longest_hold);
                self.hold(guard, kind, names, asked, duration, &mut rng)
                    .await;
            } else if self.settings.sabotage == Some(Sabotage::CarelessRelease) {
                let _ = lock.force_unlock().boxed().await;
            }
            sleep(up_to(&mut rng, self.settings.rest)).await;
        }
    }

    async fn keep_beacon(self: Arc<Self>, mut rng: Rng) {
        let (kind, names) = (self.kinds()[0], vec![names::beacon(self.settings.worker)]);
        while !self.finishing.load(Relaxed) {
            self.wait_and_hold(kind, names.clone(), Duration::MAX, &mut rng)
                .await;
        }
    }

    /// Shows that nothing that a fault left behind blocks any lock for good.
    async fn take_every_lock(&self, rng: &mut Rng) {
        for pace in [Pace::Brief, Pace::Long] {
            for &kind in self.kinds().iter().filter(|&&kind| kind != Kind::Multi) {
                for number in 0..pace.names_per_kind() {
                    let names = vec![names::name(pace, kind, number)];
                    while !self
                        .wait_and_hold(kind, names.clone(), Duration::ZERO, rng)
                        .await
                    {}
                }
            }
        }
    }

    async fn wait_and_hold(
        &self,
        kind: Kind,
        names: Vec<String>,
        time: Duration,
        rng: &mut Rng,
    ) -> bool {
        let asked = now();
        let Some(guard) = self.count(Some(self.lock(kind, &names).lock().await)) else {
            sleep(Duration::from_millis(50)).await;
            return false;
        };
        self.hold(guard, kind, names, asked, time, rng).await;
        true
    }

    /// Counts an attempt that did not get the lock. `None` stands for a cancelled one.
    fn count(&self, outcome: Option<Result<Guard, Error>>) -> Option<Guard> {
        let counter = match outcome {
            Some(Ok(guard)) => return Some(guard),
            Some(Err(Error::Busy { .. })) => &self.busy,
            Some(Err(_)) => &self.errors,
            None => &self.cancelled,
        };
        counter.fetch_add(1, Relaxed);
        None
    }

    fn accounts(&self, registry: &Registry) -> Accounts {
        let metrics = TextEncoder::new().encode_to_string(&registry.gather());
        Accounts {
            busy: self.busy.load(Relaxed),
            cancelled: self.cancelled.load(Relaxed),
            errors: self.errors.load(Relaxed),
            at_risk: self.at_risk.load(Relaxed),
            metrics: metrics.expect("the metrics encode"),
        }
    }
}

/// Records when the process was not run. On a busy machine that delays renewals as a fault would.
fn watch_for_pauses(worker: WorkerId, journal: Arc<Journal>) {
    std::thread::spawn(move || {
        let mut from = now();
        loop {
            std::thread::sleep(Duration::from_millis(20));
            let until = now();
            if until - from > NOTABLE_PAUSE {
                journal.record(Event::Paused {
                    worker,
                    from,
                    until,
                });
            }
            from = until;
        }
    });
}

/// What the process has, to compare the time after a client with the time before it.
#[derive(Debug)]
struct Footprint {
    tasks: usize,
    threads: u64,
    heap: usize,
}

impl Footprint {
    fn take() -> Self {
        Self {
            tasks: tokio::runtime::Handle::current()
                .metrics()
                .num_alive_tasks(),
            threads: process_status(std::process::id(), "Threads"),
            heap: heap::in_use(),
        }
    }

    async fn excess(&self) -> Option<String> {
        let start = Instant::now();
        loop {
            let after = Self::take();
            let same = after.tasks <= self.tasks && after.threads <= self.threads;
            if same && after.heap <= self.heap + HEAP_ALLOWANCE {
                return None;
            }
            if start.elapsed() > Duration::from_secs(20) {
                return Some(format!(
                    "{after:?} after shutdown, {self:?} before connecting"
                ));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}
