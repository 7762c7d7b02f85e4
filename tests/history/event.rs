//! The history: one file of JSON lines for each process.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::deployment::Topology;
use crate::schedule::Fault;

/// Microseconds on the machine's monotonic clock.
pub type Time = u64;

/// Pauses above this are recorded: a few of them make a renewal overdue.
pub const NOTABLE_PAUSE: u64 = 100_000;

pub fn now() -> Time {
    micros(testkit::monotonic_time())
}

pub const fn micros(duration: Duration) -> u64 {
    duration.as_micros() as u64
}

/// The number of a worker process within its round. A killed worker's successor gets a new one.
pub type WorkerId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Mutex,
    /// A mutex with a fixed lease.
    Fixed,
    Fair,
    Fenced,
    Read,
    Write,
    Multi,
    Redlock,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub worker: WorkerId,
    pub hold: u64,
    pub kind: Kind,
    pub names: Vec<String>,
    pub token: u64,
    pub asked: Time,
    pub at: Time,
    /// The guard said that the lock is safe until then.
    pub promised: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Unlocked,
    Dropped,
    /// `unlock` could not reach Redis.
    UnlockFailed,
    /// `unlock` was the first to report the loss.
    LostAtUnlock,
    /// `check` or `lost` reported the loss.
    Lost {
        /// When `lost` woke its caller, if it did.
        signalled: Option<Time>,
        /// Whether `unlock` then reported the loss too.
        admitted: bool,
    },
}

/// What a worker counted itself, and its library's metrics, once all of its work was over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accounts {
    /// Attempts that found the lock busy, at once or for their whole wait.
    pub busy: u64,
    pub cancelled: u64,
    pub errors: u64,
    /// Holds whose guard was seen at risk.
    pub at_risk: u64,
    pub metrics: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Injection {
    pub fault: Fault,
    /// Nobody for a fault of the servers.
    pub worker: Option<WorkerId>,
    pub from: Time,
    pub until: Time,
}

/// A stall that the agent reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    pub key: String,
    pub client: Option<String>,
    pub at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Round {
        topology: Topology,
        arguments: String,
    },
    Started {
        worker: WorkerId,
        client: String,
    },
    Granted(Grant),
    /// A renewal moved the guard's promise.
    Promised {
        worker: WorkerId,
        hold: u64,
        at: Time,
        until: Time,
    },
    /// The holder stopped using the lock at `at`, before any release was sent.
    Ended {
        worker: WorkerId,
        hold: u64,
        at: Time,
        how: Ending,
    },
    /// The machine did not run the worker, whether by a fault or under load.
    Paused {
        worker: WorkerId,
        from: Time,
        until: Time,
    },
    /// A server took this long to answer a `PING`.
    SlowServer {
        from: Time,
        until: Time,
    },
    Finished {
        worker: WorkerId,
        accounts: Accounts,
    },
    Injected(Injection),
    Stalled(Stall),
    /// The worker's waiters did not all get through once the faults had ended.
    Stuck {
        worker: WorkerId,
    },
    Leftover {
        what: String,
    },
}

/// Appends events, each in one write, so that a killed process loses none.
pub struct Journal(File);

impl Journal {
    pub fn create(folder: &Path, name: &str) -> Self {
        let mut options = File::options();
        let file = options
            .create(true)
            .append(true)
            .open(folder.join(format!("{name}.jsonl")));
        Self(file.expect("the history's folder is writable"))
    }

    pub fn record(&self, event: Event) {
        let mut line = serde_json::to_vec(&event).expect("an event is plain data");
        line.push(b'\n');
        (&self.0).write_all(&line).expect("the history is writable");
    }
}

/// Every event of a round. Each process's are in order.
pub fn load(folder: &Path) -> Vec<Event> {
    let files = fs::read_dir(folder).unwrap_or_else(|e| panic!("{}: {e}", folder.display()));
    let mut events = Vec::new();
    for file in files {
        let text = fs::read_to_string(file.expect("a readable folder").path());
        let text = text.expect("a readable history");
        // A kill can cut a write short where it crosses a page.
        let lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        events.extend(lines.map(|line| serde_json::from_str::<Event>(line).expect("an event")));
    }
    events
}
