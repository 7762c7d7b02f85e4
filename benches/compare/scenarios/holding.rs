//! Keeping many locks alive.

use std::time::{Duration, Instant};

use testkit::{Server, cpu_time};

use super::{Scenario, percent_of_a_core};
use crate::Options;
use crate::contender::Contender::{self, Lockdog, Redisson};
use crate::contender::{Pool, Worker};
use crate::results::{Measure, Row};

/// Both libraries renew every third of a 30 s lease, so a window sees each lock renewed once, and
/// three windows outlast a lock that is not renewed.
const WINDOW: Duration = Duration::from_secs(10);

pub fn scenarios() -> Vec<Scenario> {
    let scenario = |name: &str, title: &str, count, contenders: &'static [Contender]| Scenario {
        name: name.into(),
        section: "Holding locks",
        title: title.into(),
        run: Box::new(move |options, pool| run(count, contenders, options, pool)),
    };
    vec![
        scenario("hold-100k", "100,000 locks", 100_000, &[Lockdog, Redisson]),
        scenario("hold-1m", "1,000,000 locks", 1_000_000, &[Lockdog]),
    ]
}

/// The contenders hold their locks over the same time, each on a server of its own. That halves
/// the wait, and leaves the processor mostly idle all the same.
fn run(count: usize, contenders: &[Contender], options: &Options, pool: &mut Pool) -> Vec<Row> {
    let count = options.scaled(count);
    let mut holders = Vec::new();
    for &contender in contenders.iter().filter(|&&c| options.includes(c)) {
        let (server, worker) = (Server::start(), pool.workers(contender, 1).remove(0));
        worker.ask(&format!("connect single {}", server.url()));
        worker.ask("cycle mutex distinct 256 200");
        let empty = memory(&worker);
        worker.ask(&format!("hold lock:bench: {count}"));
        holders.push((server, worker, empty, Row::new(contender)));
    }
    if holders.is_empty() {
        return Vec::new();
    }

    for _ in 0..options.rounds(3) {
        let usage = |server: &Server, worker: &Worker| (worker.cpu_time(), cpu_time(server.pid()));
        let before: Vec<_> = holders.iter().map(|(s, w, ..)| usage(s, w)).collect();
        let start = Instant::now();
        std::thread::sleep(WINDOW);
        for ((server, worker, _, row), before) in holders.iter_mut().zip(before) {
            let (client, redis) = usage(server, worker);
            let percent = |used| percent_of_a_core(used, start.elapsed());
            row.record(Measure::ClientCorePercent, percent(client - before.0));
            row.record(Measure::RedisCorePercent, percent(redis - before.1));
        }
    }

    let finish = |(server, worker, empty, mut row): (Server, std::rc::Rc<Worker>, f64, Row)| {
        row.record(
            Measure::BytesPerLock,
            (memory(&worker) - empty) / count as f64,
        );
        let left: usize = server.call(("EVAL", "return #redis.call('keys', 'lock:*')", 0));
        row.record(Measure::Lost, (count - left) as f64);
        worker.ask("disconnect");
        row
    };
    holders.into_iter().map(finish).collect()
}

fn memory(worker: &Worker) -> f64 {
    worker.ask("memory").parse().expect("a number of bytes")
}
