use redis::{FromRedisValue, cmd, pipe};

use super::{Result, Script, Store, layout};

static REVOKE: Script = Script::new(include_str!("revoke.lua"));

/// Removes exactly these holders from the lock at `key`, and returns those that it found. A holder
/// is a hash's field, a sorted set's member, or a string's value.
///
/// It wakes Redisson's and lockdog's waiters, and tells a lockdog holder at once. Both are best
/// effort: waiters poll, and holders find out at their next renewal.
pub async fn revoke(store: &Store, key: &[u8], holders: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
    let args: Vec<_> = holders.iter().map(Vec::as_slice).collect();
    let reply = store.eval(&REVOKE, &[key], &args).await?;
    let removed = Vec::<Vec<u8>>::from_redis_value(reply).unwrap_or_default();
    if !removed.is_empty()
        && let Err(error) = announce(store, key, &removed).await
    {
        tracing::warn!(%error, "a lock was revoked, but its waiters could not be woken");
    }
    Ok(removed)
}

async fn announce(store: &Store, key: &[u8], removed: &[Vec<u8>]) -> Result<()> {
    let topology = store.topology().await?;
    let publish = topology.publish_command();
    let mut messages = pipe();
    // The holder hears first, so that it has a head start on whoever takes over.
    for holder in removed
        .iter()
        .filter_map(|holder| str::from_utf8(holder).ok())
    {
        let owner = holder.trim_end_matches(layout::WRITE_FIELD);
        if let Some((client, _)) = owner.split_once(':').filter(|_| layout::is_owner(owner)) {
            messages
                .cmd("PUBLISH")
                .arg(format!("{}{client}", layout::REVOKED_CHANNEL))
                .arg(owner);
        }
    }
    messages
        .cmd(publish)
        .arg(layout::beside(layout::MUTEX_CHANNEL, key))
        .arg(0);
    messages
        .cmd(publish)
        .arg(layout::beside(layout::RWLOCK_CHANNEL, key))
        .arg(1);
    let node = topology.node_for(key)?;
    node.pipeline(&messages).await?;

    // An ACL may deny the queue to users of other lock kinds.
    let head = node
        .call(
            cmd("LINDEX")
                .arg(layout::beside(layout::FAIR_QUEUE, key))
                .arg(0),
        )
        .await;
    if let Ok(redis::Value::BulkString(head)) = head {
        node.call(cmd(publish).arg(layout::fair_channel(key, &head)).arg(0))
            .await?;
    }
    Ok(())
}
