//! What a key's name says about it.

use crate::agent::{GroupSettings, Target};
use crate::store::{glob, layout};

/// Longer names are data in their own right, not locks.
const MAX_KEY_BYTES: usize = 4096;

/// A key with one of these as a whole word is taken for a lock.
const LOCK_WORDS: &[&str] = &[
    "lock",
    "locks",
    "mutex",
    "mutexes",
    "redlock",
    "rueidislock",
    "rwlock",
    "semaphore",
    "shedlock",
];

/// Keys that contain one of these serve a lock without being one.
const HELPER_MARKS: &[&str] = &[
    layout::FAIR_DEADLINES,
    layout::FAIR_LIVENESS,
    layout::WRITER_INTENT,
    layout::READ_SHARE,
    "redisson_unlock_latch:",
    "lock-signal:",
    "}:timeout",
];

/// What a key may be, by its name alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name<'a> {
    /// It matches a pattern or has a lock's word in it.
    Lock,
    /// It would be a lock's name, but is too long.
    Overlong,
    /// It says nothing, so the key is a lock only if it is a Redisson hash.
    Plain,
    /// A lockdog client's report.
    Report,
    /// The queue of the fair lock with this tagged name.
    FairQueue(&'a [u8]),
    /// A fenced lock's counter.
    FencingCounter,
    /// Of no interest.
    Other,
}

/// Sorts a target's keys by name.
#[derive(Debug)]
pub struct Filter {
    prefix: String,
    patterns: Vec<String>,
    /// The groups' patterns up to the last ignored one, each with whether it is ignored.
    groups: Vec<(String, bool)>,
}

impl Filter {
    /// The filter for one target.
    pub fn new(target: &Target, groups: &[GroupSettings]) -> Self {
        let relevant = groups
            .iter()
            .rposition(|group| group.ignore)
            .map_or(0, |last| last + 1);
        Self {
            prefix: target.prefix.clone(),
            patterns: target.patterns.clone(),
            groups: groups[..relevant]
                .iter()
                .map(|it| (it.pattern.clone(), it.ignore))
                .collect(),
        }
    }

    /// What the key may be.
    pub fn classify<'a>(&self, key: &'a [u8]) -> Name<'a> {
        if let Some(tagged) = key.strip_prefix(layout::FAIR_QUEUE.as_bytes()) {
            return Name::FairQueue(tagged);
        }
        if key.starts_with(layout::FENCING_COUNTER.as_bytes()) {
            return Name::FencingCounter;
        }
        if !key.starts_with(self.prefix.as_bytes()) {
            return Name::Other;
        }
        if is_report(key) {
            return Name::Report;
        }
        let matches = |pattern: &String| glob::matches(pattern.as_bytes(), key);
        let name = if self.patterns.is_empty() {
            if has_lock_word(key) {
                Name::Lock
            } else {
                Name::Plain
            }
        } else if self.patterns.iter().any(matches) {
            Name::Lock
        } else {
            return Name::Other;
        };
        let ignored = self
            .groups
            .iter()
            .find(|(pattern, _)| matches(pattern))
            .is_some_and(|it| it.1);
        match name {
            _ if ignored => Name::Other,
            Name::Lock if HELPER_MARKS.iter().any(|mark| contains(key, mark)) => Name::Other,
            Name::Lock if key.len() > MAX_KEY_BYTES => Name::Overlong,
            _ if key.len() > MAX_KEY_BYTES => Name::Other,
            name => name,
        }
    }

    /// Whether keys with plain names are examined, as they are unless patterns are given.
    pub fn is_automatic(&self) -> bool {
        self.patterns.is_empty()
    }

    /// The patterns that each name one key, which can be found without `SCAN`.
    pub fn exact_keys(&self) -> impl Iterator<Item = &str> {
        self.patterns
            .iter()
            .map(String::as_str)
            .filter(|pattern| literal_head(pattern) == *pattern)
    }

    /// Whether [`Self::exact_keys`] are all the locks there can be.
    pub fn is_exact(&self) -> bool {
        !self.is_automatic() && self.exact_keys().count() == self.patterns.len()
    }
}

/// What every key that matches `pattern` starts with.
pub fn literal_head(pattern: &str) -> &str {
    pattern
        .split(['*', '?', '[', '\\'])
        .next()
        .unwrap_or_default()
}

fn is_report(key: &[u8]) -> bool {
    const UUID_LENGTH: usize = 36;
    let marked = |head: &[u8]| head.ends_with(layout::CLIENT_REPORT.as_bytes());
    key.starts_with(layout::CLIENT_REPORT.as_bytes())
        || key
            .len()
            .checked_sub(UUID_LENGTH)
            .is_some_and(|head| marked(&key[..head]))
}

fn contains(key: &[u8], mark: &str) -> bool {
    let mark = mark.as_bytes();
    key.windows(mark.len())
        .any(|window| window[0] == mark[0] && window == mark)
}

/// Words end at anything but a letter, and where camel case starts a new one.
fn has_lock_word(key: &[u8]) -> bool {
    let is_lock_word = |word: &[u8]| {
        word.len() >= 4
            && LOCK_WORDS
                .iter()
                .any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
    };
    let mut start = 0;
    for (at, byte) in key.iter().enumerate() {
        if !byte.is_ascii_alphabetic() {
            if is_lock_word(&key[start..at]) {
                return true;
            }
            start = at + 1;
        } else if byte.is_ascii_uppercase() && at > start {
            let ends_acronym = key.get(at + 1).is_some_and(u8::is_ascii_lowercase);
            if key[at - 1].is_ascii_lowercase() || ends_acronym {
                if is_lock_word(&key[start..at]) {
                    return true;
                }
                start = at;
            }
        }
    }
    is_lock_word(&key[start..]) || (key.starts_with(b"uniquejobs:") && key.ends_with(b":LOCKED"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(patterns: &[&str], groups: &[GroupSettings]) -> Filter {
        let mut target = Target::new("redis://localhost".parse().unwrap());
        target.patterns = patterns.iter().map(ToString::to_string).collect();
        Filter::new(&target, groups)
    }

    #[test]
    fn words_count_and_substrings_do_not() {
        let filter = filter(&[], &[]);
        for key in [
            "orderLock",
            "bull:mail:17:lock",
            "lock:order:1",
            "LOCK_7",
            "DBLock",
            "lock42",
            "job-lock:default:x",
            "redbeat::lock",
            "rueidislock:0:a",
            "mutex:a",
            "lockOrder",
            "uniquejobs:ab:LOCKED",
        ] {
            assert_eq!(filter.classify(key.as_bytes()), Name::Lock, "{key}");
        }
        for key in [
            "blocklist:1",
            "clock",
            "Block",
            "BLOCKS",
            "unlocked",
            "locker:1",
            "order:123",
            "",
        ] {
            assert_eq!(filter.classify(key.as_bytes()), Name::Plain, "{key}");
        }
    }

    #[test]
    fn helper_keys_are_not_locks_even_when_they_match() {
        for filter in [filter(&[], &[]), filter(&["*"], &[])] {
            for key in [
                "redisson_lock_timeout:{a}",
                "redisson_unlock_latch:{lock}:0f",
                "lock-signal:a",
                "{lock:a}:6f:1:rwlock_timeout:1",
                "app:lockdog:waiters:{lock:a}",
                "lockdog:writer:{lock:a}",
            ] {
                assert_eq!(filter.classify(key.as_bytes()), Name::Other, "{key}");
            }
            assert_eq!(
                filter.classify(b"redisson_lock_queue:{a}"),
                Name::FairQueue(b"{a}")
            );
            assert_eq!(
                filter.classify(b"redisson_lock_token:{a}"),
                Name::FencingCounter
            );
            let report = format!("app:lockdog:client:{}", uuid::Uuid::nil());
            assert_eq!(filter.classify(report.as_bytes()), Name::Report);
        }
    }

    #[test]
    fn the_first_matching_group_decides_whether_a_key_is_ignored() {
        let group = |pattern: &str, ignore| GroupSettings {
            pattern: pattern.into(),
            ignore,
            ..Default::default()
        };
        let filter = filter(
            &["job:*"],
            &[group("job:a:keep", false), group("job:a:*", true)],
        );
        assert_eq!(filter.classify(b"job:a:keep"), Name::Lock);
        assert_eq!(filter.classify(b"job:a:1"), Name::Other);
        assert_eq!(filter.classify(b"lock:1"), Name::Other);
    }
}
