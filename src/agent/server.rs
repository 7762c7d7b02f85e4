//! What the agent knows about one server: its state, its settings and what it refuses.

use std::collections::BTreeMap;

use super::judge::Ms;
use super::view::{Feature, named};

named! {
    /// A command that the agent uses, by its name in an ACL.
    Command {
        /// Finds keys.
        Scan = "scan",
        /// Tells a key's layout.
        Type = "type",
        /// Tells its deadline.
        Pttl = "pttl",
        /// Hints at its lease.
        IdleTime = "object|idletime",
        /// Reads a string's token, or a client report.
        GetRange = "getrange",
        /// Reads a hash's holders.
        HRandField = "hrandfield",
        /// Counts them.
        HLen = "hlen",
        /// Reads a sorted set's holders.
        ZRange = "zrange",
        /// Counts them.
        ZCard = "zcard",
        /// Measures a fair lock's queue.
        LLen = "llen",
        /// Dates a look exactly.
        Time = "time",
        /// Shows evictions, restarts, forks and most hazards.
        Info = "info",
        /// Counts a lock's waiters.
        NumSub = "pubsub|numsub",
        /// The same in a cluster, from Redis 7.
        ShardNumSub = "pubsub|shardnumsub",
        /// Asks for change notifications.
        Tracking = "client|tracking",
        /// Keeps reads from resetting idle time, from Redis 7.2.
        NoTouch = "client|no-touch",
        /// Shows the settings that `INFO` does not.
        ConfigGet = "config|get",
    }
}

/// `name:value` lines from `INFO`, or pairs from `CONFIG GET`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(BTreeMap<String, String>);

impl Fields {
    /// Reads the reply to `INFO`.
    pub fn from_info(text: &str) -> Self {
        text.lines()
            .filter_map(|line| line.split_once(':'))
            .collect()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }

    /// The numbers of the databases that have keys.
    pub fn databases(&self) -> impl Iterator<Item = u32> {
        let names = self.0.range("db0".to_owned().."db:".to_owned());
        names.filter_map(|(name, _)| name[2..].parse().ok())
    }

    /// The description of each replica, such as `ip=10.0.0.2,port=6379,state=online,lag=0`.
    pub fn replicas(&self) -> impl Iterator<Item = Self> {
        let lines = (0..).map_while(|number: u32| self.text(&format!("slave{number}")));
        lines.map(|line| {
            line.split(',')
                .filter_map(|pair| pair.split_once('='))
                .collect()
        })
    }
}

impl<T: Into<String>> FromIterator<(T, T)> for Fields {
    fn from_iter<I: IntoIterator<Item = (T, T)>>(pairs: I) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }
}

/// What is known about one server.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The latest `INFO`; empty where that is refused.
    pub info: Fields,
    /// The settings that only `CONFIG GET` shows; empty where that is refused.
    pub config: Fields,
    /// The commands that it refuses, each with its answer.
    pub refused: BTreeMap<Command, String>,
    /// How far its clock is ahead of this host's, at least.
    pub skew: Option<Ms>,
    /// Whether it has evicted keys in the last few minutes.
    pub evicting: bool,
    /// Whether notifications are off for now: subscribing failed, or they cost too much.
    pub notifications_paused: bool,
}

impl Facts {
    pub fn allows(&self, command: Command) -> bool {
        !self.refused.contains_key(&command)
    }

    /// Whether the eviction policy keeps access counts where idle time would be.
    pub fn uses_lfu(&self) -> bool {
        self.info
            .text("maxmemory_policy")
            .is_some_and(|policy| policy.contains("lfu"))
    }

    /// Whether the server may evict keys.
    pub fn can_evict(&self) -> bool {
        self.info.number("maxmemory").is_some_and(|limit| limit > 0)
            && self
                .info
                .text("maxmemory_policy")
                .is_some_and(|policy| policy != "noeviction")
    }

    /// While a child process saves, renewals do not reset idle time.
    pub fn is_forked(&self) -> bool {
        [
            "rdb_bgsave_in_progress",
            "aof_rewrite_in_progress",
            "module_fork_in_progress",
        ]
        .iter()
        .any(|name| self.info.number(name) == Some(1))
    }

    pub fn is_replica(&self) -> bool {
        self.info.text("role") == Some("slave")
    }

    pub fn lacks(&self, feature: Feature) -> bool {
        match feature {
            Feature::Scan => !self.allows(Command::Scan),
            Feature::IdleTime => {
                !self.allows(Command::IdleTime) || self.uses_lfu() || self.is_forked()
            }
            Feature::Notifications => !self.allows(Command::Tracking) || self.notifications_paused,
            Feature::Values => [Command::GetRange, Command::HRandField, Command::ZRange]
                .iter()
                .any(|&it| !self.allows(it)),
            Feature::Info => !self.allows(Command::Info),
        }
    }
}
