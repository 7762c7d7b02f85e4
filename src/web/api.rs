//! The JSON API.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::body::Bytes;
use hyper::header::RETRY_AFTER;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::form_urlencoded;

use super::reply::{self, JSON, Reply};
use crate::agent::Agent;
use crate::agent::view::{Query, TargetStatus};

/// The most memory that large responses may hold while their clients read them.
const UNSENT_BUDGET: usize = 32 << 20;
/// Responses up to this size, the status page's among them, are never refused.
const SMALL_RESPONSE: usize = 128 << 10;

#[derive(Clone, Copy)]
pub(super) enum Endpoint {
    Locks,
    Lock,
    Events,
    Status,
}

impl Endpoint {
    pub fn at(path: &str) -> Option<Self> {
        match path {
            "/api/locks" => Some(Self::Locks),
            "/api/lock" => Some(Self::Lock),
            "/api/events" => Some(Self::Events),
            "/api/status" => Some(Self::Status),
            _ => None,
        }
    }
}

#[derive(Serialize)]
struct Status {
    version: &'static str,
    /// The agent's clock, so that a viewer with another one can tell the age of an event.
    now_ms: u128,
    ready: bool,
    targets: Vec<TargetStatus>,
}

pub(super) struct Api {
    agent: Agent,
    unsent: Arc<Semaphore>,
}

impl Api {
    pub fn new(agent: Agent) -> Self {
        Self {
            agent,
            unsent: Arc::new(Semaphore::new(UNSENT_BUDGET)),
        }
    }

    pub fn answer(&self, endpoint: Endpoint, query: &str) -> Reply {
        let answer = match endpoint {
            Endpoint::Locks => locks_query(query).map(|query| self.json(&self.agent.locks(&query))),
            Endpoint::Lock => self.lock(query),
            Endpoint::Events => self.events(query),
            Endpoint::Status => Ok(self.json(&Status {
                version: env!("CARGO_PKG_VERSION"),
                now_ms: std::time::UNIX_EPOCH
                    .elapsed()
                    .unwrap_or_default()
                    .as_millis(),
                ready: self.agent.ready(),
                targets: self.agent.targets(),
            })),
        };
        answer.unwrap_or_else(|problem| reply::json_error(StatusCode::BAD_REQUEST, &problem))
    }

    fn lock(&self, query: &str) -> Result<Reply, String> {
        let [id, key, target] = parameters(query, ["id", "key", "target"])?;
        let id = id
            .or_else(|| key.map(|key| utf8_percent_encode(&key, NON_ALPHANUMERIC).to_string()))
            .ok_or("name the lock with key, or with its id from /api/locks")?;
        Ok(match self.agent.lock(target.as_deref(), &id) {
            Some(detail) => self.json(&detail),
            None => reply::json_error(StatusCode::NOT_FOUND, "no such lock, now or recently"),
        })
    }

    fn events(&self, query: &str) -> Result<Reply, String> {
        let [limit] = parameters(query, ["limit"])?;
        let limit = number("limit", limit)?.unwrap_or(usize::MAX);
        let mut recent = self.agent.events();
        recent.events.truncate(limit);
        recent.incidents.truncate(limit);
        Ok(self.json(&recent))
    }

    fn json(&self, value: &impl Serialize) -> Reply {
        let bytes = serde_json::to_vec(value).expect("the views have only string keys");
        if bytes.len() <= SMALL_RESPONSE {
            return reply::with_body(StatusCode::OK, JSON, bytes);
        }
        match Arc::clone(&self.unsent).try_acquire_many_owned(bytes.len().min(UNSENT_BUDGET) as u32)
        {
            Ok(_share) => reply::with_body(
                StatusCode::OK,
                JSON,
                Bytes::from_owner(Unsent { bytes, _share }),
            ),
            Err(_) => {
                let message =
                    "other large responses are still being read; retry, or lower the limit";
                reply::with_header(
                    reply::json_error(StatusCode::SERVICE_UNAVAILABLE, message),
                    RETRY_AFTER,
                    "1",
                )
            }
        }
    }
}

/// A body that gives its share of the budget back once it is written or abandoned.
struct Unsent {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn locks_query(query: &str) -> Result<Query, String> {
    let [search, state, group, target, offset, limit] = parameters(
        query,
        ["search", "state", "group", "target", "offset", "limit"],
    )?;
    let limit = number("limit", limit)?.unwrap_or(Query::MAX_LIMIT);
    if limit > Query::MAX_LIMIT {
        return Err(format!(
            "limit: at most {}; follow next_offset for the rest",
            Query::MAX_LIMIT
        ));
    }
    Ok(Query {
        search: search.unwrap_or_default(),
        state: state
            .map(|state| state.parse())
            .transpose()
            .map_err(|problem| format!("state: {problem}"))?,
        group,
        target,
        offset: number("offset", offset)?.unwrap_or(0),
        limit,
    })
}

/// The value of each of `names`. Any other is an error: a misspelt filter must not look applied.
fn parameters<const N: usize>(
    query: &str,
    names: [&str; N],
) -> Result<[Option<String>; N], String> {
    let mut values = [const { None }; N];
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        let known = names.iter().position(|known| *known == name);
        let index =
            known.ok_or_else(|| format!("unknown parameter {name:?}; use {}", names.join(", ")))?;
        values[index] = Some(value.into_owned()).filter(|value| !value.is_empty());
    }
    Ok(values)
}

fn number(name: &str, text: Option<String>) -> Result<Option<usize>, String> {
    text.map(|text| {
        text.parse()
            .map_err(|_| format!("{name}: {text:?} is not a whole number"))
    })
    .transpose()
}
