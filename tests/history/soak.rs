//! The soak: the library and the agent under ever-new names, with nothing allowed to grow.

use std::thread::sleep;
use std::time::{Duration, Instant};

use testkit::{Agent, Process, Server, process_status};

use crate::{LOCKDOG, this_program};

const KIB: f64 = 1024.0;

/// How long each of the worker processes that come and go lives before it is killed.
const SAMPLE_EVERY: Duration = Duration::from_secs(5);

/// Each quantity, and by how much its median may rise on top of 5%.
const QUANTITIES: [(&str, f64); 12] = [
    ("library heap (KiB)", 64.0),
    ("library resident memory (KiB)", 1024.0),
    ("library series", 0.0),
    ("library threads", 2.0),
    ("library descriptors", 8.0),
    ("agent resident memory (KiB)", 512.0),
    ("agent series", 30.0),
    ("agent descriptors", 2.0),
    ("Redis keys", 50.0),
    ("Redis memory (KiB)", 256.0),
    ("Redis channels", 50.0),
    ("Redis connections", 8.0),
];

/// Compares the last quarter with the third. The first half is for bounded tables to fill up, and
/// for the first clients' reports to expire.
pub fn run(duration: Duration) -> Vec<bool> {
    let server = Server::start();
    let agent = Agent::start(LOCKDOG, &server.url(), &["--match", "lock:*"]);
    let start_worker = || Process::spawn(this_program().args(["soak-worker", &server.url()]));
    let resident = start_worker();

    let (start, mut samples, mut acquisitions) = (Instant::now(), Vec::new(), 0.0);
    while start.elapsed() < duration || samples.len() < 4 {
        let _killed_while_holding = start_worker();
        sleep(SAMPLE_EVERY);
        resident.send_line("report");
        let report = resident.expect_line("");
        let numbers: Vec<f64> = report
            .split(' ')
            .filter_map(|word| word.parse().ok())
            .collect();
        acquisitions = numbers[2];
        samples.push(sample(&server, &agent, &resident, numbers[0], numbers[1]));
    }

    let stalls = agent.metric("lockdog_observed_stalls_total", &[]);
    println!(
        "{acquisitions} acquisitions in the resident worker, {} workers killed, {stalls} stalls seen\n",
        samples.len()
    );
    println!("| Median | First quarter | Second | Third | Fourth | Flat |");
    println!("|---|--:|--:|--:|--:|---|");
    let quarter =
        |number: usize| &samples[number * samples.len() / 4..(number + 1) * samples.len() / 4];
    let judge = |(column, (name, allowance)): (usize, &(&str, f64))| {
        let [first, second, third, fourth] = [0, 1, 2, 3].map(|number| {
            let mut values: Vec<f64> = quarter(number)
                .iter()
                .map(|sample| sample[column])
                .collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        });
        let is_flat = fourth <= third * 1.05 + allowance;
        let flat = if is_flat { "yes" } else { "NO" };
        println!("| {name} | {first:.0} | {second:.0} | {third:.0} | {fourth:.0} | {flat} |");
        is_flat
    };
    QUANTITIES.iter().enumerate().map(judge).collect()
}

fn sample(server: &Server, agent: &Agent, worker: &Process, heap: f64, series: f64) -> [f64; 12] {
    let status = |process: &Process, field| process_status(process.pid(), field) as f64;
    let descriptors = |process: &Process| {
        let open = std::fs::read_dir(format!("/proc/{}/fd", process.pid()));
        open.expect("the process runs").count() as f64
    };
    let info = |field| {
        server
            .info(field)
            .and_then(|value| value.parse::<f64>().ok())
    };
    let info = |field| info(field).expect("the server is up");
    let scrape = agent.get("/metrics").body;
    [
        heap / KIB,
        status(worker, "VmRSS") / KIB,
        series,
        status(worker, "Threads"),
        descriptors(worker),
        status(&agent.process, "VmRSS") / KIB,
        scrape.lines().filter(|line| !line.starts_with('#')).count() as f64,
        descriptors(&agent.process),
        server.call("DBSIZE"),
        info("used_memory") / KIB,
        info("pubsub_channels"),
        info("connected_clients"),
    ]
}
