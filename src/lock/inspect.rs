//! Looking at a lock from outside any hold, and removing holders.

use std::time::Duration;

use futures_util::future::join_all;
use redis::FromRedisValue;

use super::{Error, Result, hold::Keys, shared::Shared};
use crate::store::{self, Script, Store, layout};

static INSPECT: Script = Script::new(include_str!("inspect.lua"));

/// Who held a lock at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// None if it is free, and several for readers or for the names of a multi-lock.
    pub holders: Vec<Holder>,
}

/// One hold on one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The lock's key.
    pub key: String,
    /// `<client UUID>:<number>`, as [`Guard::holder`](crate::Guard::holder) gives it.
    pub id: String,
    /// Whether this is the write side of a read-write lock.
    pub writes: bool,
    /// How long the hold lasts unless it is renewed, or `None` if it has no TTL.
    pub remaining: Option<Duration>,
}

impl Status {
    /// Whether anyone holds the lock.
    pub fn is_locked(&self) -> bool {
        !self.holders.is_empty()
    }

    /// The longest that any hold lasts unless it is renewed.
    pub fn remaining(&self) -> Option<Duration> {
        self.holders
            .iter()
            .filter_map(|holder| holder.remaining)
            .max()
    }
}

/// The holders that a majority of the servers have.
pub(super) async fn status(shared: &Shared, keys: &Keys) -> Result<Status> {
    let mut holders = Vec::new();
    for mut seen in on_each(shared, keys, holders_of)
        .await?
        .into_iter()
        .map(|answers| answers.concat())
    {
        seen.sort_by(|a, b| (&a.id, a.writes, b.remaining).cmp(&(&b.id, b.writes, a.remaining)));
        let copies = seen.chunk_by(|a, b| (&a.id, a.writes) == (&b.id, b.writes));
        holders.extend(
            copies
                .filter_map(|copies| copies.get(shared.servers.len() / 2))
                .cloned(),
        );
    }
    Ok(Status { holders })
}

/// The holders that any server has.
pub(super) async fn every_holder(shared: &Shared, keys: &Keys) -> Result<Vec<Vec<u8>>> {
    let holders = on_each(shared, keys, holders_of)
        .await?
        .into_iter()
        .flatten()
        .flatten();
    let mut ids: Vec<_> = holders.map(|holder| holder.id.into_bytes()).collect();
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

pub(super) async fn revoke(shared: &Shared, keys: &Keys, holders: &[Vec<u8>]) -> Result<bool> {
    let removed = on_each(shared, keys, |store, key| {
        store::revoke(store, key.as_bytes(), holders)
    })
    .await?;
    Ok(removed.iter().flatten().any(|removed| !removed.is_empty()))
}

/// For each key, the answers of the servers, of which a majority must give one.
async fn on_each<'a, T, F>(
    shared: &'a Shared,
    keys: &'a Keys,
    ask: impl Fn(&'a Store, &'a str) -> F,
) -> Result<Vec<Vec<T>>>
where
    F: Future<Output = store::Result<T>>,
{
    let ask_all = |key: &'a str| {
        join_all(
            shared
                .servers
                .iter()
                .map(|server| ask(server.store(), key))
                .collect::<Vec<_>>(),
        )
    };
    let asked: Vec<_> = keys.iter().map(|key| ask_all(key)).collect();
    let per_key = join_all(asked)
        .await
        .into_iter()
        .zip(keys.iter())
        .map(|(answers, key)| {
            let error = answers
                .iter()
                .find_map(|answer| answer.as_ref().err().cloned());
            let answers: Vec<_> = answers.into_iter().flatten().collect();
            match error {
                Some(error) if answers.len() <= shared.servers.len() / 2 => {
                    Err(Error::from_store(error, key))
                }
                _ => Ok(answers),
            }
        });
    per_key.collect()
}

async fn holders_of(store: &Store, key: &str) -> store::Result<Vec<Holder>> {
    let not_a_lock = || store::Error::WrongType("it is a hash whose fields are not holders".into());
    let reply = store
        .eval(
            &INSPECT,
            &[key.as_bytes()],
            &[&layout::beside("", key.as_bytes())],
        )
        .await?;
    let holder = |entry: redis::Value| {
        let (field, ttl) = <(String, i64)>::from_redis_value(entry).map_err(|_| not_a_lock())?;
        let field = field.trim_end_matches(layout::DONE_FIELD);
        let id = field.trim_end_matches(layout::WRITE_FIELD);
        let remaining = u64::try_from(ttl).ok().map(Duration::from_millis);
        let holder = Holder {
            key: key.to_owned(),
            id: id.to_owned(),
            writes: id.len() < field.len(),
            remaining,
        };
        layout::is_owner(id)
            .then_some(holder)
            .ok_or_else(not_a_lock)
    };
    reply
        .into_sequence()
        .unwrap_or_default()
        .into_iter()
        .map(holder)
        .collect()
}
