//! The names of the keys and channels around a lock.
//!
//! Redisson's names are its wire format. lockdog's own start with the client's key prefix, so that
//! an ACL for that prefix covers them.

use super::topology::hash_tag;

/// Starts the channel on which a mutex's release is announced.
pub const MUTEX_CHANNEL: &str = "redisson_lock__channel:";
/// Starts the channel on which a read-write lock's release is announced.
pub const RWLOCK_CHANNEL: &str = "redisson_rwlock:";
/// Starts the list of a fair lock's waiters.
pub const FAIR_QUEUE: &str = "redisson_lock_queue:";
/// Starts the sorted set of a fair lock's waiters, scored by Redisson's deadlines.
pub const FAIR_DEADLINES: &str = "redisson_lock_timeout:";
/// Starts a fenced lock's counter.
pub const FENCING_COUNTER: &str = "redisson_lock_token:";
/// After the prefix, starts the sorted set that says until when each lockdog waiter counts as alive.
pub const FAIR_LIVENESS: &str = "lockdog:waiters:";
/// After the prefix, starts the key by which a waiting writer holds back new readers.
pub const WRITER_INTENT: &str = "lockdog:writer:";
/// After the prefix, starts a client's report. The client's id follows.
pub const CLIENT_REPORT: &str = "lockdog:client:";
/// Starts the channel that tells a client which of its holders was revoked. The client's id follows.
pub const REVOKED_CHANNEL: &str = "lockdog:revoked:";
/// Follows the owner in the field of a write hold.
pub const WRITE_FIELD: &str = ":write";
/// Ends the field of a hold that is over, while its key stays for the rest of a minimum hold.
pub const DONE_FIELD: &str = ":done";
/// Stands between the owner and the hold's number in the key of a read share.
pub const READ_SHARE: &str = ":rwlock_timeout:";

/// `start`, followed by the lock's key in the form that keeps both in one cluster slot.
pub fn beside(start: &str, key: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    write_beside(&mut name, start, key);
    name
}

/// Appends [`beside`] to `name`.
pub fn write_beside(name: &mut Vec<u8>, start: &str, key: &[u8]) {
    name.extend_from_slice(start.as_bytes());
    if key.contains(&b'{') {
        name.extend_from_slice(key);
    } else {
        name.push(b'{');
        name.extend_from_slice(key);
        name.push(b'}');
    }
}

/// Whether the names that [`beside`] makes fall into the slot of `key`.
pub fn keeps_one_slot(key: &[u8]) -> bool {
    hash_tag(key).is_some() || !key.iter().any(|byte| matches!(byte, b'{' | b'}'))
}

/// The channel on which one waiter of a fair lock is told that its turn has come.
pub fn fair_channel(key: &[u8], owner: &[u8]) -> Vec<u8> {
    [&beside(MUTEX_CHANNEL, key), &b":"[..], owner].concat()
}

/// The key whose TTL is the lease of `owner`'s first read share.
pub fn read_share(key: &[u8], owner: &[u8]) -> Vec<u8> {
    [
        &beside("", key),
        &b":"[..],
        owner,
        READ_SHARE.as_bytes(),
        b"1",
    ]
    .concat()
}

/// Whether `text` has the form of a Redisson or lockdog owner, `<client UUID>:<number>`.
pub fn is_owner(text: &str) -> bool {
    text.split_once(':').is_some_and(|(client, number)| {
        uuid::Uuid::try_parse(client).is_ok() && number.parse::<i64>().is_ok()
    })
}
