use std::{fmt, time::Duration};

use crate::store;

/// The result of a lock operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a lock operation failed. No variant ever holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Someone else has the lock, or had it for the whole wait.
    #[error("lock {key:?} is busy")]
    Busy {
        /// The lock's key.
        key: String,
    },
    /// The lock ended while its guard was alive. Someone else may have had it since.
    #[error("lock {key:?} was lost: {reason}")]
    Lost {
        /// The lock's key.
        key: String,
        /// How it ended.
        reason: Loss,
    },
    /// Redis is down, silent, starting or failing over. Retrying can help.
    #[error("{0}")]
    Unreachable(String),
    /// Redis rejected the credentials, or its ACL denied a command or key.
    #[error("{0}")]
    Refused(String),
    /// The key holds something that is not this kind of lock.
    #[error("key {key:?} is not a lock: {cause}")]
    WrongType {
        /// The lock's key.
        key: String,
        /// What Redis said.
        cause: String,
    },
    /// No replica confirmed the write in time, so a failover could lose it. An acquire is undone.
    #[error("no replica acknowledged lock {key:?} in time")]
    Unacknowledged {
        /// The lock's key.
        key: String,
    },
    /// An owner that holds the read lock asked for the write lock, and would wait for itself.
    #[error("lock {key:?} cannot be upgraded from read to write: release it first")]
    Upgrade {
        /// The lock's key.
        key: String,
    },
    /// Redis answered with another error, such as being out of memory.
    #[error("{0}")]
    Server(String),
    /// A URL, name, duration or setting is wrong. Retrying does not help.
    #[error("{0}")]
    Invalid(String),
    /// The client has been shut down.
    #[error("the client has been shut down")]
    Closed,
}

/// How a lock ended before its holder released it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// No renewal got through before the lease ran out.
    Expired,
    /// Redis no longer has the hold: it was deleted, evicted, or lost in a restart or failover.
    Gone,
    /// Someone used [`Lock::revoke`](crate::Lock::revoke) or forced an unlock. A renewal that finds
    /// the hold missing before that news arrives reports [`Self::Gone`].
    Revoked,
    /// The fixed lease ran out.
    LeaseEnded,
    /// The maximum hold was reached.
    MaxHold,
    /// The holder sent no heartbeat in time.
    Heartbeat,
    /// The condition for renewal turned false.
    Condition,
    /// The client was shut down.
    Shutdown,
}

/// Why a held lock may soon be lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Risk {
    /// How many renewals in a row have failed, or gone without a replica's acknowledgement.
    pub failures: u32,
    /// Why the last one failed.
    pub cause: Error,
    /// How long the lock is still certain to be held.
    pub valid_for: Duration,
}

impl Error {
    pub(super) fn from_store(error: store::Error, key: &str) -> Self {
        match error {
            store::Error::WrongType(cause) => Self::WrongType {
                key: key.to_owned(),
                cause,
            },
            store::Error::Refused(cause) if key.is_empty() => Self::Refused(cause),
            // Before Redis 7.2 a denial does not name its key.
            store::Error::Refused(cause) => Self::Refused(format!("lock {key:?}: {cause}")),
            store::Error::Invalid(cause) => Self::Invalid(cause),
            error if error.is_transient() => Self::Unreachable(error.to_string()),
            error => Self::Server(error.to_string()),
        }
    }

    /// The `reason` label of a renewal that failed this way.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Unreachable(_) => "unreachable",
            Self::Refused(_) | Self::Invalid(_) => "refused",
            Self::Unacknowledged { .. } => "unacknowledged",
            Self::Lost { .. } => "gone",
            _ => "server",
        }
    }
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::from_store(error, "")
    }
}

impl Loss {
    /// The `reason` label of `lockdog_losses_total`.
    pub fn label(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Gone => "gone",
            Self::Revoked => "revoked",
            Self::LeaseEnded => "lease_ended",
            Self::MaxHold => "max_hold",
            Self::Heartbeat => "heartbeat",
            Self::Condition => "condition",
            Self::Shutdown => "shutdown",
        }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "no renewal got through before the lease ran out",
            Self::Gone => {
                "Redis no longer has it (deleted, evicted, or lost in a restart or failover)"
            }
            Self::Revoked => "it was revoked",
            Self::LeaseEnded => "its fixed lease ran out",
            Self::MaxHold => "it reached its maximum hold",
            Self::Heartbeat => "its holder sent no heartbeat in time",
            Self::Condition => "its condition for renewal turned false",
            Self::Shutdown => "the client was shut down",
        })
    }
}
