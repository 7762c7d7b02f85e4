//! Asking a server about itself: what it allows, how it is set up, and whether it has lost keys.

use redis::{Cmd, FromRedisValue, Value, cmd};

use super::budget::{Cost, Purpose};
use super::link::{Request, Trouble};
use super::watcher::Watcher;
use crate::agent::judge::Ms;
use crate::agent::server::{Command, Fields};
use crate::agent::text::printable;
use crate::store::{Error, Result};

const INFO_INTERVAL: Ms = 1000;
const INFO_COST: Cost = 150.0;
const CONFIG_INTERVAL: Ms = 10_000;
const CONFIG_NAMES: [&str; 3] = ["timeout", "tcp-keepalive", "latency-monitor-threshold"];
const FIRST_RETRY_PAUSE: Ms = 2000;
/// Each refusal lands in the server's ACL log, so the pause between tries doubles up to this.
const LONGEST_RETRY_PAUSE: Ms = 120_000;
/// How long after an eviction the server counts as evicting.
const EVICTION_MEMORY: Ms = 300_000;

/// When each chore is due, on the agent's clock.
#[derive(Default)]
pub struct Upkeep {
    info_at: Ms,
    config_at: Ms,
    retry_at: Ms,
    retry_pause: Ms,
    evicted_at: Option<Ms>,
}

impl Watcher<'_> {
    /// Learns what a new connection may do, and whether the server is still the same.
    pub async fn greet(&mut self) -> Result<()> {
        self.try_commands(&Command::ALL).await?;
        self.read_config().await?;
        self.read_info().await?;
        let mut picture = self.picture.lock();
        let node = picture.node(self.id);
        if node.answered_at.is_some() && !self.facts.allows(Command::Info) {
            // It may have restarted, and there is no telling.
            node.disturbed_at = Some(self.clock.now());
        }
        Ok(())
    }

    /// Does whichever chores are due.
    pub async fn keep_up(&mut self) -> Result<()> {
        let now = self.clock.now();
        if now >= self.upkeep.retry_at {
            let refused: Vec<_> = self.facts.refused.keys().copied().collect();
            self.try_commands(&refused).await?;
        }
        if now >= self.upkeep.config_at {
            self.read_config().await?;
        }
        if now >= self.upkeep.info_at {
            self.read_info().await?;
        }
        self.tend_notifications();
        self.tend_reports().await
    }

    /// Draws the consequences of an error reply. Without `PTTL` or `TYPE` nothing can be judged,
    /// so their refusal is an `Err`, as is a server that is loading or busy.
    pub fn note_trouble(&mut self, command: Command, error: Error) -> Result<Trouble> {
        let trouble = Trouble::of(error)?;
        match &trouble {
            Trouble::CommandRefused(error) if matches!(command, Command::Pttl | Command::Type) => {
                let name = command.as_str().to_uppercase();
                return Err(Error::Refused(format!(
                    "the agent cannot work without {name}: {error}"
                )));
            }
            Trouble::CommandRefused(error) => self.refuse(command, error),
            _ => {}
        }
        Ok(trouble)
    }

    /// Goes without a command until a later try succeeds.
    fn refuse(&mut self, command: Command, error: &Error) {
        if self
            .facts
            .refused
            .insert(command, error.to_string())
            .is_some()
        {
            return;
        }
        self.picture
            .lock()
            .node(self.id)
            .facts
            .refused
            .insert(command, error.to_string());
        // A trial can pass where real use fails, as under LFU, and must not start this afresh.
        if !self.memory.once_refused.insert(command) {
            return;
        }
        self.upkeep.retry_pause = FIRST_RETRY_PAUSE;
        self.upkeep.retry_at = self.clock.now() + FIRST_RETRY_PAUSE;
        if !matches!(
            command,
            Command::NoTouch | Command::ShardNumSub | Command::ConfigGet
        ) {
            let answer = error.to_string();
            tracing::warn!(node = %self.node.address(), "going without {command}: {}", printable(&answer));
        }
    }

    async fn try_commands(&mut self, commands: &[Command]) -> Result<()> {
        self.upkeep.retry_pause =
            (self.upkeep.retry_pause * 2).clamp(FIRST_RETRY_PAUSE, LONGEST_RETRY_PAUSE);
        self.upkeep.retry_at = self.clock.now() + self.upkeep.retry_pause;
        if commands.is_empty() {
            return Ok(());
        }
        let absent = format!("{}lockdog:probe", self.picture.lock().target.prefix);
        let mut request = Request::new(false, commands.len());
        for &command in commands {
            request.commands.add_command(trial(command, &absent));
        }
        let mut replies = self.send(request, Purpose::Looking).await?;
        for &command in commands {
            let trouble = self
                .link
                .error_in(&replies.take())
                .map(|error| self.note_trouble(command, error));
            // An objection to the key means that the command itself got through.
            if !matches!(trouble.transpose()?, Some(Trouble::CommandRefused(_))) {
                self.facts.refused.remove(&command);
            }
        }
        Ok(())
    }

    async fn read_config(&mut self) -> Result<()> {
        self.upkeep.config_at = self.clock.now() + CONFIG_INTERVAL;
        self.facts.config = Fields::default();
        if !self.facts.allows(Command::ConfigGet) {
            return Ok(());
        }
        // Redis 6.2 takes one name at a time.
        let mut request = Request::new(false, CONFIG_NAMES.len());
        for name in CONFIG_NAMES {
            request.commands.cmd("CONFIG").arg("GET").arg(name);
        }
        let mut replies = self.send(request, Purpose::Looking).await?;
        let mut pairs = Vec::new();
        for _ in CONFIG_NAMES {
            let reply = self
                .accept(Command::ConfigGet, replies.take())?
                .unwrap_or_default();
            pairs.extend(Vec::<(String, String)>::from_redis_value(reply).unwrap_or_default());
        }
        self.facts.config = pairs.into_iter().collect();
        Ok(())
    }

    /// Also shows the picture what has changed in the facts, and that the node still answers.
    pub async fn read_info(&mut self) -> Result<()> {
        let mut request = self.request(1);
        let allowed = self.facts.allows(Command::Info);
        if allowed {
            request.commands.cmd("INFO");
            request.extra_cost = INFO_COST;
        } else {
            // Any answer will do, a refusal too.
            request.commands.cmd("PING");
        }
        let mut replies = self.send(request, Purpose::Looking).await?;
        let reply = if allowed {
            self.accept(Command::Info, replies.take())?
        } else {
            None
        };
        let text = reply.and_then(|reply| String::from_redis_value(reply).ok());
        self.facts.info = Fields::from_info(&text.unwrap_or_default());
        self.facts.skew = self.link.skew;

        let now = self.clock.now();
        self.upkeep.info_at = now + INFO_INTERVAL;
        let mut picture = self.picture.lock();
        let node = picture.node(self.id);
        let changed = |name| match (node.facts.info.text(name), self.facts.info.text(name)) {
            (Some(before), Some(after)) => before != after,
            _ => false,
        };
        let evicted = changed("evicted_keys") && self.facts.info.number("evicted_keys") > Some(0);
        if evicted {
            self.upkeep.evicted_at = Some(now);
        }
        if evicted || changed("run_id") || changed("role") {
            node.disturbed_at = Some(now);
        }
        self.facts.evicting = self
            .upkeep
            .evicted_at
            .is_some_and(|at| now - at < EVICTION_MEMORY);
        node.facts.clone_from(&self.facts);
        node.load = self.memory.budget.load();
        Ok(())
    }

    /// The reply, unless it is an error that the agent can go on after.
    pub fn accept(&mut self, command: Command, reply: Value) -> Result<Option<Value>> {
        match self.link.error_in(&reply) {
            Some(error) => self.note_trouble(command, error).map(|_| None),
            None => Ok(Some(reply)),
        }
    }
}

/// A harmless use of the command, on a key that does not exist.
fn trial(command: Command, key: &str) -> Cmd {
    let arguments: &[&str] = match command {
        Command::Scan => &["0", "COUNT", "1"],
        Command::Time => &[],
        Command::Info => &["server"],
        Command::NumSub | Command::ShardNumSub => &[],
        Command::Tracking => &["OFF"],
        // This one is no mere trial: it turns the mode on.
        Command::NoTouch => &["ON"],
        Command::ConfigGet => &[CONFIG_NAMES[0]],
        Command::GetRange | Command::ZRange => &[key, "0", "0"],
        Command::HRandField => &[key, "1"],
        Command::Type
        | Command::Pttl
        | Command::IdleTime
        | Command::HLen
        | Command::ZCard
        | Command::LLen => &[key],
    };
    let name = command.as_str().to_uppercase();
    let (name, subcommand) = name
        .split_once('|')
        .map_or((&*name, None), |(name, sub)| (name, Some(sub)));
    cmd(name).arg(subcommand).arg(arguments).take()
}
