//! `lockdog agent`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use super::logging::{Level, LogArgs};
use super::settings::WatchArgs;
use crate::agent::Agent;
use crate::telemetry::otlp::Otlp;
use crate::web;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve HTTP [default: 127.0.0.1:19121]
    #[arg(
        long = "web.listen-address",
        env = "LOCKDOG_WEB_LISTEN_ADDRESS",
        value_name = "ADDRESS"
    )]
    listen_address: Option<String>,

    /// TLS and basic auth for HTTP, in the format of Prometheus's exporter toolkit
    #[arg(
        long = "web.config.file",
        env = "LOCKDOG_WEB_CONFIG_FILE",
        value_name = "FILE"
    )]
    web_config_file: Option<PathBuf>,

    /// Check the flags and the configuration file, list the targets, and exit
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    watch: WatchArgs,

    #[command(flatten)]
    log: LogArgs,
}

pub fn main(args: Args) -> super::Result {
    let config = args.watch.load()?;
    let web_config_file = args.web_config_file.or(config.web.config_file);
    if args.check {
        web_config_file
            .as_deref()
            .map(web::check_config)
            .transpose()?;
        for target in &config.agent.targets {
            writeln!(io::stdout(), "target {}: {}", target.name, target.endpoint)?;
        }
        for group in &config.agent.groups {
            writeln!(io::stdout(), "group {}: {}", group.label(), group.pattern)?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let otlp = Otlp::from_env("lockdog")?;
    args.log.or(config.log).init(Level::Info, Some(&otlp));
    let address = args.listen_address.or(config.web.listen_address);

    super::runtime()?.block_on(async {
        let shutdown = super::shutdown_signal();
        let address = address.as_deref().unwrap_or(web::DEFAULT_LISTEN_ADDRESS);
        let server = web::Server::bind(address, web_config_file.as_deref()).await?;
        tracing::info!(version = %env!("CARGO_PKG_VERSION"), url = %server.url(), "listening");
        let agent = Agent::start(config.agent);
        let exported = agent.clone();
        otlp.export_metrics(move || exported.gather());
        server.serve(agent, shutdown).await;
        Ok(ExitCode::SUCCESS)
    })
}
