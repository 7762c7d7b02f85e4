//! One round: servers, an agent and workers, faults, and then the search for leftovers.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use testkit::{Agent, PATIENCE, Process, Proxy, Server};

use crate::deployment::{Deployment, Topology};
use crate::event::{Event, Injection, Journal, NOTABLE_PAUSE, Stall, WorkerId, micros, now};
use crate::schedule::{self, Fault, Step};
use crate::worker::{Sabotage, Settings};
use crate::{LOCKDOG, this_program};

/// The first worker is spared every fault of its own: the agent must never flag it.
const WORKERS: usize = 5;

pub struct Round {
    pub seed: u64,
    pub topology: Topology,
    pub time: Duration,
    pub rest: Duration,
    /// Breaks the lock. Such a round has no faults, which might excuse the damage.
    pub sabotage: Option<Sabotage>,
}

/// The arguments that repeat the round.
impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topology = format!("{:?}", self.topology).to_lowercase();
        let (seed, time, rest) = (self.seed, self.time, self.rest);
        write!(
            f,
            "--seed {seed} --topology {topology} --round-time {time:?} --rest {rest:?}"
        )
    }
}

/// A worker's place: the proxy stays while killed workers are replaced.
struct Seat {
    proxy: Proxy,
    worker: WorkerId,
    process: Process,
}

struct Stage<'a> {
    round: &'a Round,
    folder: &'a Path,
    journal: Journal,
    deployment: Deployment,
    workers_started: AtomicU32,
}

impl Round {
    /// Runs the round, and returns the folder of its history.
    pub fn run(&self) -> PathBuf {
        let name = format!(
            "history/{:?}-{}-{}",
            self.topology,
            self.seed,
            std::process::id()
        );
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name.to_lowercase());
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).expect("the target directory is writable");
        let stage = Stage {
            round: self,
            folder: &folder,
            journal: Journal::create(&folder, "round"),
            deployment: Deployment::start(self.topology),
            workers_started: AtomicU32::new(0),
        };
        stage.journal.record(Event::Round {
            topology: self.topology,
            arguments: self.to_string(),
        });
        stage.play();
        folder
    }
}

impl Stage<'_> {
    fn play(&self) {
        let options = ["--match", "lock:*", "--scan-interval", "250ms"];
        let agent = Agent::start(LOCKDOG, &self.deployment.urls()[0], &options);
        let seat = |_| {
            let proxy = Proxy::start_all(self.deployment.listeners());
            let (worker, process) = self.start_worker(&proxy);
            Seat {
                proxy,
                worker,
                process,
            }
        };
        let mut seats: Vec<Seat> = (0..WORKERS).map(seat).collect();

        let (over, mut rng) = (AtomicBool::new(false), Rng::with_seed(self.round.seed));
        std::thread::scope(|scope| {
            let _ends_the_others = SetOnDrop(&over);
            scope.spawn(|| self.follow_agent(&agent, &over));
            for server in self.deployment.servers() {
                scope.spawn(|| self.follow_server(server, &over));
            }
            if self.round.sabotage.is_some() {
                return sleep(self.round.time);
            }
            for seat in &mut seats[1..] {
                let (steps, over) = (schedule::for_worker(rng.fork()), &over);
                scope.spawn(move || {
                    for step in steps.take_while(|_| !over.load(Relaxed)) {
                        self.hit_worker(seat, step);
                    }
                });
            }
            self.hit_servers(rng.fork());
        });
        self.wind_down(&seats);
    }

    fn start_worker(&self, proxy: &Proxy) -> (WorkerId, Process) {
        let worker = self.workers_started.fetch_add(1, Relaxed);
        let settings = Settings {
            worker,
            seed: self.round.seed,
            urls: self
                .deployment
                .urls()
                .iter()
                .map(|url| proxy.reroute(url))
                .collect(),
            folder: self.folder.into(),
            rest: self.round.rest,
            sabotage: self.round.sabotage,
        };
        let settings = serde_json::to_string(&settings).expect("settings are plain data");
        let process = Process::spawn(this_program().args(["worker", &settings]));
        process.expect_line("working");
        (worker, process)
    }

    /// Goes on for the round's time, and until every fault of the topology has happened.
    fn hit_servers(&self, rng: Rng) {
        let (start, faults) = (Instant::now(), self.round.topology.faults());
        for (done, step) in schedule::for_servers(rng, faults).enumerate() {
            sleep(step.pause);
            if done >= faults.len() && start.elapsed() >= self.round.time {
                return;
            }
            let (fault, from) = (step.fault, now());
            self.deployment.suffer(step);
            self.record(fault, None, from);
        }
    }

    fn hit_worker(&self, seat: &mut Seat, mut step: Step) {
        sleep(step.pause);
        let from = now();
        match step.fault {
            Fault::Delay => seat
                .proxy
                .delay(Duration::from_millis(step.rng.u64(5..900))),
            Fault::DroppedReplies => seat.proxy.drop_replies(),
            Fault::Reset => seat.proxy.reset(),
            Fault::Partition => seat.proxy.blackhole(),
            Fault::DeadConnections => seat.proxy.blackhole_existing(),
            Fault::Freeze => seat.process.freeze(),
            Fault::Kill => seat.process.kill(),
            fault => unreachable!("{fault:?} is a fault of the servers"),
        }
        if step.fault != Fault::Reset {
            sleep(step.duration);
        }
        // Otherwise what a partition held up arrives now, long after its sender gave up.
        if step.fault == Fault::Partition && step.rng.bool() {
            seat.proxy.reset();
        }
        seat.proxy.heal();
        seat.process.thaw();
        self.record(step.fault, Some(seat.worker), from);
        if step.fault == Fault::Kill {
            (seat.worker, seat.process) = self.start_worker(&seat.proxy);
        }
        assert!(seat.process.is_running(), "worker {} crashed", seat.worker);
    }

    fn record(&self, fault: Fault, worker: Option<WorkerId>, from: u64) {
        let until = now();
        self.journal.record(Event::Injected(Injection {
            fault,
            worker,
            from,
            until,
        }));
    }

    /// Copies the agent's stalls into the history, until the last fault has had time to show.
    fn follow_agent(&self, agent: &Agent, over: &AtomicBool) {
        let unix = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970");
        let unix_ahead = micros(unix) - now();
        let (mut seen, mut polls_left) = (HashSet::new(), 20);
        while polls_left > 0 {
            polls_left -= u32::from(over.load(Relaxed));
            sleep(Duration::from_millis(400));
            let page = agent.get("/api/events").json();
            for event in page["events"].as_array().expect("a list of events") {
                let key = event["key"].as_str().expect("a key").to_owned();
                let at = event["at_ms"].as_u64().expect("a time") * 1000 - unix_ahead;
                if event["event"] == "stalled" && seen.insert((key.clone(), at)) {
                    let client = event["client"]["id"].as_str().map(String::from);
                    self.journal
                        .record(Event::Stalled(Stall { key, client, at }));
                }
            }
        }
    }

    /// Records when a running server is slow to answer, which on a busy machine delays renewals.
    fn follow_server(&self, server: &Server, over: &AtomicBool) {
        while !over.load(Relaxed) {
            let from = now();
            let answered = server.try_call::<()>("PING").is_ok();
            let until = now();
            if answered && until - from > NOTABLE_PAUSE {
                self.journal.record(Event::SlowServer { from, until });
            }
            sleep(Duration::from_millis(100));
        }
    }

    fn wind_down(&self, seats: &[Seat]) {
        let tell_all = |order: &str, answer: &str| {
            seats.iter().for_each(|seat| seat.process.send_line(order));
            let start = Instant::now();
            let silent = |seat: &&Seat| {
                let left = (2 * PATIENCE).saturating_sub(start.elapsed());
                seat.process.try_expect_line(answer, left).is_none()
            };
            let stuck: Vec<_> = seats.iter().filter(silent).collect();
            for seat in &stuck {
                eprint!("{}", seat.process.stderr());
                self.journal.record(Event::Stuck {
                    worker: seat.worker,
                });
            }
            stuck.is_empty()
        };
        if !tell_all("finish", "idle") {
            return;
        }
        self.expect_none("subscriptions of idle clients", || {
            self.channels("redisson_*")
        });
        self.expect_none("keys", || self.keys());
        if tell_all("shut down", "done") {
            self.expect_none("subscriptions", || self.channels("*lockdog*"));
            self.expect_none("connections", || {
                let open = seats.iter().filter(|seat| seat.proxy.connections() > 0);
                open.map(|seat| format!("of worker {}", seat.worker))
                    .collect()
            });
        }
    }

    fn channels(&self, pattern: &str) -> Vec<String> {
        let mut channels = Vec::new();
        for server in self.deployment.servers() {
            channels.extend(server.call::<Vec<String>>(("PUBSUB", "CHANNELS", pattern)));
            let sharded = server.try_call::<Vec<String>>(("PUBSUB", "SHARDCHANNELS", pattern));
            channels.extend(sharded.unwrap_or_default());
        }
        channels
    }

    /// All keys but two kinds: `RFencedLock`'s counters, and client reports that will expire.
    fn keys(&self) -> Vec<String> {
        let mut keys = Vec::new();
        for server in self
            .deployment
            .servers()
            .iter()
            .filter(|server| server.is_primary())
        {
            let belongs = |key: &String| {
                key.starts_with("redisson_lock_token:")
                    || key.starts_with("lockdog:client:") && server.call::<i64>(("PTTL", key)) != -1
            };
            keys.extend(server.keys("*").into_iter().filter(|key| !belongs(key)));
        }
        keys
    }

    fn expect_none(&self, what: &str, list: impl Fn() -> Vec<String>) {
        let start = Instant::now();
        while let left @ [_, ..] = &list()[..] {
            if start.elapsed() > PATIENCE {
                let what = format!("{what}: {left:?}");
                return self.journal.record(Event::Leftover { what });
            }
            sleep(Duration::from_millis(200));
        }
    }
}

/// Also stops the other threads when this one panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
