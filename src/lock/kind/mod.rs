//! A lock kind is its scripts and its key layout. Everything else is written once for all kinds.

mod scripts;

use redis::Cmd;

use self::scripts::{Procedure, Setting};
use crate::store::layout;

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

/// What the locks in one script call have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Request {
    pub verb: Verb,
    procedure: Procedure,
    lease_ms: u32,
    /// For an acquire, how long the caller counts as waiting. For parking, how long the lock stays.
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
        let procedure = match (verb, self) {
            (Verb::Acquire, Self::Fair) => Procedure::FairAcquire,
            (Verb::Acquire, Self::Fenced) => Procedure::FencedAcquire,
            (Verb::Acquire, Self::Read) => Procedure::ReadAcquire,
            (Verb::Acquire, Self::Write) => Procedure::WriteAcquire,
            (Verb::Acquire, _) => Procedure::Acquire,
            (Verb::Renew, Self::Read) => Procedure::ReadRenew,
            (Verb::Renew, Self::Write) => Procedure::WriteRenew,
            (Verb::Renew, _) => Procedure::Renew,
            (Verb::Verify, Self::Read) => Procedure::ReadVerify,
            (Verb::Verify, _) => Procedure::Verify,
            (Verb::Release, Self::Fair) => Procedure::FairRelease,
            (Verb::Release, Self::Read) => Procedure::ReadRelease,
            (Verb::Release, Self::Write) => Procedure::WriteRelease,
            (Verb::Release, _) => Procedure::Release,
            (Verb::Park, _) => Procedure::Park,
        };
        let lease_ms = if matches!(verb, Verb::Acquire | Verb::Renew) {
            lease_ms
        } else {
            0
        };
        Request {
            verb,
            procedure,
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
        name.extend_from_slice(
            number
                .format_into(&mut core::fmt::NumBuffer::new())
                .as_bytes(),
        );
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
        let (script, shape) = self.procedure.script();
        let count = subjects.len();
        let mut command = script.command(
            cached,
            4 + count * (shape.keys.len() + shape.arguments.len()),
        );
        let mut name = Vec::with_capacity(128);
        let mut append = |command: &mut Cmd, items: &[Item], subject: &Subject<'_>| {
            for item in items {
                name.clear();
                item.write(&mut name, subject, naming);
                command.arg(&*name);
            }
        };
        command.arg(count * shape.keys.len());
        subjects
            .clone()
            .for_each(|subject| append(&mut command, shape.keys, &subject));
        for setting in shape.settings {
            match setting {
                Setting::Lease => command.arg(self.lease_ms),
                Setting::Presence | Setting::Linger => command.arg(self.option_ms),
                Setting::Publish => command.arg(publish),
            };
        }
        subjects.for_each(|subject| append(&mut command, shape.arguments, &subject));
        command
    }
}

/// A key or an argument that each lock in a call has.
enum Item {
    Key,
    /// One of Redisson's helper keys or channels.
    Beside(&'static str),
    /// One of lockdog's helper keys, which start with the client's prefix.
    OwnBeside(&'static str),
    Share,
    /// The owner's field in the hash.
    Field,
    /// The field of the write hold that a reader may join.
    HostField,
}

impl Item {
    fn write(&self, name: &mut Vec<u8>, subject: &Subject<'_>, naming: &Naming) {
        match self {
            Self::Key => name.extend_from_slice(subject.key),
            Self::Beside(start) => layout::write_beside(name, start, subject.key),
            Self::OwnBeside(start) => {
                name.extend_from_slice(naming.prefix.as_bytes());
                layout::write_beside(name, start, subject.key);
            }
            Self::Share => name.extend(layout::read_share(
                subject.key,
                naming.owner(subject.owner).as_bytes(),
            )),
            Self::Field => naming.write_field(name, subject.owner, subject.kind == Kind::Write),
            Self::HostField => {
                naming.write_field(name, subject.host.unwrap_or(subject.owner), true)
            }
        }
    }
}
