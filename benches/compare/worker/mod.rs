//! The process that runs a Rust contender. `benches/peers` has the same for Java and Go.
//!
//! A worker reads one command a line, answers `ok` and a result, and exits on any error.
//!
//! | Command | Result |
//! |---|---|
//! | `connect single URL`, `cluster URL`, `replica URL REPLICA_URL`, `tls URL CA_FILE`, `redlock URL...` | |
//! | `cycle KIND NAMES TASKS MILLIS`: each task locks and unlocks until the time is up | Nanoseconds taken, then a [`Histogram`] |
//! | `hold PREFIX COUNT`: takes that many mutexes and keeps them | |
//! | `memory` | Bytes in use |
//! | `disconnect` | |
//!
//! `NAMES` is `distinct` (one a task), `long` (the same, of 1,000 bytes), `fresh` (a new one each
//! time) or `hot` (one for all). The histogram has the wait for `hot`, and otherwise the whole pair.

mod libraries;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::contender::Contender;
use crate::histogram::Histogram;
use libraries::{Bare, Library, Lockdog, Rslock};

/// Obeys standard input until it ends or says `disconnect`.
pub fn serve(contender: Contender) {
    // What `#[tokio::main]` gives an application.
    let runtime = Runtime::new().expect("a runtime");
    let mut input = std::io::stdin().lines().map_while(Result::ok);
    let connect = input.next().expect("a connect command");
    let words: Vec<&str> = connect.split(' ').collect();
    let (topology, urls) = (words[1], &words[2..]);
    runtime.block_on(async {
        match contender {
            Contender::Bare => obey(Bare::connect(urls[0]).await, input).await,
            Contender::Rslock => obey(Rslock::new(urls), input).await,
            _ => {
                let metrics = contender != Contender::NoMetrics;
                obey(Lockdog::connect(topology, urls, metrics).await, input).await;
            }
        }
    });
}

async fn obey<L: Library>(library: L, input: impl Iterator<Item = String>) {
    let library = Arc::new(library);
    let mut held = Vec::new();
    println!("ok");
    for line in input {
        let number = |word: &str| word.parse::<usize>().expect("a number");
        let answer = match line.split(' ').collect::<Vec<_>>()[..] {
            ["cycle", kind, names, tasks, millis] => {
                let duration = Duration::from_millis(number(millis) as u64);
                cycle(&library, kind, names, number(tasks), duration).await
            }
            ["hold", prefix, count] => {
                held.push(hold(&library, prefix, number(count)).await);
                String::new()
            }
            ["memory"] => testkit::process_status(std::process::id(), "VmRSS").to_string(),
            ["disconnect"] => return println!("ok"),
            _ => panic!("unknown command {line}"),
        };
        println!("ok {answer}");
    }
}

async fn hold<L: Library>(library: &Arc<L>, prefix: &str, count: usize) -> Vec<Vec<L::Guard>> {
    const TASKS: usize = 256;
    let tasks = (0..TASKS).map(|task| {
        let (library, prefix) = (Arc::clone(library), prefix.to_owned());
        async move {
            let indexes = (task..count).step_by(TASKS);
            let mut guards = Vec::with_capacity(indexes.len());
            for index in indexes {
                let lock = library.named("mutex", format!("{prefix}{index}"));
                guards.push(library.lock(&lock).await);
            }
            guards
        }
    });
    tasks.collect::<JoinSet<_>>().join_all().await
}

async fn cycle<L: Library>(
    library: &Arc<L>,
    kind: &str,
    names: &str,
    tasks: usize,
    duration: Duration,
) -> String {
    let start = Instant::now();
    let (hot, fresh) = (names == "hot", names == "fresh");
    let tasks = (0..tasks).map(|task| {
        let name = match names {
            "hot" => "lock:bench:hot".into(),
            "long" => format!("lock:bench:{}:{task}", "z".repeat(1000)),
            "fresh" => format!("lock:bench:{task}:{}", fastrand::u32(..)),
            _ => format!("lock:bench:{task}"),
        };
        let (library, kind) = (Arc::clone(library), kind.to_owned());
        async move {
            let mut latencies = Histogram::new();
            let mut lock = library.named(&kind, name.clone());
            for turn in 0.. {
                let began = Instant::now();
                if began - start >= duration {
                    break;
                }
                if fresh {
                    lock = library.named(&kind, format!("{name}:{turn}"));
                }
                let guard = library.lock(&lock).await;
                let waited = hot.then(|| began.elapsed());
                library.unlock(guard).await;
                latencies.record(waited.unwrap_or_else(|| began.elapsed()));
            }
            latencies
        }
    });
    let finished = tasks.collect::<JoinSet<_>>().join_all().await;
    let nanos = start.elapsed().as_nanos();
    let mut latencies = Histogram::new();
    finished.iter().for_each(|task| latencies.merge(task));
    format!("{nanos}{latencies}")
}
