//! Examining keys. Each goes through a few steps, and all keys take their next step
//! together, pipelined.

use redis::{Pipeline, Value};

use super::budget::Purpose;
use super::link::{InFlight, Replies, Trouble};
use super::watcher::Watcher;
use crate::agent::formats::{self, Layout, MAX_MEMBERS, Reading, SAMPLED_MEMBERS, Skip};
use crate::agent::judge::{Look, Ms};
use crate::agent::picture::{Due, Key, Picture, Wants};
use crate::agent::server::Command;
use crate::agent::view::{Feature, Kind};
use crate::store::{Result, layout};

/// A hash under a plain name with a longer TTL is taken for cached data, and never read.
const LONGEST_UNNAMED_LEASE: Ms = 86_400_000;
/// Clamping a TTL to this keeps every sum of times far from overflow.
const LONGEST_TTL: Ms = 1 << 42;
/// Keys in one pipeline. While the agent takes in one's replies, the server works on the next.
const CHUNK: usize = 170;
/// A key that changes its type this often in a row waits for the next sweep.
const MAX_ROUNDS: usize = 8;

/// One key under examination.
pub struct Probe {
    pub key: Key,
    pub step: Step,
    /// Whether its name says that it is a lock. If not, only a Redisson hash counts.
    pub named: bool,
    /// A time on the agent's clock after which the key was written, if one is known.
    pub set_since: Option<Ms>,
    /// Whether a notification said that it changed.
    pub changed: bool,
}

pub enum Step {
    /// `TYPE`.
    Identify,
    /// `PTTL` of a hash under a plain name, to spare most other data from being read.
    Screen,
    /// `PTTL` and idle time of a tracked lock.
    Glance(Layout),
    /// The same, and a sample of the value.
    Read(Layout),
    /// How many holders there are, where the sample was full.
    Count(Box<(Look, Reading)>),
    /// Who waits for it.
    Waiters(Wants),
}

impl Probe {
    /// The next step for a key that is known to be a lock.
    pub fn new(key: Key, step: Step) -> Self {
        Self {
            key,
            step,
            named: true,
            set_since: None,
            changed: false,
        }
    }

    pub fn glance(due: Due) -> Self {
        Self::new(due.key, Step::Glance(due.layout))
    }
}

/// What the server allowed when a round was sent.
#[derive(Clone, Copy)]
struct Allowed {
    idle_time: bool,
    queue: bool,
    channels: bool,
    shard_channels: bool,
    values: [bool; 3],
}

/// What one step found.
enum Found {
    Next(Step),
    Glanced(Layout, Look),
    Read(Look, Reading),
    Counted(Option<u32>, Option<u32>),
    Gone,
    Skipped(Skip),
    Elsewhere,
    Nothing,
}

impl Watcher<'_> {
    /// Takes these keys through all their steps, and tells the picture.
    pub async fn examine(&mut self, mut probes: Vec<Probe>, purpose: Purpose) -> Result<()> {
        for _ in 0..MAX_ROUNDS {
            let allowed = self.allowed();
            let requests: Vec<_> = probes
                .chunks(CHUNK)
                .map(|chunk| self.start_steps(chunk, allowed))
                .collect();
            let mut waiting = std::mem::take(&mut probes).into_iter();
            for request in requests {
                let chunk = waiting.by_ref().take(CHUNK).collect();
                let replies = self.receive(request, purpose).await?;
                probes.extend(self.finish_steps(chunk, allowed, replies).await?);
            }
            if probes.is_empty() {
                break;
            }
        }
        for probe in probes {
            self.picture.lock().forget(self.id, &probe.key);
        }
        Ok(())
    }

    fn start_steps(&self, probes: &[Probe], allowed: Allowed) -> InFlight {
        let mut request = self.request(probes.len() * 3);
        probes
            .iter()
            .for_each(|probe| ask(probe, allowed, &mut request.commands));
        self.link.start(request)
    }

    /// Returns the probes that have another step.
    async fn finish_steps(
        &mut self,
        probes: Vec<Probe>,
        allowed: Allowed,
        mut replies: Replies,
    ) -> Result<Vec<Probe>> {
        let found = probes
            .iter()
            .map(|probe| self.interpret(probe, allowed, &mut replies));
        let found = found.collect::<Result<Vec<_>>>()?;

        // Whether a key was released or evicted shows only in the server's count of evictions,
        // and a flush only in a notification.
        let ends_hold = |(probe, found): (&Probe, &Found)| match found {
            Found::Gone => self.picture.lock().would_end(&probe.key, None),
            Found::Read(_, reading) => self.picture.lock().would_end(&probe.key, Some(reading)),
            _ => false,
        };
        if self.facts.can_evict() && probes.iter().zip(&found).any(ends_hold) {
            self.read_info().await?;
        }
        self.collect_changes();

        let mut picture = self.picture.lock();
        let advance = |(probe, found)| self.apply(&mut picture, probe, found, replies.at);
        let unfinished = probes.into_iter().zip(found).filter_map(advance).collect();
        drop(picture);
        self.log_events();
        Ok(unfinished)
    }

    fn allowed(&self) -> Allowed {
        let allows = |command| self.facts.allows(command);
        Allowed {
            idle_time: !self.facts.lacks(Feature::IdleTime),
            queue: allows(Command::LLen),
            channels: allows(Command::NumSub),
            shard_channels: allows(Command::ShardNumSub),
            values: [Layout::String, Layout::Hash, Layout::SortedSet]
                .map(|layout| allows(reader(layout))),
        }
    }

    /// Takes a step's replies. Whatever it finds, it takes them all.
    fn interpret(
        &mut self,
        probe: &Probe,
        allowed: Allowed,
        replies: &mut Replies,
    ) -> Result<Found> {
        let (layout, reads) = match &probe.step {
            Step::Identify => return self.identify(probe, replies.take()),
            Step::Screen => {
                return Ok(match self.check(Command::Pttl, replies.take())? {
                    Ok(Value::Int(0..=LONGEST_UNNAMED_LEASE)) => {
                        Found::Next(Step::Read(Layout::Hash))
                    }
                    Ok(_) => Found::Gone,
                    Err(found) => found,
                });
            }
            Step::Count(sampled) => return self.count(sampled, replies.take()),
            Step::Waiters(wants) => return self.count_waiters(*wants, allowed, replies),
            Step::Glance(layout) => (*layout, false),
            Step::Read(layout) => (*layout, true),
        };
        let idle = allowed.idle_time.then(|| replies.take());
        let value = (reads && allowed.values[layout as usize]).then(|| replies.take());
        let pttl = match self.check(Command::Pttl, replies.take())? {
            Ok(Value::Int(-1)) => None,
            Ok(Value::Int(pttl @ 0..)) => Some(pttl.min(LONGEST_TTL)),
            Ok(_) => return Ok(Found::Gone),
            Err(found) => return Ok(found),
        };
        let idle = match idle
            .map(|idle| self.check(Command::IdleTime, idle))
            .transpose()?
        {
            Some(Ok(Value::Int(seconds @ 0..=0xffff_ffff))) => Some(seconds * 1000),
            _ => None,
        };
        let look = Look {
            at: replies.at,
            slack: replies.slack,
            pttl,
            idle,
        };
        if !reads {
            return Ok(Found::Glanced(layout, look));
        }
        Ok(
            match value
                .map(|value| self.check(reader(layout), value))
                .transpose()?
            {
                Some(Ok(value)) => read(probe, layout, look, &value),
                None | Some(Err(Found::Nothing)) => {
                    match formats::unread(layout).filter(|_| probe.named) {
                        Some(reading) => Found::Read(look, reading),
                        None => Found::Gone,
                    }
                }
                Some(Err(found)) => found,
            },
        )
    }

    fn identify(&mut self, probe: &Probe, reply: Value) -> Result<Found> {
        let name = match self.check(Command::Type, reply)? {
            Ok(Value::SimpleString(name)) if name != "none" => name,
            Ok(_) => return Ok(Found::Gone),
            Err(found) => return Ok(found),
        };
        Ok(match Layout::of_type(name.as_bytes()) {
            Some(layout) if probe.named => Found::Next(Step::Read(layout)),
            Some(Layout::Hash) => Found::Next(Step::Screen),
            _ if probe.named => Found::Skipped(Skip::WrongType),
            _ => Found::Gone,
        })
    }

    fn count(&mut self, (look, reading): &(Look, Reading), reply: Value) -> Result<Found> {
        let holders = match self.check(counter(reading.library.layout), reply)? {
            Ok(Value::Int(members)) if members > MAX_MEMBERS.into() => {
                return Ok(Found::Skipped(Skip::TooLarge));
            }
            Ok(Value::Int(members)) => match reading.kind {
                Kind::Multi => members as u32 / 3,
                Kind::Read if reading.library.is_redisson() => (members as u32).saturating_sub(1),
                _ => members as u32,
            },
            _ => reading.holders,
        };
        Ok(Found::Read(
            *look,
            Reading {
                holders,
                ..reading.clone()
            },
        ))
    }

    fn count_waiters(
        &mut self,
        wants: Wants,
        allowed: Allowed,
        replies: &mut Replies,
    ) -> Result<Found> {
        let mut total = |command, asked: bool| -> Result<Option<u32>> {
            let reply = if asked {
                self.accept(command, replies.take())?
            } else {
                None
            };
            let count = |value: &Value| {
                if let Value::Int(count) = value {
                    *count as u32
                } else {
                    0
                }
            };
            Ok(reply.map(|reply| {
                reply
                    .as_sequence()
                    .map_or(count(&reply), |all| all.iter().map(count).sum())
            }))
        };
        let queued = total(Command::LLen, wants.queue && allowed.queue)?;
        let subscribed = total(Command::NumSub, wants.waiters && allowed.channels)?;
        let sharded = total(
            Command::ShardNumSub,
            wants.waiters && allowed.shard_channels,
        )?;
        Ok(Found::Counted(
            queued,
            subscribed.map(|count| count + sharded.unwrap_or(0)),
        ))
    }

    /// The reply, or else what the error in its place means for the key.
    fn check(&mut self, command: Command, reply: Value) -> Result<Result<Value, Found>> {
        let Some(error) = self.link.error_in(&reply) else {
            return Ok(Ok(reply));
        };
        Ok(Err(match self.note_trouble(command, error)? {
            Trouble::Elsewhere => Found::Elsewhere,
            Trouble::WrongType => Found::Next(Step::Identify),
            Trouble::KeyDenied => Found::Skipped(Skip::Denied),
            Trouble::CommandRefused(_) => Found::Nothing,
        }))
    }

    /// Tells the picture what a step found at `at`. Returns the probe if it has another step.
    fn apply(
        &mut self,
        picture: &mut Picture,
        probe: Probe,
        found: Found,
        at: Ms,
    ) -> Option<Probe> {
        let (id, key) = (self.id, &probe.key);
        let max_age = probe.set_since.map(|since| self.clock.now() - since);
        let waiters = |wants: Wants| (wants.queue || wants.waiters).then_some(Step::Waiters(wants));
        let step = match found {
            Found::Next(step) => Some(step),
            Found::Glanced(layout, look) => {
                let wants = picture.glanced(id, key, look, self.facts.allows(Command::NoTouch));
                if wants.value {
                    Some(Step::Read(layout))
                } else {
                    waiters(wants)
                }
            }
            Found::Read(look, reading) => {
                self.memory.rejects.remove(key);
                let wants = picture.read(id, key, look, reading, max_age);
                self.memory.sweep.left_out += usize::from(wants.is_none());
                wants.and_then(waiters)
            }
            Found::Counted(queued, subscribed) => {
                picture.counted(key, queued, subscribed);
                None
            }
            Found::Gone => {
                let tracked = picture.gone(id, key, at);
                let news = (tracked || probe.changed) && self.notifications.note_gone(key);
                let was_a_hold =
                    news && !tracked && probe.named && !self.memory.rejects.contains(key);
                if let Some(span) = max_age.filter(|&span| was_a_hold && self.is_conclusive(span)) {
                    picture.passed(key, span);
                }
                None
            }
            Found::Skipped(skip) => {
                if skip == Skip::Denied {
                    picture.forget(id, key);
                } else {
                    picture.gone(id, key, at);
                }
                self.reject(picture, key, skip, probe.named);
                None
            }
            Found::Elsewhere => {
                picture.moved_away(id, key);
                None
            }
            Found::Nothing => None,
        };
        step.map(|step| Probe { step, ..probe })
    }

    /// Leaves a key alone for a while, and counts it if it is `named` and new.
    pub fn reject(&mut self, picture: &mut Picture, key: &[u8], skip: Skip, named: bool) {
        let pause = match skip {
            // Reading someone's data resets its idle time, which steers eviction.
            _ if !named => Ms::MAX / 2,
            Skip::WrongType => 10_000,
            Skip::Denied => 300_000,
            Skip::TooLarge | Skip::NotALock | Skip::MalformedReport => 60_000,
        };
        if self.memory.rejects.add(key, self.clock.now() + pause) && named {
            picture.skipped[skip as usize] += 1;
        }
    }
}

/// Adds a step's commands. Idle time comes before the value, whose reading may reset it.
fn ask(probe: &Probe, allowed: Allowed, commands: &mut Pipeline) {
    let key = &*probe.key;
    match &probe.step {
        Step::Identify => _ = commands.cmd("TYPE").arg(key),
        Step::Screen => _ = commands.cmd("PTTL").arg(key),
        Step::Glance(layout) | Step::Read(layout) => {
            if allowed.idle_time {
                commands.cmd("OBJECT").arg("IDLETIME").arg(key);
            }
            if matches!(probe.step, Step::Read(_)) && allowed.values[*layout as usize] {
                commands.add_command(layout.sample(key));
            }
            commands.cmd("PTTL").arg(key);
        }
        Step::Count(sampled) => {
            _ = commands
                .cmd(counter(sampled.1.library.layout).as_str())
                .arg(key)
        }
        Step::Waiters(wants) => {
            if wants.queue && allowed.queue {
                commands
                    .cmd("LLEN")
                    .arg(layout::beside(layout::FAIR_QUEUE, key));
            }
            let channels = || {
                [layout::MUTEX_CHANNEL, layout::RWLOCK_CHANNEL]
                    .map(|start| layout::beside(start, key))
            };
            for (subcommand, allowed) in [
                ("NUMSUB", allowed.channels),
                ("SHARDNUMSUB", allowed.shard_channels),
            ] {
                if wants.waiters && allowed {
                    commands.cmd("PUBSUB").arg(subcommand).arg(&channels());
                }
            }
        }
    }
}

fn read(probe: &Probe, layout: Layout, look: Look, value: &Value) -> Found {
    let values = value
        .as_sequence()
        .filter(|_| layout != Layout::String)
        .unwrap_or(std::slice::from_ref(value));
    let tokens: smallvec::SmallVec<&[u8], 4> = values
        .iter()
        .filter_map(|value| {
            if let Value::BulkString(token) = value {
                Some(&token[..])
            } else {
                None
            }
        })
        .collect();
    if tokens.is_empty() {
        // The key came into being between two commands.
        return Found::Next(Step::Identify);
    }
    match formats::read(&probe.key, layout, &tokens) {
        Ok(reading) if !probe.named && !reading.library.is_redisson() => {
            Found::Skipped(Skip::NotALock)
        }
        Ok(reading) if tokens.len() >= SAMPLED_MEMBERS => {
            Found::Next(Step::Count(Box::new((look, reading))))
        }
        Ok(reading) => Found::Read(look, reading),
        Err(skip) => Found::Skipped(skip),
    }
}

fn reader(layout: Layout) -> Command {
    match layout {
        Layout::String => Command::GetRange,
        Layout::Hash => Command::HRandField,
        Layout::SortedSet => Command::ZRange,
    }
}

fn counter(layout: Layout) -> Command {
    if layout == Layout::Hash {
        Command::HLen
    } else {
        Command::ZCard
    }
}
