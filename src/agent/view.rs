//! What the agent shows: the types behind the JSON API, the status page and the terminal tools.
//!
//! Every string here came from Redis and is arbitrary text. Bytes that are not UTF-8 are written
//! as `\xNN`; control characters are left alone, so a terminal needs [`super::text::printable`].

use serde::Serialize;

/// Declares a fieldless enum whose variants each have one name, for JSON and labels alike.
macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)+ }

        impl $name {
            /// Every variant, in declaration order.
            pub const ALL: [Self; [$($text),+].len()] = [$(Self::$variant),+];

            /// The name used in JSON, labels and the terminal.
            pub const fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                Self::ALL.into_iter().find(|known| known.as_str() == text).ok_or_else(|| {
                    format!("{text:?} is not one of {}", [$($text),+].join(", "))
                })
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }
    };
}
pub(super) use named;

named! {
    /// The verdict on a lock, worst first.
    State {
        /// Expected to renew, overdue, not yet expired.
        Stalled = "stalled",
        /// No TTL.
        Immortal = "immortal",
        /// No renewal is expected: a fixed lease, or too little is known.
        Unrenewed = "unrenewed",
        /// Expected to renew, and on time.
        Renewing = "renewing",
    }
}

named! {
    /// Why a lock is expected to renew.
    Basis {
        /// This hold was seen to renew.
        Seen = "seen",
        /// Its client's report says so.
        Reported = "reported",
        /// The configuration says so.
        Configured = "configured",
        /// Other locks of its group, layout and lease renew. Such a stall pages nobody.
        Inferred = "inferred",
        /// It is not expected to renew.
        None = "none",
    }
}

named! {
    /// How a hold ended.
    Outcome {
        /// The key went, or changed hands, before its deadline.
        Released = "released",
        /// The key lived to its deadline.
        Expired = "expired",
        /// The key lived to its deadline, in a group where that is expected.
        Lapsed = "lapsed",
        /// The key went early while the server evicted keys, restarted or failed over.
        Vanished = "vanished",
        /// The agent was not looking closely enough to tell.
        Unknown = "unknown",
    }
}

named! {
    /// The kind of lock, as far as its layout tells.
    Kind {
        /// One holder.
        Mutex = "mutex",
        /// A mutex with a queue of waiters.
        Fair = "fair",
        /// A read-write lock in read mode.
        Read = "read",
        /// A read-write lock in write mode.
        Write = "write",
        /// Several permits under one key.
        Semaphore = "semaphore",
        /// Several items locked under one key.
        Multi = "multi",
    }
}

named! {
    /// What an [`Event`] records.
    EventKind {
        /// A renewal became overdue.
        Stalled = "stalled",
        /// A stalled hold renewed again, or was released in time.
        Recovered = "recovered",
        /// A hold ran to its deadline.
        Expired = "expired",
        /// A key was lost with an eviction, restart or failover.
        Vanished = "vanished",
    }
}

named! {
    /// How much a [`Finding`] matters.
    Severity {
        /// Locks are being lost, or are about to be.
        Critical = "critical",
        /// Locks can be lost or stuck.
        Warning = "warning",
        /// Worth knowing; not a hazard.
        Info = "info",
    }
}

named! {
    /// A condition of the server or its keys that the agent and `doctor` check.
    Hazard {
        /// The eviction policy can evict locks.
        Eviction = "eviction",
        /// The server closes idle connections.
        IdleTimeout = "idle_timeout",
        /// Dead connections are never noticed.
        TcpKeepalive = "tcp_keepalive",
        /// Latency spikes leave no record.
        LatencyMonitor = "latency_monitor",
        /// Replicas are missing, behind or still syncing.
        Replication = "replication",
        /// A restart forgets the locks.
        Persistence = "persistence",
        /// This host's clock and the server's differ.
        ClockSkew = "clock_skew",
        /// The agent's user lacks a permission.
        Permissions = "permissions",
        /// `OBJECT IDLETIME` says nothing.
        IdleTime = "idle_time",
        /// Locks without a TTL.
        ImmortalLocks = "immortal_locks",
        /// Leftover fencing counters.
        FencingCounters = "fencing_counters",
        /// Two services use one group with different leases.
        LeaseConflict = "lease_conflict",
    }
}

named! {
    /// An ability that a restricted server can take from the agent.
    Feature {
        /// `SCAN`: without it, only locks that change or are named exactly are found.
        Scan = "scan",
        /// `OBJECT IDLETIME`: without it, a lease is known only after a renewal.
        IdleTime = "idle_time",
        /// Change notifications: without them, short holds between sweeps go unseen.
        Notifications = "notifications",
        /// Reading values: without it, holders are unknown and a hand-off resembles a renewal.
        Values = "values",
        /// `INFO`: without it, evictions and restarts look like releases.
        Info = "info",
    }
}

/// The process behind a hold, as far as its value or its client's report tells.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Client {
    /// What all holds of one process share: a client UUID, or a host and pid.
    pub id: String,
    /// The service's name.
    pub service: Option<String>,
    /// The host's name.
    pub host: Option<String>,
    /// The process id.
    pub pid: Option<u32>,
}

/// `service@host:pid` as far as known, or else the id.
impl std::fmt::Display for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.service, &self.host, self.pid) {
            (Some(service), Some(host), Some(pid)) => write!(f, "{service}@{host}:{pid}"),
            _ => f.write_str(&self.id),
        }
    }
}

/// One lock, at the moment of asking.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lock {
    /// The Redis key.
    pub key: String,
    /// The key, percent-encoded: safe in a URL, and what [`super::Agent::lock`] takes.
    pub id: String,
    /// The Redis that holds it.
    pub target: String,
    /// The key with its id-like segments replaced.
    pub group: String,
    /// The verdict.
    pub state: State,
    /// Why it is expected to renew.
    pub basis: Basis,
    /// The verdict's reason, in a sentence.
    pub reason: String,
    /// Time to the deadline; none without a TTL.
    pub pttl_ms: Option<u64>,
    /// `OBJECT IDLETIME`, where usable.
    pub idle_seconds: Option<u64>,
    /// How long this hold has lasted, at least.
    pub held_seconds: f64,
    /// Renewals seen in this hold.
    pub renewals: u32,
    /// The holder in words. An opaque value appears only as a short hash.
    pub holder: Option<String>,
    /// The holder's process, where known.
    pub client: Option<Client>,
    /// The kind of lock.
    pub kind: Kind,
    /// The library whose format it has.
    pub library: &'static str,
    /// The lease, where known.
    pub lease_ms: Option<u64>,
    /// The time between renewals, where one is expected.
    pub period_ms: Option<u64>,
    /// Readers or permits, for a shared lock.
    pub readers: Option<u32>,
    /// Waiters in a fair lock's queue.
    pub queued: Option<u32>,
    /// Clients subscribed to its channel; looked up for troubled and chosen locks.
    pub waiters: Option<u32>,
    /// Whether the hold has outlasted its group's limit.
    pub held_too_long: bool,
    /// The group's configured owner.
    pub owner: Option<String>,
}

/// Which locks to list.
#[derive(Clone, Debug)]
pub struct Query {
    /// Keeps locks whose key, group or holder contains this, ignoring ASCII case.
    pub search: String,
    /// Keeps locks in this state.
    pub state: Option<State>,
    /// Keeps locks of this group.
    pub group: Option<String>,
    /// Keeps locks of this target.
    pub target: Option<String>,
    /// How many to skip.
    pub offset: usize,
    /// How many to return.
    pub limit: usize,
}

impl Query {
    /// The largest page that the HTTP API serves.
    pub const MAX_LIMIT: usize = 10_000;
}

impl Default for Query {
    fn default() -> Self {
        Self {
            search: String::new(),
            state: None,
            group: None,
            target: None,
            offset: 0,
            limit: Self::MAX_LIMIT,
        }
    }
}

/// Locks by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    /// See [`State::Stalled`].
    pub stalled: usize,
    /// See [`State::Immortal`].
    pub immortal: usize,
    /// See [`State::Unrenewed`].
    pub unrenewed: usize,
    /// See [`State::Renewing`].
    pub renewing: usize,
}

impl Counts {
    pub(super) fn add(&mut self, state: State) {
        *match state {
            State::Stalled => &mut self.stalled,
            State::Immortal => &mut self.immortal,
            State::Unrenewed => &mut self.unrenewed,
            State::Renewing => &mut self.renewing,
        } += 1;
    }
}

/// A page of locks, worst first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Page {
    /// The locks of this page.
    pub locks: Vec<Lock>,
    /// How many match the query, on all pages.
    pub total: usize,
    /// Where the next page starts, if there is one.
    pub next_offset: Option<usize>,
    /// The locks that match the search, group and target, whatever their state.
    pub counts: Counts,
    /// False while some locks may be missing: before the first sweep, with a node unreachable,
    /// or at the cap.
    pub complete: bool,
}

/// One look at a lock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Sample {
    /// Unix time in milliseconds.
    pub at_ms: u64,
    /// None without a TTL; zero once the key is gone.
    pub pttl_ms: Option<u64>,
    /// `OBJECT IDLETIME`, where usable.
    pub idle_seconds: Option<u64>,
    /// Whether a renewal came since the previous look.
    pub renewed: bool,
    /// Whether a new hold began since the previous look.
    pub acquired: bool,
}

/// A chosen lock with its recent past.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Detail {
    /// The lock; none once the key is gone.
    pub lock: Option<Lock>,
    /// Recent looks, oldest first. Among many locks, recording starts when the lock is chosen.
    pub samples: Vec<Sample>,
    /// Its recent events, newest first.
    pub events: Vec<Event>,
}

/// A stall, recovery or loss, kept because the key is gone by the time a person looks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    /// Unix time in milliseconds.
    pub at_ms: u64,
    /// What happened.
    pub event: EventKind,
    /// The Redis key.
    pub key: String,
    /// See [`Lock::id`].
    pub id: String,
    /// The Redis that held it.
    pub target: String,
    /// The key's group.
    pub group: String,
    /// Why the lock was expected to renew.
    pub basis: Basis,
    /// The holder in words.
    pub holder: Option<String>,
    /// The holder's process, where known.
    pub client: Option<Client>,
    /// How the hold ended; none while it lasts.
    pub outcome: Option<Outcome>,
    /// Who took the lock next, once someone has.
    pub next_holder: Option<String>,
    /// How long the hold had lasted, at least.
    pub held_seconds: f64,
    /// What happened, in a sentence.
    pub message: String,
}

/// The events of one client that came close together: one dead process is one story.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Incident {
    /// Unix time in milliseconds of its first event.
    pub started_ms: u64,
    /// Unix time in milliseconds of its latest event.
    pub updated_ms: u64,
    /// The Redis concerned.
    pub target: String,
    /// The process, where known; otherwise the incident is one group's.
    pub client: Option<Client>,
    /// The first few groups concerned.
    pub groups: Vec<String>,
    /// The first few keys concerned.
    pub keys: Vec<String>,
    /// Locks that stalled.
    pub stalled: u32,
    /// Stalls that recovered.
    pub recovered: u32,
    /// Holds that expired.
    pub expired: u32,
    /// Keys that vanished.
    pub vanished: u32,
    /// Whether one of its locks is stalled now.
    pub ongoing: bool,
    /// The story in a sentence.
    pub summary: String,
}

/// The recent past, newest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Events {
    /// Single events.
    pub events: Vec<Event>,
    /// The same, told by client.
    pub incidents: Vec<Incident>,
}

/// A hazard or remark, with its fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// What was checked.
    pub hazard: Hazard,
    /// How much it matters.
    pub severity: Severity,
    /// Whether the configuration accepts it.
    pub acknowledged: bool,
    /// What was found.
    pub message: String,
    /// What to do.
    pub fix: String,
}

/// One server of a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeStatus {
    /// Its address.
    pub address: String,
    /// Whether it answers.
    pub up: bool,
    /// Why not.
    pub error: Option<String>,
}

/// How well the agent sees one Redis.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TargetStatus {
    /// The `target` label.
    pub target: String,
    /// Whether every node answers.
    pub up: bool,
    /// Why not.
    pub error: Option<String>,
    /// Whether every node has been swept once.
    pub ready: bool,
    /// Its primaries.
    pub nodes: Vec<NodeStatus>,
    /// How many locks are tracked.
    pub locks: usize,
    /// From 0 to 1: how much of the target the picture covers.
    pub coverage: f64,
    /// Time since the least recently swept node finished a sweep.
    pub sweep_age_seconds: Option<f64>,
    /// What the server denies the agent.
    pub degraded: Vec<Feature>,
    /// Hazards and remarks, worst first.
    pub findings: Vec<Finding>,
}
