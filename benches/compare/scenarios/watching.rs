//! What it costs to watch locks.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use testkit::{
    Agent, Process, Server, cpu_time, free_port, http_get, metric_sum, process_status, wait_until,
    wait_within,
};

use super::{Scenario, for_each_number, millis, percent_of_a_core, server_with_locks};
use crate::contender::Contender::{self, Lockdog, RedisExporter};
use crate::contender::Pool;
use crate::results::{Measure, Row};
use crate::{LOCKDOG, Options};

const MIB: f64 = 1024.0 * 1024.0;

pub fn scenarios() -> Vec<Scenario> {
    let picture = |name: &str, title: &str, count, contenders: &'static [Contender]| Scenario {
        name: name.into(),
        section: "First picture",
        title: title.into(),
        run: Box::new(move |options, _| first_picture(count, contenders, options)),
    };
    let both = &[Lockdog, RedisExporter];
    vec![
        picture("picture-1k", "1,000 locks", 1000, both),
        picture("picture-100k", "100,000 locks", 100_000, both),
        picture("picture-1m", "1,000,000 locks", 1_000_000, &[Lockdog]),
        Scenario {
            name: "watch".into(),
            section: "Watching",
            title: "10,000 renewing locks among 1,000,000 keys".into(),
            run: Box::new(watch),
        },
    ]
}

/// From starting the process to the end of a scrape that covers every lock.
fn first_picture(count: usize, contenders: &[Contender], options: &Options) -> Vec<Row> {
    let count = options.scaled(count);
    let server = server_with_locks(count);
    let included = contenders.iter().filter(|&&c| options.includes(c));
    let mut rows: Vec<Row> = included.map(|&contender| Row::new(contender)).collect();
    for _ in 0..options.rounds(3) {
        for row in &mut rows {
            let (start, redis_before) = (Instant::now(), cpu_time(server.pid()));
            let (process, port) = match row.contender {
                RedisExporter => start_exporter(&server),
                _ => start_agent(&server),
            };
            let (text, mut scrape_time) = scrape(port);
            row.record(Measure::FirstPictureSeconds, start.elapsed().as_secs_f64());
            let per_lock = |used: Duration| used.as_secs_f64() * 1e6 / count as f64;
            row.record(Measure::ClientMicros, per_lock(cpu_time(process.pid())));
            let redis = cpu_time(server.pid()) - redis_before;
            row.record(Measure::RedisMicros, per_lock(redis));

            // Each of the exporter's scrapes does the work of the first. Each of its locks is a
            // hash of size one.
            let mut series = "redis_key_size";
            if row.contender == Lockdog {
                (series, scrape_time) = ("lockdog_observed_locks", scrape(port).1);
            }
            let seen = metric_sum(&text, series, &[]);
            assert_eq!(seen, count as f64, "{} missed locks", row.contender.label());
            row.record(Measure::ScrapeMs, millis(scrape_time));
            row.record(Measure::ScrapeKib, text.len() as f64 / 1024.0);
            let peak = process_status(process.pid(), "VmHWM");
            row.record(Measure::PeakMib, peak as f64 / MIB);
        }
    }
    rows
}

fn scrape(port: u16) -> (String, Duration) {
    let start = Instant::now();
    let response = http_get(port, "/metrics").expect("the scrape succeeds");
    (response.body, start.elapsed())
}

fn start_agent(server: &Server) -> (Process, u16) {
    let agent = Agent::spawn(LOCKDOG, &server.url(), &["--match", "lock:*"]);
    poll_closely(|| agent.is_ready());
    (agent.process, agent.port)
}

fn start_exporter(server: &Server) -> (Process, u16) {
    let port = free_port();
    let mut command = exporter();
    command.args(["--redis.addr", &server.url(), "--check-keys", "lock:*"]);
    command.args(["--connection-timeout", "60s", "--web.listen-address"]);
    let process = Process::spawn(command.arg(format!("127.0.0.1:{port}")));
    poll_closely(|| {
        assert!(process.is_running(), "the exporter has ended");
        http_get(port, "/health").is_ok()
    });
    (process, port)
}

/// redis_exporter, under Debian's name for it or its own.
pub fn exporter() -> Command {
    let debian = "prometheus-redis-exporter";
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|folder| folder.join(debian).is_file());
    Command::new(if found { debian } else { "redis_exporter" })
}

fn poll_closely(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed().as_secs() < 300, "it never became ready");
        sleep((start.elapsed() / 100).max(Duration::from_millis(1)));
    }
}

/// The agent's steady load on Redis, and how late it then is to call a stall.
fn watch(options: &Options, pool: &mut Pool) -> Vec<Row> {
    const LEASE: f64 = 30.0;
    const PERIOD: Duration = Duration::from_secs(10);
    const VICTIM: &str = "lock:victim:0";
    if !options.includes(Lockdog) {
        return Vec::new();
    }
    let locks = options.scaled(10_000);
    let server = Server::start_with(&["--slowlog-max-len", "100000"]);
    for_each_number(
        &server,
        99 * locks,
        "redis.call('set', 'cache:item:' .. n, n)",
    );
    let (holder, victim) = (pool.start(Lockdog), pool.start(Lockdog));
    for worker in [&holder, &victim] {
        worker.ask(&format!("connect single {}", server.url()));
    }
    holder.ask(&format!("hold lock:bench: {locks}"));
    victim.ask("hold lock:victim: 1");

    let cpu_over_a_period = |pids: &[u32]| -> Vec<f64> {
        let before: Vec<_> = pids.iter().map(|&pid| cpu_time(pid)).collect();
        sleep(PERIOD);
        let percent = |(&pid, before)| percent_of_a_core(cpu_time(pid) - before, PERIOD);
        pids.iter().zip(before).map(percent).collect()
    };
    // Offset, so that the first burst of renewals falls inside the window.
    sleep(Duration::from_secs(1));
    let unwatched = cpu_over_a_period(&[server.pid()])[0];

    server.run(("CONFIG", "SET", "slowlog-log-slower-than", 100));
    server.run(("SLOWLOG", "RESET"));
    let agent = Agent::start(LOCKDOG, &server.url(), &["--match", "lock:*"]);
    let mut row = Row::new(Lockdog);
    for _ in 0..options.rounds(3) {
        let used = cpu_over_a_period(&[server.pid(), agent.process.pid()]);
        row.record(Measure::RedisCorePercent, used[0] - unwatched);
        row.record(Measure::ClientCorePercent, used[1]);
    }

    wait_until("the agent knows that the victim renews", || {
        let renewing = [("group", "lock:victim:*"), ("state", "renewing")];
        agent.metric("lockdog_observed_locks", &renewing) == 1.0
    });
    victim.process.freeze();
    let stalled = || agent.metric("lockdog_observed_locks", &[("state", "stalled")]);
    let flagged = wait_within(Duration::from_secs(40), "the stall is called", || {
        Some(stalled()).filter(|&count| count > 0.0)
    });
    let left = server.call::<f64>(("PTTL", VICTIM)) / 1e3;
    let late = LEASE - PERIOD.as_secs_f64() - left;
    assert!(flagged == 1.0 && late > 0.0, "a healthy lock was flagged");
    row.record(Measure::StallVerdictSeconds, late);
    row.record(Measure::SlowestCommandMs, slowest_command(&server));
    let peak = process_status(agent.process.pid(), "VmHWM");
    row.record(Measure::PeakMib, peak as f64 / MIB);
    vec![row]
}

/// The slowest logged command that was not a holder's script, in milliseconds.
fn slowest_command(server: &Server) -> f64 {
    let entries: Vec<Vec<redis::Value>> = server.call(("SLOWLOG", "GET", 100_000));
    let took = |entry: &Vec<redis::Value>| {
        let words: Vec<Vec<u8>> = redis::from_redis_value_ref(&entry[3]).expect("a command");
        let micros: f64 = redis::from_redis_value_ref(&entry[2]).expect("a duration");
        let name = words[0].to_ascii_uppercase();
        // The slow log lists a script's own calls too. The agent only reads.
        let holders = [&b"EVAL"[..], b"EVALSHA", b"PEXPIRE", b"HEXISTS", b"SET"];
        (!holders.contains(&&name[..])).then_some(micros / 1e3)
    };
    entries.iter().filter_map(took).fold(0.0, f64::max)
}
