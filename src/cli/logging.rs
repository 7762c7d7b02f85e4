//! Logs on standard error, as text or JSON.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::{Layer, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::telemetry::otlp::Otlp;

/// The logging flags.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Logging")]
pub struct LogArgs {
    /// How to write logs [default: text]
    #[arg(
        long = "log.format",
        alias = "log-format",
        env = "LOCKDOG_LOG_FORMAT",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub format: Option<Format>,

    /// The least severity to log
    #[arg(
        long = "log.level",
        alias = "log-level",
        env = "LOCKDOG_LOG_LEVEL",
        value_name = "LEVEL",
        ignore_case = true
    )]
    pub level: Option<Level>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

impl LogArgs {
    /// These settings, with the gaps filled from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            format: self.format.or(fallback.format),
            level: self.level.or(fallback.level),
        }
    }

    /// Starts logging, at `default_level` unless told otherwise, and sends spans to `otlp`.
    pub fn init(self, default_level: Level, otlp: Option<&Otlp>) {
        let level = match self.level.unwrap_or(default_level) {
            Level::Error => LevelFilter::ERROR,
            Level::Warn => LevelFilter::WARN,
            Level::Info => LevelFilter::INFO,
            Level::Debug => LevelFilter::DEBUG,
        };
        // Other crates' debug output can hold what they send, credentials included.
        let filter = Targets::new()
            .with_default(level.min(LevelFilter::WARN))
            .with_target("lockdog", level)
            .with_target("lockdog::span", LevelFilter::OFF);
        let lines = fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.format {
            Some(Format::Json) => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
            _ if io::stderr().is_terminal() => lines.boxed(),
            _ => lines.with_ansi(false).boxed(),
        };
        tracing_subscriber::registry()
            .with(lines.with_filter(filter))
            .with(otlp.and_then(Otlp::layer))
            .init();
    }
}
