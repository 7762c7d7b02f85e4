//! A lock kind is its scripts and its key layout. Everything else is written once for all kinds.

use redis::Cmd;

use crate::store::{Script, layout};

macro_rules! script {
    ($($file:literal),*) => {
        Script::new(concat!(include_str!("common.lua"), $(include_str!($file),)* include_str!("batch.lua")))
    };
}

static MUTEX: Script = script!("mutex.lua");
static FAIR: Script = script!("fair.lua");
static READ: Script = script!("rwlock.lua", "read.lua");
static WRITE: Script = script!("rwlock.lua", "write.lua");

/// What a lock is, as the `kind` label names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Mutex,
    Fair,
    Fenced,
    Read,
    Write,
    Multi,
    Redlock,
}

/// What a script is asked to do. Within a batch, verbs go out in this order: releases free names
/// for the acquires behind them, and are never refused with them by a full server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verb {
    Release,
    Park,
    Renew,
    Verify,
    Acquire,
}

/// The script and the keys that a verb needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Plain,
    Fenced,
    Fair,
    Read,
    Write,
}

/// What the locks in one script call have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Request {
    pub verb: Verb,
    format: Format,
    lease_ms: u32,
    /// Each script says what this means to its verbs.
    option_ms: u32,
}

/// One lock in a script call.
pub(super) struct Subject<'a> {
    pub key: &'a [u8],
    pub kind: Kind,
    pub owner: u64,
    /// For a reader: the owner of a write hold that it may join.
    pub host: Option<u64>,
}

/// The client's part in key names and owners.
#[derive(Debug)]
pub(super) struct Naming {
    pub client: String,
    pub prefix: String,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Mutex,
        Self::Fair,
        Self::Fenced,
        Self::Read,
        Self::Write,
        Self::Multi,
        Self::Redlock,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Mutex => "mutex",
            Self::Fair => "fair",
            Self::Fenced => "fenced",
            Self::Read => "read",
            Self::Write => "write",
            Self::Multi => "multi",
            Self::Redlock => "redlock",
        }
    }

    pub fn has_helper_keys(self) -> bool {
        matches!(self, Self::Fair | Self::Fenced | Self::Read | Self::Write)
    }

    /// Whether a waiter leaves something in Redis that it must remove when it gives up.
    pub fn waits_in_redis(self) -> bool {
        matches!(self, Self::Fair | Self::Write)
    }

    /// Whether one waiter can try on behalf of all in its process.
    pub fn queues_locally(self) -> bool {
        matches!(self, Self::Mutex | Self::Fenced | Self::Write)
    }

    /// Where `owner` hears that `key` may be free.
    pub fn channel(self, key: &[u8], owner: impl FnOnce() -> String) -> Vec<u8> {
        match self {
            Self::Fair => layout::fair_channel(key, owner().as_bytes()),
            Self::Read | Self::Write => layout::beside(layout::RWLOCK_CHANNEL, key),
            _ => layout::beside(layout::MUTEX_CHANNEL, key),
        }
    }

    pub fn request(self, verb: Verb, lease_ms: u32, option_ms: u32) -> Request {
        let format = match (self, verb) {
            (Self::Read, _) => Format::Read,
            (Self::Write, Verb::Acquire | Verb::Renew | Verb::Release) => Format::Write,
            (Self::Fair, Verb::Acquire | Verb::Release) => Format::Fair,
            (Self::Fenced, Verb::Acquire) => Format::Fenced,
            _ => Format::Plain,
        };
        let lease_ms = if matches!(verb, Verb::Acquire | Verb::Renew) {
            lease_ms
        } else {
            0
        };
        Request {
            verb,
            format,
            lease_ms,
            option_ms,
        }
    }
}

impl Naming {
    /// A new client. Its UUID has version 8, by which scripts tell its holders from Redisson's.
    pub fn new(prefix: String) -> Self {
        let id = uuid::Builder::from_custom_bytes(uuid::Uuid::new_v4().into_bytes());
        Self {
            client: id.into_uuid().to_string(),
            prefix,
        }
    }

    /// The owner as Redis holds it.
    pub fn owner(&self, number: u64) -> String {
        format!("{}:{number}", self.client)
    }

    fn write_field(&self, name: &mut Vec<u8>, number: u64, writes: bool) {
        name.extend_from_slice(self.client.as_bytes());
        name.push(b':');
        name.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        if writes {
            name.extend_from_slice(layout::WRITE_FIELD.as_bytes());
        }
    }
}

impl Request {
    /// One script call for all `subjects`.
    pub fn command<'a>(
        self,
        subjects: impl ExactSizeIterator<Item = Subject<'a>> + Clone,
        naming: &Naming,
        publish: &str,
        cached: bool,
    ) -> Cmd {
        let script = match self.format {
            Format::Plain | Format::Fenced => &MUTEX,
            Format::Fair => &FAIR,
            Format::Read => &READ,
            Format::Write => &WRITE,
        };
        let verb = match self.verb {
            Verb::Release => "release",
            Verb::Park => "park",
            Verb::Renew => "renew",
            Verb::Verify => "verify",
            Verb::Acquire => "acquire",
        };
        let (count, helpers) = (subjects.len(), self.helpers());
        let mut command = script.command(cached, 6 + count * (3 + helpers.len()));
        let mut name = Vec::with_capacity(128);

        command.arg(count * (1 + helpers.len()));
        for subject in subjects.clone() {
            command.arg(subject.key);
            for helper in helpers {
                name.clear();
                helper.write(&mut name, &subject, naming);
                command.arg(&*name);
            }
        }
        command
            .arg(verb)
            .arg(publish)
            .arg(self.lease_ms)
            .arg(self.option_ms)
            .arg(count);
        for subject in subjects {
            name.clear();
            naming.write_field(&mut name, subject.owner, subject.kind == Kind::Write);
            command.arg(&*name);
            name.clear();
            match (self.format, self.verb) {
                (Format::Read, Verb::Acquire) => {
                    naming.write_field(&mut name, subject.host.unwrap_or(subject.owner), true)
                }
                (Format::Read | Format::Write, Verb::Release) => {
                    layout::write_beside(&mut name, layout::RWLOCK_CHANNEL, subject.key)
                }
                (Format::Fair, _) | (_, Verb::Release) => {
                    layout::write_beside(&mut name, layout::MUTEX_CHANNEL, subject.key)
                }
                _ => continue,
            }
            command.arg(&*name);
        }
        command
    }

    /// Renewals name as few keys as they can, because a migrating slot serves only calls whose
    /// keys are all on one node.
    fn helpers(self) -> &'static [Helper] {
        use Helper::{Own, Redisson, Share};
        match (self.format, self.verb) {
            (Format::Plain, _) | (Format::Write, Verb::Renew) => &[],
            (Format::Fenced, _) => &[Redisson(layout::FENCING_COUNTER)],
            (Format::Fair, _) => &[
                Redisson(layout::FAIR_QUEUE),
                Redisson(layout::FAIR_DEADLINES),
                Own(layout::FAIR_LIVENESS),
            ],
            (Format::Read, Verb::Acquire) => &[Share, Own(layout::WRITER_INTENT)],
            (Format::Read, _) => &[Share],
            (Format::Write, _) => &[Own(layout::WRITER_INTENT)],
        }
    }
}

/// A key beside the lock's own.
enum Helper {
    Redisson(&'static str),
    /// lockdog's, and so under the client's prefix.
    Own(&'static str),
    Share,
}

impl Helper {
    fn write(&self, name: &mut Vec<u8>, subject: &Subject<'_>, naming: &Naming) {
        match self {
            Self::Redisson(start) => layout::write_beside(name, start, subject.key),
            Self::Own(start) => {
                name.extend_from_slice(naming.prefix.as_bytes());
                layout::write_beside(name, start, subject.key);
            }
            Self::Share => name.extend(layout::read_share(
                subject.key,
                naming.owner(subject.owner).as_bytes(),
            )),
        }
    }
}
