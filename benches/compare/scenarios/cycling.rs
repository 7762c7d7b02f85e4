//! Locking and unlocking as fast as possible.

use std::rc::Rc;
use std::time::Duration;

use testkit::{Certificates, Cluster, Server, cpu_time};

use super::Scenario;
use crate::Options;
use crate::contender::Contender::{self, *};
use crate::contender::{Pool, Worker};
use crate::histogram::Histogram;
use crate::results::{Measure, Row};

#[derive(Clone, Copy)]
struct Load {
    topology: &'static str,
    kind: &'static str,
    names: &'static str,
    processes: usize,
    tasks: usize,
    contenders: &'static [Contender],
    rounds: u32,
    round_millis: u64,
    /// Long enough for a warm JVM to compile this load's own paths.
    jvm_warm_up_millis: u64,
}

const WIDE: Load = Load {
    topology: "single",
    kind: "mutex",
    names: "distinct",
    processes: 1,
    tasks: 256,
    contenders: &[Lockdog, Redisson],
    rounds: 5,
    round_millis: 400,
    jvm_warm_up_millis: 4000,
};

impl Load {
    /// The same with one task, on a JVM that has just run it with many.
    fn alone(self) -> Self {
        Self {
            tasks: 1,
            rounds: 11,
            round_millis: 150,
            jvm_warm_up_millis: 1000,
            ..self
        }
    }
}

pub fn scenarios() -> Vec<Scenario> {
    let mut scenarios = Vec::new();
    let mut add = |name: &str, section, title: &str, load: Load| {
        scenarios.push(Scenario {
            name: name.into(),
            section,
            title: title.into(),
            run: Box::new(move |options, pool| run(load, options, pool)),
        });
    };

    for (tasks, title, rounds, round_millis) in [
        (256, "256 tasks", 15, 500),
        (16, "16 tasks", 9, 300),
        (1, "1 task", 41, 150),
    ] {
        let load = Load {
            tasks,
            contenders: &[Lockdog, Redisson, Rslock, Redsync, Rueidislock, Bare],
            rounds,
            round_millis,
            ..WIDE
        };
        add(&format!("pairs-{tasks}"), "Lock and unlock", title, load);
    }
    // Many short rounds, since the difference is smaller than the drift between long ones.
    let load = Load {
        contenders: &[Lockdog, NoMetrics],
        rounds: 101,
        round_millis: 150,
        ..WIDE
    };
    add("metrics", "Lock and unlock", "Cost of metrics", load);

    let hot = Load {
        names: "hot",
        processes: 4,
        tasks: 16,
        contenders: &[Lockdog, Redisson, Rslock, Redsync, Rueidislock],
        round_millis: 1500,
        jvm_warm_up_millis: 12_000,
        ..WIDE
    };
    add("hot", "One hot lock", "Mutex, 4 processes of 16 tasks", hot);
    let load = Load {
        kind: "fair",
        contenders: WIDE.contenders,
        jvm_warm_up_millis: 6000,
        ..hot
    };
    add("hot-fair", "One hot lock", "Fair lock, the same", load);

    for (kind, title) in [
        ("fair", "Fair lock"),
        ("fenced", "Fenced lock"),
        ("read", "Read lock"),
        ("write", "Write lock"),
        ("multi", "Multi-lock of 3"),
        ("redlock", "Redlock on 3 servers"),
    ] {
        let mut load = Load { kind, ..WIDE };
        if kind == "redlock" {
            (load.topology, load.contenders) = (kind, &[Lockdog, Rslock, Redsync]);
        }
        let (name, section) = (format!("{kind}-256"), "Lock kinds");
        add(&name, section, &format!("{title}, 256 tasks"), load);
        let name = format!("{kind}-1");
        add(&name, section, &format!("{title}, 1 task"), load.alone());
    }

    let section = "Topologies and names";
    for (topology, title) in [
        ("cluster", "Cluster of 3"),
        ("replica", "With a replica"),
        ("tls", "TLS"),
    ] {
        let load = Load { topology, ..WIDE };
        let name = format!("{topology}-256");
        add(&name, section, &format!("{title}, 256 tasks"), load);
        let name = format!("{topology}-1");
        add(&name, section, &format!("{title}, 1 task"), load.alone());
    }
    for (names, title) in [
        ("long", "Names of 1,000 bytes, 256 tasks"),
        ("fresh", "Ever-new names, 256 tasks"),
    ] {
        add(
            &format!("{names}-names"),
            section,
            title,
            Load { names, ..WIDE },
        );
    }
    scenarios
}

fn run(load: Load, options: &Options, pool: &mut Pool) -> Vec<Row> {
    let servers = Servers::start(load.topology);
    let cycle = |millis: u64| format!("cycle {} {} {} {millis}", load.kind, load.names, load.tasks);
    let mut teams = Vec::new();
    for &contender in load.contenders.iter().filter(|&&c| options.includes(c)) {
        let workers = pool.workers(contender, load.processes);
        ask_all(
            &workers,
            &format!("connect {} {}", load.topology, servers.urls()),
        );
        let is_jvm = contender == Redisson && !options.quick;
        ask_all(
            &workers,
            &cycle(if is_jvm { load.jvm_warm_up_millis } else { 200 }),
        );
        teams.push((workers, Row::new(contender)));
    }

    let usual = if options.quick {
        300
    } else {
        load.round_millis
    };
    let command = cycle((options.round_time).map_or(usual, |time| time.as_millis() as u64));
    let mut order: Vec<_> = (0..teams.len()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..options.rounds(load.rounds) {
        // Whoever ran just before leaves the machine faster or slower, so that must vary.
        random.shuffle(&mut order);
        for &turn in &order {
            let (workers, row) = &mut teams[turn];
            measure(workers, &command, &servers, row);
        }
    }
    let finish = |(workers, row): (Vec<_>, Row)| {
        ask_all(&workers, "disconnect");
        row
    };
    teams.into_iter().map(finish).collect()
}

fn measure(workers: &[Rc<Worker>], command: &str, servers: &Servers, row: &mut Row) {
    let client_time = || workers.iter().map(|w| w.cpu_time()).sum::<Duration>();
    let before = (client_time(), servers.cpu_time());
    let answers = ask_all(workers, command);
    let used = (client_time() - before.0, servers.cpu_time() - before.1);

    let (mut all, mut seconds, mut fewest) = (Histogram::new(), 0.0_f64, u64::MAX);
    for answer in answers {
        let mut words = answer.split(' ');
        let nanos = words.next().and_then(|word| word.parse::<f64>().ok());
        seconds = seconds.max(nanos.expect("a duration") / 1e9);
        let latencies = Histogram::parse(words).expect("a histogram");
        fewest = fewest.min(latencies.count());
        all.merge(&latencies);
    }
    let pairs = all.count() as f64;
    row.record(Measure::PairsPerSecond, pairs / seconds);
    row.record(Measure::P50Ms, all.quantile(0.5));
    row.record(Measure::P99Ms, all.quantile(0.99));
    row.record(Measure::ClientMicros, used.0.as_secs_f64() * 1e6 / pairs);
    row.record(Measure::RedisMicros, used.1.as_secs_f64() * 1e6 / pairs);
    if workers.len() > 1 {
        row.record(Measure::LongestWaitMs, all.quantile(1.0));
        row.record(Measure::SmallestSharePercent, 100.0 * fewest as f64 / pairs);
    }
}

fn ask_all(workers: &[Rc<Worker>], command: &str) -> Vec<String> {
    for worker in workers {
        worker.process.send_line(command);
    }
    workers.iter().map(|worker| worker.answer()).collect()
}

enum Servers {
    Plain(Vec<Server>),
    Cluster(Cluster),
    Tls(Vec<Server>, Certificates),
}

impl Servers {
    fn start(topology: &str) -> Self {
        match topology {
            "cluster" => Self::Cluster(Cluster::start()),
            "redlock" => Self::Plain((0..3).map(|_| Server::start()).collect()),
            "replica" => {
                let primary = Server::start();
                let replica = primary.start_replica();
                Self::Plain(vec![primary, replica])
            }
            "tls" => {
                let certificates = Certificates::generate();
                let server = Server::start_tls(&certificates, &["--tls-auth-clients", "no"]);
                Self::Tls(vec![server], certificates)
            }
            _ => Self::Plain(vec![Server::start()]),
        }
    }

    /// The arguments of `connect`.
    fn urls(&self) -> String {
        match self {
            Self::Plain(servers) => servers
                .iter()
                .map(Server::url)
                .collect::<Vec<_>>()
                .join(" "),
            Self::Cluster(cluster) => cluster.url(),
            Self::Tls(servers, files) => format!("{} {}", servers[0].tls_url(), files.ca.display()),
        }
    }

    fn cpu_time(&self) -> Duration {
        let servers = match self {
            Self::Plain(servers) | Self::Tls(servers, _) => servers,
            Self::Cluster(cluster) => cluster.nodes(),
        };
        servers.iter().map(|server| cpu_time(server.pid())).sum()
    }
}
