//! `lockdog demo`: a private Redis, the agent, and real holders of which one gets frozen.

mod holder;
mod narration;
mod redis;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use self::holder::{HUNG_KEY, Role};
use self::narration::{Voice, announce};
use self::redis::PrivateRedis;
use self::workload::Workload;
use crate::agent::{self, Agent};
use crate::store::Endpoint;
use crate::web;

/// Low enough for the hung worker to pass it while someone is watching.
const HOLD_LIMIT: Duration = Duration::from_secs(20);

/// The options of `lockdog demo`.
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// Where to serve the status page [default: 127.0.0.1:19121, or a free port if that is taken]
    #[arg(long = "web.listen-address", value_name = "ADDRESS")]
    listen_address: Option<String>,

    /// The server to start [default: redis-server, or else valkey-server, from PATH]
    #[arg(
        long,
        value_name = "PROGRAM",
        env = "LOCKDOG_TEST_SERVER",
        hide_env = true
    )]
    server: Option<PathBuf>,

    /// The holders' lease
    #[arg(long, global = true, default_value = "9s", value_parser = parse_lease, value_name = "DURATION")]
    lease: Duration,

    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(clap::Subcommand)]
enum Part {
    /// Run only the holders, on a Redis of yours: they take keys named lock:*
    Workload(Connection),
    /// Be one holder. The demo starts these.
    #[command(hide = true)]
    Holder {
        role: Role,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(clap::Args)]
struct Connection {
    /// The Redis to take locks on
    #[arg(long, env = "REDIS_URL", hide_env_values = true, value_name = "URL")]
    redis: String,
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let lease = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let watchable = Duration::from_secs(3)..=Duration::from_mins(5);
    watchable
        .contains(&lease)
        .then_some(lease)
        .ok_or_else(|| "choose from 3s to 5m".into())
}

/// Runs until Ctrl-C, then stops everything that it started.
pub fn main(args: Args) -> super::Result {
    super::runtime()?.block_on(async {
        match &args.part {
            None => whole_demo(&args).await,
            Some(Part::Workload(connection)) => {
                Endpoint::parse(&connection.redis)?;
                let stop = super::shutdown_signal();
                Workload::start(&connection.redis, args.lease)?
                    .run(stop)
                    .await
            }
            Some(Part::Holder { role, connection }) => {
                role.play(&connection.redis, args.lease).await
            }
        }
    })?;
    Ok(ExitCode::SUCCESS)
}

type Outcome = super::Result<()>;

async fn whole_demo(args: &Args) -> Outcome {
    let stop = super::shutdown_signal();
    let server = match &args.listen_address {
        Some(address) => web::Server::bind(address, None).await?,
        None => match web::Server::bind(web::DEFAULT_LISTEN_ADDRESS, None).await {
            Ok(server) => server,
            Err(_) => web::Server::bind("127.0.0.1:0", None).await?,
        },
    };
    let redis = PrivateRedis::start(args.server.as_deref()).await?;
    let mut settings = agent::Settings::new(Endpoint::parse(redis.url())?);
    settings.groups.push(agent::GroupSettings {
        pattern: HUNG_KEY.into(),
        name: Some("lock:import:*".into()),
        hold_limit: agent::HoldLimit::At(HOLD_LIMIT),
        ..Default::default()
    });
    let agent = Agent::start(settings);
    announce(&server.url(), redis.url());

    let workload = Workload::start(redis.url(), args.lease)?;
    let outcome = tokio::select! {
        outcome = workload.run(stop) => outcome,
        () = server.serve(agent.clone(), std::future::pending()) => Ok(()),
        () = narration::follow(&agent) => Ok(()),
    };
    redis.stop().await;
    Voice::Demo.say("Stopped the holders and the private Redis.");
    outcome
}
