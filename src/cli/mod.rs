//! The command line, one file per subcommand.

mod agent;
mod completions;
mod config_file;
mod connection;
mod demo;
mod doctor;
mod logging;
mod ls;
mod redact;
mod run;
mod settings;
mod top;
mod unlock;
mod values;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

/// What a subcommand returns. An error is printed, and the program exits with 1, or with 2 if it
/// is a [`Usage`] error.
type Result<T = ExitCode> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A flag, variable or setting is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

const USAGE_STATUS: u8 = 2;
/// `EX_UNAVAILABLE`: Redis, or part of it, did not answer or refused the login.
const UNREACHABLE_STATUS: u8 = 69;

/// Redis locks that tell you when they are in trouble
#[derive(Parser)]
#[command(name = "lockdog", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a stall being caught, on a private Redis
    Demo(demo::Args),
    /// Watch the locks in Redis; serve metrics, a JSON API and a status page
    Agent(Box<agent::Args>),
    /// List the locks, worst first
    Ls(Box<ls::Args>),
    /// Show the locks live in the terminal, worst first
    Top(Box<top::Args>),
    /// Check Redis for what endangers locks
    Doctor(Box<doctor::Args>),
    /// Remove a lock's current hold, and wake its waiters
    Unlock(Box<unlock::Args>),
    /// Run a command under a lock, as flock does
    Run(Box<run::Args>),
    #[command(name = run::keeper::SUBCOMMAND, hide = true)]
    RunKeeper,
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// Runs the program.
pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return refuse(&error),
    };
    let outcome = match command {
        Command::Demo(args) => demo::main(args),
        Command::Agent(args) => agent::main(*args),
        Command::Ls(args) => ls::main(*args),
        Command::Doctor(args) => doctor::main(*args),
        Command::Unlock(args) => unlock::main(*args),
        Command::Top(args) => top::main(*args),
        Command::Run(args) => run::main(*args),
        Command::RunKeeper => run::keeper::main(),
        Command::Completions(args) => completions::main(args),
    };
    outcome.unwrap_or_else(|error| {
        let io_kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if io_kind == Some(io::ErrorKind::BrokenPipe) {
            // Whoever reads the output, such as `head`, has had enough.
            return ExitCode::SUCCESS;
        }
        // A key such as `lock:ann@example.com` resembles a login, and must stay legible.
        let mut message = error.to_string();
        if error.is::<Usage>() || message.contains("://") {
            message = redact::credentials(&message);
        }
        let _ = writeln!(
            io::stderr(),
            "lockdog: {}",
            crate::agent::text::printable(&message)
        );
        ExitCode::from(if error.is::<Usage>() { USAGE_STATUS } else { 1 })
    })
}

/// Prints help, the version or a usage error, which may quote an argument that is a URL.
fn refuse(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() {
        error.exit();
    }
    let _ = write!(io::stderr(), "{}", redact::credentials(&error.to_string()));
    ExitCode::from(USAGE_STATUS)
}

/// The runtime for a subcommand that watches Redis: one thread can examine locks while another
/// answers requests.
fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .max_blocking_threads(4)
        .enable_all()
        .build()
}

/// Resolves on SIGINT or SIGTERM. Both are caught from the call on, which must be in a runtime.
fn shutdown_signal() -> impl Future<Output = ()> {
    let catch = |kind| signal(kind).expect("INT and TERM can be caught");
    let (mut interrupt, mut terminate) = (
        catch(SignalKind::interrupt()),
        catch(SignalKind::terminate()),
    );
    async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
