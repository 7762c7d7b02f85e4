//! The agent's settings, from flags, the environment and the file, in that order of precedence.

use std::path::PathBuf;
use std::time::Duration;

use super::config_file::{self, ConfigFile};
use super::connection::RedisArgs;
use super::logging::LogArgs;
use super::{Usage, values};
use crate::agent::view::Hazard;
use crate::agent::{HoldLimit, Limits, Settings, Target};

/// The flags of every subcommand that watches locks.
#[derive(clap::Args)]
pub struct WatchArgs {
    /// In a cluster, watch only the node that the URL names
    #[arg(long, env = "LOCKDOG_NODE_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    node_only: bool,

    /// The longest that a known lock goes unexamined [default: 1s]
    #[arg(long, env = "LOCKDOG_SCAN_INTERVAL", value_name = "DURATION", value_parser = values::scan_interval, allow_hyphen_values = true)]
    scan_interval: Option<Duration>,

    /// The share of a Redis core to use after the first sweep [default: 5%]
    #[arg(long, env = "LOCKDOG_LOAD_BUDGET", value_name = "PERCENT", value_parser = values::load_budget)]
    load_budget: Option<f64>,

    /// How long a lock may be held, or "none" [default: 1h]
    #[arg(long, env = "LOCKDOG_HOLD_LIMIT", value_name = "DURATION", value_parser = values::hold_limit)]
    hold_limit: Option<HoldLimit>,

    /// Accept a hazard that `doctor` reports; repeatable
    #[arg(
        long,
        env = "LOCKDOG_ACKNOWLEDGE",
        value_name = "HAZARD",
        value_delimiter = ','
    )]
    acknowledge: Vec<Hazard>,

    #[command(flatten)]
    source: SourceArgs,
}

/// The flags that say where the locks are.
#[derive(clap::Args)]
pub struct SourceArgs {
    /// A TOML configuration file
    #[arg(long, env = "LOCKDOG_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The keys that are locks; repeatable [default: recognise locks by name and layout]
    #[arg(long = "match", env = "LOCKDOG_MATCH", value_name = "GLOB", value_parser = values::non_empty)]
    patterns: Vec<String>,

    /// Name the target, or choose one of those in the file [default: its address, or all]
    #[arg(long, env = "LOCKDOG_TARGET", value_name = "NAME", value_parser = values::non_empty)]
    target: Option<String>,

    #[command(flatten)]
    redis: RedisArgs,
}

/// What the flags, the environment and the file say together.
pub struct Config {
    /// What to watch, and how.
    pub agent: Settings,
    /// The file's `[web]`.
    pub web: config_file::Web,
    /// The file's `[log]`.
    pub log: LogArgs,
}

impl WatchArgs {
    /// Reads the file, if there is one, and lays the flags and variables over it.
    pub fn load(&self) -> Result<Config, Usage> {
        let mut config = self.source.load()?;
        let agent = &mut config.agent;
        agent.scan_interval = self.scan_interval.unwrap_or(agent.scan_interval);
        agent.load_budget = self.load_budget.unwrap_or(agent.load_budget);
        agent.hold_limit = self.hold_limit.unwrap_or_default().or(agent.hold_limit);
        agent.acknowledged.extend(&self.acknowledge);
        for target in &mut agent.targets {
            target.node_only |= self.node_only;
            let endpoint = &target.endpoint;
            if target.node_only
                && (endpoint.seeds().len() > 1 || endpoint.sentinel_service().is_some())
            {
                return Err(Usage(
                    "to watch one node only, the URL must name exactly that node".into(),
                ));
            }
        }
        Ok(config)
    }
}

impl SourceArgs {
    /// Reads the file, if there is one, and lays the flags and variables over it.
    pub fn load(&self) -> Result<Config, Usage> {
        let file = self
            .config
            .as_deref()
            .map(ConfigFile::load)
            .transpose()?
            .unwrap_or_default();
        let defaults = Settings::for_targets(self.targets(&file)?);
        let agent = Settings {
            scan_interval: file.scan_interval.unwrap_or(defaults.scan_interval),
            load_budget: file.load_budget.unwrap_or(defaults.load_budget),
            notifications: file.notifications.unwrap_or(defaults.notifications),
            hold_limit: file.hold_limit.unwrap_or_default().or(defaults.hold_limit),
            groups: file.groups(),
            acknowledged: file.acknowledge,
            limits: Limits {
                locks: file.limits.locks.map_or(defaults.limits.locks, Into::into),
                groups: file
                    .limits
                    .groups
                    .map_or(defaults.limits.groups, Into::into),
                key_series: file.limits.key_series.unwrap_or(defaults.limits.key_series),
            },
            targets: defaults.targets,
        };
        let log = LogArgs {
            format: file.log.format,
            level: file.log.level,
        };
        Ok(Config {
            agent,
            web: file.web,
            log,
        })
    }

    /// Flags override a single target. Several keep their own addresses, and take from flags and
    /// variables only a login that they lack.
    fn targets(&self, file: &ConfigFile) -> Result<Vec<Target>, Usage> {
        let given = self.redis.clone().with_environment();
        if file.targets.len() <= 1 {
            let blank = config_file::Target::default();
            let entry = file.targets.first().map_or(&blank, |entry| entry.get_ref());
            let mut target = self.target(entry, given.or(entry.connection()))?;
            target.name = self.target.clone().unwrap_or(target.name);
            return Ok(vec![target]);
        }
        if self.redis.url.is_some() && self.redis.url != std::env::var("REDIS_URL").ok() {
            return Err(Usage(
                "the file names several targets: choose with --target, not --redis".into(),
            ));
        }
        let mut targets: Vec<Target> = Vec::new();
        for entry in file.targets.iter().map(|entry| entry.get_ref()) {
            let mut redis = entry.connection().or_login(&given);
            redis.prefix = given.prefix.clone().or(redis.prefix);
            let target = self.target(entry, redis)?;
            if targets.iter().any(|earlier| earlier.name == target.name) {
                return Err(Usage(format!(
                    "two targets are called {}: give each a `name`",
                    target.name
                )));
            }
            targets.push(target);
        }
        let Some(chosen) = &self.target else {
            return Ok(targets);
        };
        let names: Vec<_> = targets.iter().map(|target| target.name.clone()).collect();
        targets.retain(|target| target.name == *chosen);
        if targets.is_empty() {
            return Err(Usage(format!(
                "no target is called {chosen}; there are {}",
                names.join(", ")
            )));
        }
        Ok(targets)
    }

    fn target(&self, entry: &config_file::Target, redis: RedisArgs) -> Result<Target, Usage> {
        let prefix = redis.prefix().to_owned();
        let plain = Target::new(redis.resolve()?);
        Ok(Target {
            name: entry.name.clone().unwrap_or(plain.name),
            endpoint: plain.endpoint,
            patterns: if self.patterns.is_empty() {
                &entry.patterns
            } else {
                &self.patterns
            }
            .clone(),
            prefix,
            node_only: entry.node_only,
        })
    }
}
