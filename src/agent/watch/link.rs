//! A connection that dates its replies on the server's clock and knows what they cost.

use std::pin::Pin;

use futures_util::future::{BoxFuture, FutureExt, MaybeDone, maybe_done};
use redis::{FromRedisValue, Pipeline, Value};

use super::budget::Cost;
use crate::agent::judge::Ms;
use crate::agent::picture::{Clock, unix_ms};
use crate::store::{Connection, Error, Result};

/// What a round trip costs the server besides its commands: waking, reading and writing.
const ROUND_TRIP: Cost = 50.0;
/// What a small command costs a typical server.
pub const COMMAND: Cost = 1.2;
/// The server's own clock misses the time that it spends writing the replies.
const UNTIMED_SHARE: f64 = 0.25;

/// Commands to send in one round trip.
pub struct Request {
    pub commands: Pipeline,
    timed: bool,
    /// The cost of its commands beyond [`COMMAND`] each.
    pub extra_cost: Cost,
}

impl Request {
    /// With `timed`, the commands go between two of `TIME`.
    pub fn new(timed: bool, capacity: usize) -> Self {
        let mut commands = Pipeline::with_capacity(capacity + 2);
        if timed {
            commands.cmd("TIME");
        }
        Self {
            commands,
            timed,
            extra_cost: 0.0,
        }
    }
}

/// A [`Request`] that has been sent.
pub struct InFlight {
    values: MaybeDone<BoxFuture<'static, Result<Vec<Value>>>>,
    timed: bool,
    /// What it would cost a typical server.
    expected: Cost,
    sent: Ms,
}

/// The replies to a [`Request`].
pub struct Replies {
    values: std::vec::IntoIter<Value>,
    /// When they were given, on the server's clock.
    pub at: Ms,
    /// How far off that may be, either way.
    pub slack: Ms,
    /// When the request was sent and answered, on the agent's clock.
    pub sent: Ms,
    pub received: Ms,
    pub cost: Cost,
    /// The server's reply to `TIME`, if it was an error.
    pub time_refusal: Option<Error>,
}

pub struct Link {
    pub connection: Connection,
    clock: Clock,
    /// The server's clock less the agent's.
    pub offset: Ms,
    /// How far the server's clock is ahead of this host's, at least.
    pub skew: Option<Ms>,
}

impl Link {
    pub fn new(connection: Connection, clock: Clock, offset: Option<Ms>) -> Self {
        let offset = offset.unwrap_or_else(|| unix_ms() as Ms - clock.now());
        Self {
            connection,
            clock,
            offset,
            skew: None,
        }
    }

    /// Sends a request, so that the server can work on it while the agent does something else.
    pub fn start(&self, mut request: Request) -> InFlight {
        if request.timed {
            request.commands.cmd("TIME");
        }
        let Request {
            commands,
            timed,
            extra_cost,
        } = request;
        let expected = commands.len() as f64 * COMMAND + extra_cost;
        let (connection, sent) = (self.connection.clone(), self.clock.now());
        let mut values = maybe_done(async move { connection.pipeline(&commands).await }.boxed());
        (&mut values).now_or_never();
        InFlight {
            values,
            timed,
            expected,
            sent,
        }
    }

    pub async fn finish(&mut self, mut request: InFlight) -> Result<Replies> {
        (&mut request.values).await;
        let mut values = Pin::new(&mut request.values)
            .take_output()
            .expect("it was just awaited")?;
        let (expected, sent, received) = (request.expected, request.sent, self.clock.now() + 1);

        let after = values.pop_if(|_| request.timed);
        let mut values = values.into_iter();
        let before = request.timed.then(|| values.next()).flatten();
        let time_refusal = before.as_ref().and_then(|reply| self.error_in(reply));

        let (from, to, cost) = match before.and_then(micros).zip(after.and_then(micros)) {
            Some((before, after)) if before <= after => {
                let (from, to) = (before / 1000, after / 1000 + 1);
                // The commands ran between sending and receiving, which bounds the offset.
                let (least, most) = (to - 1 - received, from + 1 - sent);
                self.offset = self.offset.min(most).max(least);
                let wall = unix_ms() as Ms - received;
                self.skew = Some(0.min(most - wall).max(least - wall));
                // Other clients' commands and the system's scheduler also fall into this span.
                let measured = (after - before) as f64 * (1.0 + UNTIMED_SHARE);
                (from, to, measured.clamp(expected / 2.0, expected * 4.0))
            }
            _ => (sent + self.offset, received + self.offset, expected),
        };
        let (at, slack) = (from.midpoint(to), (to - from + 1) / 2);
        Ok(Replies {
            values,
            at,
            slack,
            sent,
            received,
            cost: cost + ROUND_TRIP,
            time_refusal,
        })
    }

    /// The error that a reply is, if it is one.
    pub fn error_in(&self, reply: &Value) -> Option<Error> {
        match reply {
            Value::ServerError(error) => Some(Error::from_reply(self.connection.address(), error)),
            _ => None,
        }
    }
}

impl Replies {
    /// The next reply, in the order of the commands.
    pub fn take(&mut self) -> Value {
        self.values.next().unwrap_or_default()
    }
}

fn micros(reply: Value) -> Option<i64> {
    let (seconds, micros) = <(u32, u32)>::from_redis_value(reply).ok()?;
    Some(i64::from(seconds) * 1_000_000 + i64::from(micros))
}

/// What an error reply to a command about one key means.
#[derive(Debug)]
pub enum Trouble {
    /// Another node serves the key.
    Elsewhere,
    /// The key has another type than it had.
    WrongType,
    /// The ACL denies the key.
    KeyDenied,
    /// The server does not run the command at all.
    CommandRefused(Error),
}

impl Trouble {
    /// An `Err` means that the whole server is unusable for now.
    pub fn of(error: Error) -> Result<Self> {
        match &error {
            _ if matches!(error.code(), Some("MOVED" | "ASK" | "TRYAGAIN")) => Ok(Self::Elsewhere),
            Error::Server { detail, .. } if detail.contains("slot not served") => {
                Ok(Self::Elsewhere)
            }
            Error::WrongType(_) => Ok(Self::WrongType),
            Error::Refused(text) if text.contains("NOAUTH") => Err(error),
            Error::Refused(text) if text.contains("to access") => Ok(Self::KeyDenied),
            _ if error.is_transient() => Err(error),
            _ => Ok(Self::CommandRefused(error)),
        }
    }
}
