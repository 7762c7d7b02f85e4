//! The history checker and the soak. `docs/testing.md` describes both.
//!
//! Worker processes take locks while a seeded schedule injects faults. Everyone appends what they
//! saw to a history, and pure checks over that history give the verdict.

mod check;
mod deployment;
mod event;
mod heap;
mod round;
mod schedule;
mod self_check;
mod soak;
mod worker;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};

use check::{History, Tally};
use deployment::Topology;
use round::Round;

const LOCKDOG: &str = env!("CARGO_BIN_EXE_lockdog");

/// Every hold's lease. It is renewed each third.
const LEASE: Duration = Duration::from_secs(3);

/// Runs rounds of workers under faults, and checks each round's history.
#[derive(Parser)]
#[command(bin_name = "cargo test --test history --")]
struct Options {
    /// The first round's seed; each later round adds one
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The topologies that the rounds cycle through [default: all]
    #[arg(long, value_delimiter = ',')]
    topology: Vec<Topology>,
    /// How long a round injects faults, at least
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    round_time: Duration,
    /// The longest that a task rests between two locks
    #[arg(long, default_value = "200ms", value_parser = humantime::parse_duration)]
    rest: Duration,
    /// Adds rounds until there have been this many acquisitions
    #[arg(long, default_value_t = 0)]
    acquisitions: u64,
    /// Adds rounds until there have been this many faults
    #[arg(long, default_value_t = 0)]
    faults: u64,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Checks a saved history again
    Check { folder: PathBuf },
    /// Shows that each check can fail
    SelfCheck,
    /// Runs ever-new names and clients, and requires memory, series and keys to stay flat
    Soak {
        #[arg(long, default_value = "20m", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    #[command(hide = true)]
    Worker { settings: String },
    #[command(hide = true)]
    SoakWorker { url: String },
}

fn main() -> ExitCode {
    let options = Options::parse();
    let results = match &options.command {
        None => run_rounds(&options),
        Some(Command::Check { folder }) => vec![judge(folder, &mut Tally::default())],
        Some(Command::SelfCheck) => self_check::run(),
        Some(Command::Soak { duration }) => soak::run(*duration),
        Some(Command::Worker { settings }) => return worker::run(settings),
        Some(Command::SoakWorker { url }) => return worker::churn::run(url),
    };
    let failed = results.iter().filter(|passed| !**passed).count();
    println!("{} passed, {failed} failed", results.len() - failed);
    ExitCode::from(u8::from(failed > 0))
}

/// Runs at least one round on each topology.
fn run_rounds(options: &Options) -> Vec<bool> {
    let topologies = match &options.topology[..] {
        [] => Topology::value_variants(),
        chosen => chosen,
    };
    let (mut results, mut tally) = (Vec::new(), Tally::default());
    for (&topology, seed) in topologies.iter().cycle().zip(options.seed..) {
        let enough =
            tally.acquisitions() >= options.acquisitions && tally.faults() >= options.faults;
        if enough && results.len() >= topologies.len() {
            break;
        }
        let round = Round {
            seed,
            topology,
            time: options.round_time,
            rest: options.rest,
            sabotage: None,
        };
        println!("round {round}");
        let folder = round.run();
        let passed = judge(&folder, &mut tally);
        if passed {
            std::fs::remove_dir_all(&folder).expect("the history is ours to remove");
        } else {
            println!("  run it again:   cargo test --test history -- {round}");
            println!(
                "  check it again: cargo test --test history -- check {}",
                folder.display()
            );
        }
        results.push(passed);
    }
    print!("\n{tally}\n");
    results
}

fn judge(folder: &Path, total: &mut Tally) -> bool {
    let (violations, tally) = check::all(&History::new(event::load(folder)));
    println!(
        "  {} acquisitions under {} faults",
        tally.acquisitions(),
        tally.faults()
    );
    for same_rule in violations.chunk_by(|a, b| a.rule == b.rule) {
        println!(
            "  FAILED {:?}, {} times:",
            same_rule[0].rule,
            same_rule.len()
        );
        for violation in same_rule.iter().take(5) {
            println!("    {}", violation.evidence);
        }
    }
    total.merge(tally);
    violations.is_empty()
}

fn this_program() -> std::process::Command {
    std::process::Command::new(std::env::current_exe().expect("this program's path"))
}
