//! One close look at one key, for the person who is about to remove its hold.

use std::time::Duration;

use redis::{Cmd, FromRedisValue, Value, cmd};

use super::Target;
use super::formats::{self, Filter, Layout, MAX_MEMBERS, Name, Reading, SAMPLED_MEMBERS, Who};
use super::picture::Clients;
use super::view::Kind;
use crate::store::{self, Store, layout};
use crate::telemetry::report::{Report, SIZE_LIMIT};

/// How many of a shared lock's holders are named.
const NAMED_HOLDERS: usize = 10;

/// Why a key shows no hold.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such key.
    #[error("nobody holds it")]
    Free,
    /// It holds something else.
    #[error("it is not a lock: {0}")]
    NotALock(String),
    /// Redis failed.
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// A lock's holders at one moment.
pub struct Held {
    /// The kind of lock.
    pub kind: Kind,
    /// The library whose format it has.
    pub library: &'static str,
    /// Time to its deadline; none without a TTL.
    pub ttl: Option<Duration>,
    /// The first few holders, in words.
    pub names: Vec<String>,
    /// How many holders there are.
    pub holders: usize,
    /// What [`store::revoke`] takes to remove exactly these holds. They are secrets.
    pub tokens: Vec<Vec<u8>>,
}

/// Reads the lock at `key`, which must be one by the rules that the agent follows.
pub async fn inspect(store: &Store, target: &Target, key: &[u8]) -> Result<Held, Error> {
    let not_a_lock = |why: &str| Error::NotALock(why.into());
    let type_name: String = ask(store, key, cmd("TYPE").arg(key)).await?;
    if type_name == "none" {
        return Err(Error::Free);
    }
    let layout = Layout::of_type(type_name.as_bytes())
        .ok_or_else(|| not_a_lock(&format!("it is a {type_name}")))?;
    let name = Filter::new(target, &[]).classify(key);
    let unnamed = || {
        not_a_lock("neither its name nor its value is a lock's; if it is one, name it with --match")
    };
    match name {
        Name::Lock => {}
        Name::Plain if layout == Layout::Hash => {}
        Name::Plain => return Err(unnamed()),
        _ => {
            return Err(not_a_lock(
                "it is a helper key, or outside the configured patterns",
            ));
        }
    }

    let tokens = read_tokens(store, key, layout).await?;
    let ttl = match ask::<i64>(store, key, cmd("PTTL").arg(key)).await? {
        -2 => return Err(Error::Free),
        pttl => u64::try_from(pttl).ok().map(Duration::from_millis),
    };
    let reading = formats::read(
        key,
        layout,
        &tokens.iter().map(Vec::as_slice).collect::<Vec<_>>(),
    )
    .map_err(|_| not_a_lock("no lock has such a value"))?;
    if name == Name::Plain && !reading.library.is_redisson() {
        return Err(unnamed());
    }

    let mut holders = vec![reading.clone()];
    if matches!(reading.kind, Kind::Read | Kind::Semaphore) {
        let each = tokens
            .iter()
            .filter_map(|token| formats::read(key, layout, &[token]).ok());
        holders = each.take(NAMED_HOLDERS).collect();
    }
    Ok(Held {
        kind: reading.kind,
        library: reading.library_name(),
        ttl,
        names: name_holders(store, target, &holders).await,
        holders: reading.holders as usize,
        tokens: tokens
            .into_iter()
            .filter(|token| layout != Layout::Hash || token != b"mode")
            .collect(),
    })
}

/// All of a key's tokens, once a sample has shown that they are few.
async fn read_tokens(store: &Store, key: &[u8], layout: Layout) -> Result<Vec<Vec<u8>>, Error> {
    if layout == Layout::String {
        return Ok(vec![ask(store, key, &layout.sample(key)).await?]);
    }
    let sample: Vec<Vec<u8>> = ask(store, key, &layout.sample(key)).await?;
    if sample.len() < SAMPLED_MEMBERS {
        return Ok(sample);
    }
    let (count, all) = match layout {
        Layout::Hash => (
            cmd("HLEN").arg(key).take(),
            cmd("HRANDFIELD").arg(key).arg(MAX_MEMBERS).take(),
        ),
        _ => (
            cmd("ZCARD").arg(key).take(),
            cmd("ZRANGE").arg(key).arg(0).arg(MAX_MEMBERS).take(),
        ),
    };
    if ask::<u64>(store, key, &count).await? > MAX_MEMBERS.into() {
        return Err(Error::NotALock("it is far too large".into()));
    }
    ask(store, key, &all).await
}

/// A report that cannot be read only leaves its holder with a shorter name.
async fn name_holders(store: &Store, target: &Target, holders: &[Reading]) -> Vec<String> {
    let mut clients = Clients::new(&target.name);
    for reading in holders {
        let Who::Owner(client, _) = &reading.holder.who else {
            continue;
        };
        let key = format!("{}{}{client}", target.prefix, layout::CLIENT_REPORT);
        let bytes = ask::<Vec<u8>>(
            store,
            key.as_bytes(),
            cmd("GETRANGE").arg(&key).arg(0).arg(SIZE_LIMIT),
        )
        .await;
        if let Some(report) = bytes.ok().and_then(|bytes| Report::parse(&bytes).ok()) {
            clients.observe(report, Duration::ZERO);
        }
    }
    holders
        .iter()
        .filter_map(|reading| clients.name(&reading.holder))
        .collect()
}

async fn ask<T: FromRedisValue>(store: &Store, key: &[u8], command: &Cmd) -> Result<T, Error> {
    let reply: Value = store.call(key, command).await?;
    T::from_redis_value(reply).map_err(|_| Error::NotALock("Redis gave an unexpected reply".into()))
}
