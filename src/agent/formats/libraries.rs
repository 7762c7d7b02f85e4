//! What is known about each lock library, as data.

use crate::agent::judge::Beat::{BeforeEnd, Share};
use crate::agent::judge::{Beat, Habits, Ms};

/// The Redis type of a lock key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// The value is the holder's token.
    String,
    /// The fields are holders.
    Hash,
    /// The members are holders.
    SortedSet,
}

impl Layout {
    /// The layout for a reply to `TYPE`, if a lock can have that type.
    pub fn of_type(name: &[u8]) -> Option<Self> {
        match name {
            b"string" => Some(Self::String),
            b"hash" => Some(Self::Hash),
            b"zset" => Some(Self::SortedSet),
            _ => None,
        }
    }
}

/// What a holder's token looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    /// `<UUID>:<number>`: a client and one of its threads or jobs.
    Owner,
    /// A UUID, and perhaps a suffix.
    Uuid,
    /// `ADDED:<time>@<host>`, and a UUID in newer versions.
    AddedAtHost,
    /// `<host>_<pid>_<32 hex digits>`.
    HostAndPid,
    /// This many hex digits.
    Hex(usize),
    /// This many base64 characters, in either alphabet, not counting padding.
    Base64(usize),
    /// This many random bytes.
    Bytes(usize),
    /// Anything.
    Any,
}

/// One library's way of writing a lock.
#[derive(Debug)]
pub struct Library {
    /// Its name, or the names of several that cannot be told apart.
    pub name: &'static str,
    /// The type of its keys.
    pub layout: Layout,
    /// How its keys start and end.
    pub(super) affixes: (&'static str, &'static str),
    pub(super) token: Token,
    /// How it renews.
    pub habits: Habits,
}

impl Library {
    /// Whether it could have named this key.
    pub(super) fn names(&self, key: &[u8]) -> bool {
        key.starts_with(self.affixes.0.as_bytes()) && key.ends_with(self.affixes.1.as_bytes())
    }

    /// Whether its deadlines come from the holder's clock.
    pub fn uses_client_clock(&self) -> bool {
        self.affixes.0 == "rueidislock:"
    }

    /// Whether this is Redisson's format, with its channels and queues.
    pub fn is_redisson(&self) -> bool {
        self.layout == Layout::Hash && self.token == Token::Owner
    }
}

const ANY_NAME: (&str, &str) = ("", "");
const THIRD: Beat = Share(1.0 / 3.0);

const fn renews(beats: &'static [Beat], lease: Option<Ms>) -> Habits {
    Habits {
        beats,
        lease,
        ..Habits::UNKNOWN
    }
}

const fn row(
    name: &'static str,
    layout: Layout,
    affixes: (&'static str, &'static str),
    token: Token,
    habits: Habits,
) -> Library {
    Library {
        name,
        layout,
        affixes,
        token,
        habits,
    }
}

const fn reusing_owners(habits: Habits) -> Habits {
    Habits {
        reuses_owner: true,
        ..habits
    }
}

const fn uneven(habits: Habits) -> Habits {
    Habits {
        uneven: true,
        ..habits
    }
}

/// The first row that fits a key and its token names the library.
#[rustfmt::skip]
pub(super) static LIBRARIES: &[Library] = {
    use Layout::{Hash, SortedSet, String};
    &[
        row("redisson",            Hash,      ANY_NAME,                  Token::Owner,       reusing_owners(renews(&[THIRD], Some(30_000)))),
        row("sidekiq-unique-jobs", Hash,      ("uniquejobs:", ":LOCKED"), Token::Any,        Habits::UNKNOWN),
        row("bullmq",              String,    ("", ":lock"),             Token::Owner,       uneven(renews(&[Share(0.5), Share(0.25)], Some(30_000)))),
        row("rueidislock",         String,    ("rueidislock:", ""),      Token::Any,         renews(&[Share(0.5)], Some(5_000))),
        row("celery-redbeat",      String,    ("", "::lock"),            Token::Hex(32),     uneven(renews(&[Share(0.2)], Some(1_500_000)))),
        row("shedlock",            String,    ANY_NAME,                  Token::AddedAtHost, renews(&[Share(0.5)], None)),
        row("distributedlock",     String,    ANY_NAME,                  Token::HostAndPid,  renews(&[Share(0.3)], Some(30_000))),
        row("redis-semaphore",     String,    ("mutex:", ""),            Token::Uuid,        renews(&[Share(0.8)], Some(10_000))),
        row("spring-integration",  String,    ANY_NAME,                  Token::Uuid,        reusing_owners(renews(&[THIRD], Some(60_000)))),
        row("redis-py/redlock",    String,    ANY_NAME,                  Token::Hex(32),     renews(&[BeforeEnd(500)], None)),
        row("redsync/redislock",   String,    ANY_NAME,                  Token::Base64(22),  Habits::UNKNOWN),
        row("python-redis-lock",   String,    ("lock:", ""),             Token::Base64(24),  renews(&[Share(2.0 / 3.0)], None)),
        row("laravel",             String,    ANY_NAME,                  Token::Base64(16),  Habits::UNKNOWN),
        row("rslock",              String,    ANY_NAME,                  Token::Bytes(20),   renews(&[BeforeEnd(500)], None)),
        row("redis-semaphore",     SortedSet, ("semaphore:", ""),        Token::Any,         renews(&[Share(0.8)], Some(10_000))),
        row("symfony",             SortedSet, ANY_NAME,                  Token::Base64(43),  renews(&[], Some(300_000))),
        // A token of unknown make may well be a constant, or a host name.
        row("unknown",             String,    ANY_NAME,                  Token::Any,         reusing_owners(Habits::UNKNOWN)),
        row("unknown",             Hash,      ANY_NAME,                  Token::Any,         reusing_owners(Habits::UNKNOWN)),
    ]
};
