//! `lockdog run`: `flock` for Redis.

mod job;
pub mod keeper;
mod signals;

use std::{ffi::OsString, io::Write, path::Path, process::ExitCode, time::Duration};

use tracing::Instrument;

use self::{job::Job, keeper::Keeper, signals::Signals};
use super::{
    Usage,
    connection::RedisArgs,
    logging::{Level, LogArgs},
    values,
};
use crate::{
    Client, Error, Guard, Lock,
    agent::text::printable,
    telemetry::otlp::{self, Otlp},
};

// From sysexits.h.
const NOT_A_LOCK: u8 = 65;
const UNREACHABLE: u8 = 69;
const LOST: u8 = 70;
const BUSY: u8 = 75;
const REFUSED: u8 = 77;

#[derive(clap::Args)]
#[command(
    after_help = "The command gets the fencing token in LOCKDOG_FENCING_TOKEN.\n\n\
    Exit status: the command's, or 75 if the lock is busy, 69 if Redis is unreachable, 70 if the lock \
    was lost, 77 if Redis refuses the user, 65 if the key is not a lock."
)]
pub struct Args {
    /// The lock's key, after any prefix
    name: String,

    /// The command and its arguments, after `--`; no shell reads them
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    /// How long the lock outlives a dead host; it is renewed every third of this
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = values::positive_duration)]
    lease: Duration,

    /// Give up if the lock is busy for this long; 0 tries once [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    wait: Option<Duration>,

    /// Keep others out for at least this long, even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = values::duration, conflicts_with = "read")]
    min_hold: Option<Duration>,

    /// End the command after this long, as if the lock were lost
    #[arg(long, value_name = "DURATION", value_parser = values::positive_duration)]
    max_hold: Option<Duration>,

    /// The time from TERM to KILL when the lock is lost; the lease's end can shorten it
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = values::duration)]
    grace: Duration,

    /// The exit status if the lock is busy; with 0, a skipped run prints nothing
    #[arg(long, short = 'E', default_value_t = BUSY, value_name = "STATUS", alias = "conflict-exit-code")]
    busy_exit_code: u8,

    /// Serve waiters in order
    #[arg(long, group = "kind")]
    fair: bool,

    /// Take the shared side of a read-write lock
    #[arg(long, group = "kind")]
    read: bool,

    /// Take the exclusive side of a read-write lock
    #[arg(long, group = "kind")]
    write: bool,

    /// The holder's name in metrics and in the agent [default: the command's name]
    #[arg(long, env = "LOCKDOG_SERVICE", value_name = "NAME", value_parser = values::non_empty)]
    service: Option<String>,

    #[command(flatten)]
    redis: RedisArgs,

    #[command(flatten)]
    log: LogArgs,
}

pub fn main(args: Args) -> super::Result {
    let program = || {
        Path::new(&args.command[0])
            .file_name()
            .map(|name| name.to_string_lossy().into_owned())
    };
    let service = args
        .service
        .clone()
        .or_else(program)
        .unwrap_or_else(|| "lockdog-run".into());
    // The variables may be meant for the command, so they must not keep it from running.
    let otlp = Otlp::from_env(&service).unwrap_or_else(|error| {
        complain(&format!("not exporting over OTLP: {error}"));
        Otlp::default()
    });
    args.log.init(Level::Warn, Some(&otlp));
    let span = tracing::info_span!(target: "lockdog::span", "lockdog.run");
    if let Ok(parent) = std::env::var("TRACEPARENT") {
        otlp::continue_trace(&span, &parent);
    }
    let builder = Client::builder(args.redis.endpoint()?)
        .service(service)
        .prefix(args.redis.prefix())
        .lease(args.lease);
    // First, so that it has started by the time the lock is granted.
    let keeper = Keeper::start()?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let work = async {
        let mut signals = Signals::catch()?;
        let acquire = async { args.acquire(&builder.connect().await?).await };
        let status = tokio::select! {
            guard = acquire => match guard {
                Ok(guard) => args.hold(guard, keeper, &mut signals).await?,
                Err(error) => args.status_of(error)?,
            },
            signal = signals.fatal() => job::status_after(signal),
        };
        Ok(ExitCode::from(status))
    };
    runtime.block_on(work.instrument(span))
}

impl Args {
    async fn acquire(&self, client: &Client) -> crate::Result<Guard> {
        let mut lock: Lock = match (self.fair, self.read, self.write) {
            (true, ..) => client.fair_mutex(&self.name),
            (_, true, _) => client.rwlock(&self.name).read(),
            (.., true) => client.rwlock(&self.name).write(),
            _ => client.mutex(&self.name),
        };
        if let Some(duration) = self.min_hold {
            lock = lock.min_hold(duration);
        }
        if let Some(limit) = self.max_hold {
            lock = lock.max_hold(limit);
        }
        let guard = match self.wait {
            Some(wait) => lock.lock_timeout(wait).await,
            None => lock.lock().await,
        };
        if guard.is_err() {
            // Leaves a fair lock's queue before the process ends.
            client.shutdown().await;
        }
        guard
    }

    async fn hold(&self, guard: Guard, keeper: Keeper, signals: &mut Signals) -> super::Result<u8> {
        let ended = match Job::start(&self.command, guard.fencing_token(), keeper) {
            Ok(job) => job.supervise(&guard, self.grace, signals).await?,
            Err(cause) => {
                complain(&format!("cannot run {:?}: {cause}", self.command[0]));
                Some(job::status_of_failed_start(&cause))
            }
        };
        let key = guard.key().to_owned();
        match (guard.unlock().await, ended) {
            (Err(lost @ Error::Lost { .. }), _) => self.status_of(lost),
            (_, Some(status)) => Ok(status),
            (_, None) => {
                complain(&format!(
                    "lock {key:?} could not be renewed, so the command was ended before the lease ran out"
                ));
                Ok(LOST)
            }
        }
    }

    fn status_of(&self, error: Error) -> super::Result<u8> {
        let status = match error {
            Error::Invalid(cause) => return Err(Usage(cause).into()),
            Error::Busy { .. } => self.busy_exit_code,
            Error::Lost { .. } => LOST,
            Error::Refused(_) => REFUSED,
            Error::WrongType { .. } => NOT_A_LOCK,
            _ => UNREACHABLE,
        };
        // cron mails any output, and a skipped run that counts as success is routine.
        if status != 0 {
            complain(&error.to_string());
        }
        Ok(status)
    }
}

fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "lockdog: {}", printable(message));
}
