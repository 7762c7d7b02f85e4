//! The `group` label: a key with its id-like parts replaced by `*`.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::HashMap;
use parking_lot::RwLock;

use crate::store::glob;

/// How many groups there can be, unless a limit is set.
pub const DEFAULT_GROUP_LIMIT: usize = 200;
/// The group of all keys whose own group would be past the limit.
pub const OVERFLOW_GROUP: &str = "(other)";
/// Longer group names are cut off at this many bytes.
const NAME_LIMIT: usize = 120;
/// Fewer letters than this are always taken for a word.
const RANDOM_LENGTH: usize = 8;

/// Puts the keys that match a Redis pattern into a named group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRule {
    /// A pattern as for `SCAN MATCH`.
    pub pattern: String,
    /// The group's name.
    pub group: String,
}

/// A group, with whatever its user keeps about it.
#[derive(Debug)]
pub struct Group<T> {
    /// The value of the `group` label.
    pub name: Arc<str>,
    /// The user's own.
    pub data: T,
}

/// Sorts keys into a bounded number of groups.
#[derive(Debug)]
pub struct Grouper<T = ()> {
    rules: Vec<GroupRule>,
    limit: usize,
    groups: RwLock<HashMap<Arc<str>, Arc<Group<T>>>>,
    overflows: AtomicU64,
}

impl<T: Default> Grouper<T> {
    /// The first matching rule wins. The rules' groups and the overflow are exempt from `limit`.
    pub fn new(rules: Vec<GroupRule>, limit: usize) -> Self {
        Self {
            rules,
            limit,
            groups: RwLock::default(),
            overflows: AtomicU64::new(0),
        }
    }

    /// The group of `key`.
    pub fn group(&self, key: &[u8]) -> Arc<Group<T>> {
        thread_local!(static NAME: RefCell<String> = const { RefCell::new(String::new()) });
        if let Some(rule) = self
            .rules
            .iter()
            .find(|rule| glob::matches(rule.pattern.as_bytes(), key))
        {
            return self.named(&rule.group, usize::MAX);
        }
        NAME.with_borrow_mut(|name| {
            generalise(key, name);
            self.named(name, self.limit)
        })
    }

    fn named(&self, name: &str, limit: usize) -> Arc<Group<T>> {
        let groups = self.groups.read();
        if let Some(group) = groups.get(name) {
            return group.clone();
        }
        let full = groups.len() >= limit;
        drop(groups);
        if full {
            self.overflows.fetch_add(1, Relaxed);
            return self.named(OVERFLOW_GROUP, usize::MAX);
        }
        let name = Arc::<str>::from(name);
        let new = || {
            Arc::new(Group {
                name: name.clone(),
                data: T::default(),
            })
        };
        self.groups
            .write()
            .entry(name.clone())
            .or_insert_with(new)
            .clone()
    }

    /// Every group so far.
    pub fn groups(&self) -> Vec<Arc<Group<T>>> {
        self.groups.read().values().cloned().collect()
    }

    /// Frees a group's place under the limit.
    pub fn forget(&self, name: &str) {
        self.groups.write().remove(name);
    }

    /// How often a key went to [`OVERFLOW_GROUP`].
    pub fn overflows(&self) -> u64 {
        self.overflows.load(Relaxed)
    }
}

fn generalise(key: &[u8], name: &mut String) {
    name.clear();
    let ends_segment = |byte: &u8| {
        matches!(
            byte,
            b':' | b'/'
                | b'|'
                | b'#'
                | b'='
                | b'{'
                | b'}'
                | b'['
                | b']'
                | b'('
                | b')'
                | b','
                | b' '
        )
    };
    for piece in key.split_inclusive(ends_segment) {
        let (segment, separator) = match piece.split_last() {
            Some((last, segment)) if ends_segment(last) => (segment, Some(char::from(*last))),
            _ => (piece, None),
        };
        match str::from_utf8(segment) {
            // Every acquire comes through here, and most segments are a number or a short word.
            Ok(text)
                if text.len() < RANDOM_LENGTH && segment.iter().all(u8::is_ascii_alphabetic) =>
            {
                name.push_str(text)
            }
            Ok(_) if segment.iter().all(u8::is_ascii_digit) => name.push('*'),
            Ok(text) if !text.contains(|c: char| c == '@' || c.is_control()) => {
                generalise_segment(text, name)
            }
            _ => name.push('*'),
        }
        name.extend(separator);
        if name.len() > NAME_LIMIT {
            let end = (0..NAME_LIMIT).rfind(|&end| name.is_char_boundary(end));
            name.truncate(end.unwrap_or(0));
            name.push('*');
            return;
        }
    }
}

/// Replaces the ids among words joined by `-`, `_` or `.`. A run of them, such as a date, becomes one `*`.
fn generalise_segment(mut text: &str, name: &mut String) {
    let mut joiner = "";
    let mut after_id = false;
    loop {
        let uuid = text
            .get(..36)
            .filter(|start| uuid::Uuid::try_parse(start).is_ok());
        let end = || {
            text.bytes()
                .position(|byte| matches!(byte, b'-' | b'_' | b'.'))
                .unwrap_or(text.len())
        };
        let (word, rest) = text.split_at(uuid.map_or_else(end, str::len));
        let stem = if uuid.is_some() { "" } else { stem_of(word) };
        let has_id = stem.len() < word.len();
        if !(after_id && has_id && stem.is_empty()) {
            name.push_str(joiner);
            name.push_str(stem);
            name.extend(has_id.then_some('*'));
        }
        if rest.is_empty() {
            return;
        }
        after_id = has_id;
        (joiner, text) = rest.split_at(usize::from(rest.starts_with(['-', '_', '.'])));
    }
}

/// The part of a word that is not an id: all of `order`, `order` of `order17`, nothing of `5f3a9c`.
fn stem_of(word: &str) -> &str {
    let bytes = word.as_bytes();
    let Some(first_digit) = bytes.iter().position(u8::is_ascii_digit) else {
        return if looks_random(word) { "" } else { word };
    };
    let (stem, rest) = word.split_at(first_digit);
    let numbered = rest.bytes().all(|byte| byte.is_ascii_digit());
    let hex = bytes.iter().all(u8::is_ascii_hexdigit);
    match bytes.len() {
        _ if numbered && stem.is_empty() => "",
        // v2, s3, ec2, k8s, i18n
        0..=3 if rest.len() == 1 => word,
        0..=4 if !numbered && !hex && first_digit == 1 => word,
        _ if numbered && !hex && !looks_random(stem) => stem,
        _ => "",
    }
}

/// Whether letters alone are hex, or change case more often than words do.
fn looks_random(word: &str) -> bool {
    let bytes = word.as_bytes();
    if bytes.len() < RANDOM_LENGTH {
        return false;
    }
    let humps = bytes
        .windows(2)
        .filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    let capitals = bytes.iter().filter(|byte| byte.is_ascii_uppercase());
    bytes.iter().all(u8::is_ascii_hexdigit)
        || (humps.count() >= 2 && capitals.count() * 3 > bytes.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn group_of(key: impl AsRef<[u8]>) -> String {
        Grouper::<()>::new(Vec::new(), 1)
            .group(key.as_ref())
            .name
            .to_string()
    }

    #[test]
    fn ids_are_replaced_and_words_are_kept() {
        for (key, group) in [
            ("lock:order:123", "lock:order:*"),
            ("bull:mail:17:lock", "bull:mail:*:lock"),
            ("lock:{user:42}:cart", "lock:{user:*}:cart"),
            (
                "job-3f2504e0-aaaa-41d3-9a0c-0305e82c3301-lock",
                "job-*-lock",
            ),
            ("report_2027-01-04", "report_*"),
            ("orderLock123", "orderLock*"),
            ("lock:cus_NffrFeUfNV2Hib", "lock:cus_*"),
            ("lock:01ARZ3NDEKTSV4RRFFQ69G5FAV", "lock:*"),
            ("lock:ann@example.com", "lock:*"),
            ("lock:10.0.0.7", "lock:*"),
            ("api:v2:s3:k8s:leader", "api:v2:s3:k8s:leader"),
            ("nightlyReportGeneratorLock", "nightlyReportGeneratorLock"),
            ("锁:订单:99", "锁:订单:*"),
            ("lock:\u{1b}c\n", "lock:*"),
        ] {
            assert_eq!(group_of(key), group);
        }
        assert_eq!(group_of(b"lock:\xff\xfe"), "lock:*");
    }

    #[test]
    fn rules_come_first_and_are_exempt_from_the_limit() {
        let rule = GroupRule {
            pattern: "tenant:*".into(),
            group: "tenants".into(),
        };
        let grouper = Grouper::<()>::new(vec![rule], 1);
        let names = ["a:1", "b:1", "tenant:acme", "a:2"]
            .map(|key| grouper.group(key.as_bytes()).name.to_string());
        assert_eq!(names, ["a:*", OVERFLOW_GROUP, "tenants", "a:*"]);
        assert_eq!(grouper.overflows(), 1);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn numbers_and_uuids_never_split_a_group(number: u64, bits: u128, separator in "[:/_.-]") {
            let uuid = uuid::Uuid::from_u128(bits);
            for id in [number.to_string(), uuid.to_string(), uuid.simple().to_string()] {
                prop_assert_eq!(group_of(format!("lock{separator}{id}:x")), format!("lock{separator}*:x"));
            }
        }

        #[test]
        fn any_keys_give_few_short_names(keys in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 1..20)) {
            let grouper = Grouper::<()>::new(Vec::new(), 5);
            for key in &keys {
                prop_assert!(grouper.group(key).name.len() <= NAME_LIMIT);
            }
            prop_assert!(grouper.groups().len() <= 6);
        }
    }
}
