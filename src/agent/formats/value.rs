//! What a key's value says: whether it is a lock, of which kind and library, and whose.

use redis::{Cmd, cmd};

use super::holder::{self, Holder, Who};
use super::libraries::{LIBRARIES, Layout, Library, Token};
use crate::agent::judge::Habits;
use crate::agent::view::{Kind, named};

/// No library's token comes near this.
const MAX_TOKEN_BYTES: usize = 512;
/// How many fields or members one read takes. A key that gives this many may have more.
pub const SAMPLED_MEMBERS: usize = 64;
/// A key with more holders than this is some other data.
pub const MAX_MEMBERS: u32 = 10_000;

named! {
    /// Why a matching key is left alone.
    Skip {
        /// No lock has its type.
        WrongType = "wrong_type",
        /// Its name or value is too large for a lock's.
        TooLarge = "too_large",
        /// Its value is no lock's.
        NotALock = "not_a_lock",
        /// The ACL denies it.
        Denied = "denied",
        /// It is named as a client report, but is none.
        MalformedReport = "malformed_report",
    }
}

/// A lock, as its value describes it.
#[derive(Clone, Debug)]
pub struct Reading {
    /// Whose format it has.
    pub library: &'static Library,
    /// Its kind.
    pub kind: Kind,
    /// Its holder; of several, the one whose token sorts first.
    pub holder: Holder,
    /// How many hold it.
    pub holders: u32,
    /// Whether the holder has marked the hold as over.
    pub done: bool,
}

impl Reading {
    /// Whether several can hold it at once.
    pub fn is_shared(&self) -> bool {
        matches!(self.kind, Kind::Read | Kind::Semaphore | Kind::Multi)
    }

    /// Its library. lockdog writes Redisson's format, under client ids of another UUID version.
    pub fn library_name(&self) -> &'static str {
        match &self.holder.who {
            Who::Owner(client, _) if client.get_version_num() == 8 => "lockdog",
            _ => self.library.name,
        }
    }

    /// How it is likely to renew.
    pub fn habits(&self) -> Habits {
        Habits {
            shared: self.is_shared(),
            ..self.library.habits
        }
    }
}

impl Layout {
    /// The command that reads a bounded sample of a key's tokens.
    pub fn sample(self, key: &[u8]) -> Cmd {
        match self {
            Self::String => cmd("GETRANGE").arg(key).arg(0).arg(MAX_TOKEN_BYTES).take(),
            Self::Hash => cmd("HRANDFIELD").arg(key).arg(SAMPLED_MEMBERS).take(),
            Self::SortedSet => cmd("ZRANGE")
                .arg(key)
                .arg(0)
                .arg(SAMPLED_MEMBERS - 1)
                .take(),
        }
    }
}

/// Reads a key's tokens: a string's value, a hash's fields or a sorted set's members.
pub fn read(key: &[u8], layout: Layout, tokens: &[&[u8]]) -> Result<Reading, Skip> {
    if tokens.iter().any(|token| token.len() > MAX_TOKEN_BYTES) {
        return Err(Skip::TooLarge);
    }
    let has = |marker: &[u8]| tokens.contains(&marker);
    let is_holder = |token: &&[u8]| match layout {
        Layout::String => true,
        Layout::Hash => *token != b"mode",
        Layout::SortedSet => *token != b"__write__",
    };
    let holders = tokens.iter().copied().filter(is_holder);
    let first = holders.clone().min().ok_or(Skip::NotALock)?;
    if layout == Layout::Hash && holders.clone().any(|field| field.ends_with(b":lock_count")) {
        return read_multi_lock(tokens);
    }
    let library = LIBRARIES
        .iter()
        .filter(|library| library.layout == layout && library.names(key))
        .find(|library| holders.clone().all(|token| library.token.fits(token)))
        .ok_or(Skip::NotALock)?;
    let owners = holders
        .clone()
        .filter(|_| library.is_redisson())
        .filter_map(holder::owner);
    let writer = owners
        .filter(|owner| owner.writes)
        .min_by_key(|owner| (owner.bare, owner.done));
    let count = holders.clone().count();
    let kind = match layout {
        Layout::Hash if writer.is_some() => Kind::Write,
        Layout::Hash if library.is_redisson() && (has(b"mode") || count > 1) => Kind::Read,
        Layout::Hash if tokens.len() > 1 && library.affixes == ("", "") => {
            return Err(Skip::NotALock);
        }
        Layout::SortedSet if has(b"__write__") => Kind::Mutex,
        Layout::SortedSet if library.token != Token::Any => Kind::Read,
        Layout::SortedSet => Kind::Semaphore,
        _ => Kind::Mutex,
    };
    let owner = writer.or_else(|| holder::owner(first).filter(|_| library.is_redisson()));
    let token = owner.map_or(first, |owner| owner.bare);
    let mut holder = Holder::new(token, library.token, library.is_redisson());
    if tokens.len() >= SAMPLED_MEMBERS {
        // Each sample of a larger set differs, which must not pass for a change of holders.
        holder.fingerprint = 0;
    } else if count > 1 && kind != Kind::Write {
        holder.fingerprint = holders.map(holder::fingerprint).fold(0, u64::wrapping_add);
    }
    let holders = if kind == Kind::Write { 1 } else { count as u32 };
    let done = holders == 1 && owner.is_some_and(|owner| owner.done);
    Ok(Reading {
        library,
        kind,
        holder,
        holders,
        done,
    })
}

/// Redisson's `FasterMultiLock` has three fields for each item, one `<item>:<owner>:lock_count`.
fn read_multi_lock(fields: &[&[u8]]) -> Result<Reading, Skip> {
    let owners = fields.iter().filter_map(|field| {
        let field = field.strip_suffix(b":lock_count")?;
        let item_end = field.iter().position(|&byte| byte == b':')?;
        Some(&field[item_end + 1..]).filter(|owner| Token::Owner.fits(owner))
    });
    let first = owners.clone().min().ok_or(Skip::NotALock)?;
    let library = LIBRARIES
        .iter()
        .find(|library| library.is_redisson())
        .ok_or(Skip::NotALock)?;
    let holder = Holder::new(first, Token::Owner, true);
    Ok(Reading {
        library,
        kind: Kind::Multi,
        holder,
        holders: owners.count() as u32,
        done: false,
    })
}

/// A lock whose value the server will not show.
pub fn unread(layout: Layout) -> Option<Reading> {
    let generic = |library: &&Library| library.token == Token::Any && library.affixes == ("", "");
    let library = LIBRARIES
        .iter()
        .filter(generic)
        .find(|library| library.layout == layout)?;
    let holder = Holder {
        fingerprint: 0,
        who: Who::Unread,
    };
    Some(Reading {
        library,
        kind: Kind::Mutex,
        holder,
        holders: 1,
        done: false,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UUID: &str = "6f1c2a34-5b6d-4e7f-8a9b-0c1d2e3f4a5b";
    const HEX: &str = "0123456789abcdef0123456789abcdef";

    fn reading(key: &str, layout: Layout, tokens: &[&str]) -> Result<Reading, Skip> {
        let tokens: Vec<_> = tokens.iter().map(|token| token.as_bytes()).collect();
        read(key.as_bytes(), layout, &tokens)
    }

    #[test]
    fn each_library_is_told_by_its_key_and_token() {
        let (job, added, process) = (
            format!("{UUID}:7"),
            format!("ADDED:2027-01-04T10:00:00Z@web-1:{UUID}"),
            format!("my_host_42_{HEX}"),
        );
        for (key, token, library) in [
            ("bull:mail:17:lock", &*job, "bullmq"),
            ("rueidislock:0:a", "anything", "rueidislock"),
            ("redbeat::lock", HEX, "celery-redbeat"),
            ("job-lock:default:a", &added, "shedlock"),
            ("a", &process, "distributedlock"),
            ("mutex:a", UUID, "redis-semaphore"),
            ("registry:a", UUID, "spring-integration"),
            ("a", HEX, "redis-py/redlock"),
            ("a", "q83vEjRWeJCrze8SNFZ4kA==", "redsync/redislock"),
            ("lock:a", "q83vEjRWeJCrze8SNFZ4kA+/", "python-redis-lock"),
            ("a", "q83vEjRWeJCrze8S", "laravel"),
            ("a", "1", "unknown"),
        ] {
            assert_eq!(
                reading(key, Layout::String, &[token]).unwrap().library.name,
                library
            );
        }
        let who = |token: &str| reading("a", Layout::String, &[token]).unwrap().holder.who;
        assert_eq!(who(&added), Who::Host("web-1".into(), None));
        assert_eq!(who(&process), Who::Host("my_host".into(), Some(42)));
    }

    #[test]
    fn hashes_and_sorted_sets_show_their_kind() {
        let (one, two, writer) = (
            format!("{UUID}:1"),
            format!("{UUID}:2"),
            format!("{UUID}:2:write"),
        );
        let (item, symfony) = (
            format!("aGFzaA==:{one}:lock_count"),
            format!("{}=", "A".repeat(43)),
        );
        for (key, layout, tokens, kind, holders) in [
            ("a", Layout::Hash, vec![&*one], Kind::Mutex, 1),
            ("a", Layout::Hash, vec!["mode", &one, &two], Kind::Read, 2),
            (
                "a",
                Layout::Hash,
                vec!["mode", &two, &writer],
                Kind::Write,
                1,
            ),
            ("a", Layout::Hash, vec!["aGFzaA==", &item], Kind::Multi, 1),
            (
                "uniquejobs:1:LOCKED",
                Layout::Hash,
                vec!["job"],
                Kind::Mutex,
                1,
            ),
            (
                "semaphore:a",
                Layout::SortedSet,
                vec![UUID, HEX],
                Kind::Semaphore,
                2,
            ),
            (
                "a",
                Layout::SortedSet,
                vec![&symfony, "__write__"],
                Kind::Mutex,
                1,
            ),
        ] {
            let reading = reading(key, layout, &tokens).unwrap();
            assert_eq!(
                (reading.kind, reading.holders),
                (kind, holders),
                "{tokens:?}"
            );
        }
    }

    #[test]
    fn other_data_is_refused() {
        let skip = |layout, tokens: &[&str]| reading("lock:a", layout, tokens).unwrap_err();
        assert_eq!(skip(Layout::Hash, &["name", "email"]), Skip::NotALock);
        assert_eq!(skip(Layout::Hash, &["mode"]), Skip::NotALock);
        assert_eq!(skip(Layout::SortedSet, &["alice"]), Skip::NotALock);
        assert_eq!(skip(Layout::String, &[&"x".repeat(513)]), Skip::TooLarge);
    }

    #[test]
    fn a_finished_hold_keeps_its_holder() {
        let held = reading("a", Layout::Hash, &[&format!("{UUID}:1")]).unwrap();
        let done = reading("a", Layout::Hash, &[&format!("{UUID}:1:done")]).unwrap();
        assert_eq!(
            (held.done, done.done, &held.holder),
            (false, true, &done.holder)
        );
    }

    fn tokens() -> impl Strategy<Value = Vec<u8>> {
        let shaped = format!(
            "(ADDED:.{{0,9}}@)?({UUID}|.{{0,40}})(:-?[0-9]{{1,21}}|_[0-9]{{1,11}}_{HEX})?(:write|:done|:lock_count|=)*"
        );
        let shaped = proptest::string::string_regex(&shaped)
            .unwrap()
            .prop_map(String::into_bytes);
        prop_oneof![shaped, proptest::collection::vec(any::<u8>(), 0..60)]
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_string_never_shows_its_secret(token in tokens()) {
            let reading = read(b"bull:q:1:lock", Layout::String, &[&token]).unwrap();
            let shown = reading.holder.to_string();
            prop_assert!(shown.len() == 9 && shown.starts_with('#'), "{shown}");
            prop_assert!(!matches!(reading.holder.who, Who::Owner(..)));
        }

        #[test]
        fn the_order_of_fields_does_not_matter(mut fields in proptest::collection::vec(tokens(), 0..4)) {
            let summary = |fields: &[Vec<u8>]| {
                let fields: Vec<_> = fields.iter().map(Vec::as_slice).collect();
                read(b"a", Layout::Hash, &fields).map(|it| (it.kind, it.holders, it.holder))
            };
            let forwards = summary(&fields);
            fields.reverse();
            prop_assert_eq!(forwards, summary(&fields));
        }

        #[test]
        fn a_redisson_owner_is_shown_whole(client: u128, thread: i64) {
            let owner = format!("{}:{thread}", uuid::Uuid::from_u128(client));
            prop_assert_eq!(reading("a", Layout::Hash, &[&owner]).unwrap().holder.to_string(), owner);
        }
    }
}
