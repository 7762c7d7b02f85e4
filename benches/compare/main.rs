//! lockdog side by side with other lock libraries and redis_exporter, on private servers.
//!
//! Each contender runs in a process of its own, so that its processor time can be read from
//! outside. `docs/benchmarks.md` has the method.

mod contender;
mod histogram;
mod report;
mod results;
mod scenarios;
mod worker;

use std::path::Path;
use std::time::{Duration, Instant};

use clap::Parser;

use contender::{Contender, Pool};
use results::Outcome;

const LOCKDOG: &str = env!("CARGO_BIN_EXE_lockdog");

/// Compares lockdog with its peers, and prints the results as Markdown tables.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// Runs only the scenarios with these names; `*` stands for anything
    #[arg(value_name = "SCENARIO")]
    filters: Vec<String>,
    /// Lists the scenarios
    #[arg(long)]
    list: bool,
    /// Runs only these contenders
    #[arg(long, value_delimiter = ',', value_name = "CONTENDERS")]
    only: Vec<Contender>,
    /// Uses one short round, a tenth of the locks and a barely warmed JVM: a check, not a measure
    #[arg(long)]
    quick: bool,
    /// Measures each contender this many times, in place of the scenario's own number
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,
    /// Makes each lock-and-unlock round this long, for example to attach a profiler
    #[arg(long, value_parser = humantime::parse_duration)]
    round_time: Option<Duration>,
    /// Prints JSON in place of the tables
    #[arg(long)]
    json: bool,
    /// Writes the tables and the chart into docs/benchmarks.md
    #[arg(long, conflicts_with_all = ["quick", "only"])]
    publish: bool,
    /// Keeps the last run's results for the scenarios that this run leaves out
    #[arg(long, conflicts_with = "quick")]
    amend: bool,
    #[arg(long, hide = true)]
    worker: Option<Contender>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    fn rounds(&self, usual: u32) -> u32 {
        self.rounds.unwrap_or(if self.quick { 1 } else { usual })
    }

    fn scaled(&self, count: usize) -> usize {
        if self.quick { count / 10 } else { count }
    }

    fn includes(&self, contender: Contender) -> bool {
        self.only.is_empty() || self.only.contains(&contender)
    }

    fn selects(&self, scenario: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| matches(filter, scenario))
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    text.strip_prefix(start)
        .is_some_and(|text| (0..=text.len()).any(|skip| matches(rest, &text[skip..])))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::parse();
    if let Some(contender) = options.worker {
        worker::serve(contender);
        return Ok(());
    }
    let scenarios = scenarios::all();
    if options.list {
        for scenario in &scenarios {
            println!("{:16} {}", scenario.name, scenario.title);
        }
        return Ok(());
    }
    for filter in &options.filters {
        if !scenarios.iter().any(|known| matches(filter, &known.name)) {
            return Err(format!("no scenario is named {filter}; --list shows them").into());
        }
    }

    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("benchmark");
    std::fs::create_dir_all(&folder)?;
    let mut earlier = Vec::new();
    if options.amend {
        earlier = report::load(&folder)?;
    }
    let mut pool = Pool::new(&folder, options.quick);
    let mut outcomes = Vec::new();
    for scenario in scenarios {
        if options.selects(&scenario.name) {
            let start = Instant::now();
            let rows = (scenario.run)(&options, &mut pool);
            eprintln!("{}: done in {:.0?}", scenario.name, start.elapsed());
            outcomes.push(Outcome {
                name: scenario.name,
                section: scenario.section.into(),
                title: scenario.title,
                rows,
            });
        } else {
            outcomes.extend(earlier.extract_if(.., |old| old.name == scenario.name));
        }
    }

    let report = report::Report::new(outcomes, options.quick);
    report.save(&folder)?;
    if options.publish {
        report.publish(&Path::new(env!("CARGO_MANIFEST_DIR")).join("docs"))?;
    }
    let text = if options.json {
        report.json()
    } else {
        report.markdown()
    };
    println!("{text}");
    eprintln!("The tables, JSON and chart are in {}", folder.display());
    Ok(())
}
