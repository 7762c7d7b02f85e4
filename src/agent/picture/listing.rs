//! The picture as lists of locks and events.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::schedule::Tier;
use super::table::{Key, Slot, Tracked};
use super::{Picture, journal, watched};
use crate::agent::judge::Ms;
use crate::agent::text::{lossless, span};
use crate::agent::view::{Basis, Counts, Detail, Events, Kind, Lock, Page, Query, State};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b':')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.');

/// See [`Lock::id`].
pub(super) fn id_of(key: &[u8]) -> String {
    percent_encode(key, ESCAPED).to_string()
}

/// The key that an id stands for.
pub fn key_of(id: &str) -> Key {
    percent_decode_str(id).collect()
}

/// One page of the locks of several targets, worst first.
pub fn list(pictures: &[&Picture], query: &Query) -> Page {
    let mut counts = Counts::default();
    let mut ranked = Vec::new();
    let search = query.search.to_ascii_lowercase();
    let mut holder = String::new();
    for (place, picture) in pictures.iter().enumerate() {
        let mut group_matches = vec![false; picture.groups.id_limit()];
        for (id, group) in picture.groups.iter() {
            group_matches[id as usize] = contains(group.name.as_bytes(), &search);
        }
        for (slot, lock, now) in picture.visible() {
            let group = &picture.groups[lock.group];
            let found = group_matches[lock.group as usize]
                || contains(lossless(&lock.key).as_bytes(), &search)
                || {
                    holder.clear();
                    picture.clients.describe(&lock.reading.holder, &mut holder);
                    contains(holder.as_bytes(), &search)
                };
            if !found
                || query
                    .group
                    .as_deref()
                    .is_some_and(|name| name != &*group.name)
            {
                continue;
            }
            let state = lock.hold.state(now);
            counts.add(state);
            if query.state.is_none_or(|wanted| wanted == state) {
                ranked.push((picture.rank(lock, state, now), place as u32, slot));
            }
        }
    }

    // Only the page itself is ever sorted.
    let total = ranked.len();
    let (start, end) = (
        query.offset.min(total),
        query.offset.saturating_add(query.limit).min(total),
    );
    if end < total {
        ranked.select_nth_unstable(end);
    }
    if (1..end).contains(&start) {
        ranked[..end].select_nth_unstable(start);
    }
    ranked[start..end].sort_unstable();
    let view = |&(_, place, slot): &(u64, u32, Slot)| pictures[place as usize].view(slot);
    Page {
        locks: ranked[start..end].iter().filter_map(view).collect(),
        total,
        next_offset: (end < total).then_some(end),
        counts,
        complete: pictures.iter().all(|picture| picture.coverage() == 1.0),
    }
}

fn contains(text: &[u8], lowercase: &str) -> bool {
    let [first, ..] = lowercase.as_bytes() else {
        return true;
    };
    text.windows(lowercase.len()).any(|window| {
        window[0].to_ascii_lowercase() == *first
            && window.eq_ignore_ascii_case(lowercase.as_bytes())
    })
}

impl Picture {
    /// Whether the hold has outlasted its group's limit.
    pub fn is_overheld(&self, lock: &Tracked, now: Ms) -> bool {
        let limit = self.groups[lock.group].hold_limit;
        !lock.hold.is_parting() && limit.is_some_and(|limit| lock.hold.held(now) > limit)
    }

    /// Lowest for the worst lock. Within a class, one that will expire ranks by its deadline and
    /// any other by its age, neither of which changes between pages.
    fn rank(&self, lock: &Tracked, state: State, now: Ms) -> u64 {
        const SPAN: Ms = (1 << 56) - 1;
        let class = match state {
            State::Stalled if lock.hold.basis() != Basis::Inferred => 0,
            State::Stalled => 1,
            State::Immortal => 2,
            _ if self.is_overheld(lock, now) => 3,
            State::Unrenewed => 4,
            State::Renewing => 5,
        };
        let within = match lock.hold.pttl(now) {
            Some(pttl) if matches!(class, 0 | 1 | 4) => pttl,
            _ => SPAN - lock.hold.held(now),
        };
        class << 56 | within.clamp(0, SPAN) as u64
    }

    fn view(&self, slot: Slot) -> Option<Lock> {
        let (
            lock @ Tracked {
                key, hold, reading, ..
            },
            now,
        ) = self.visible_at(slot)?;
        let group = &self.groups[lock.group];
        let (held_too_long, mut reason) = (self.is_overheld(lock, now), hold.reason(now));
        if let Some(limit) = group.hold_limit.filter(|_| held_too_long) {
            let (held, limit) = (span(hold.held(now) as u64), span(limit as u64));
            reason = format!("It has been held for {held}, past its limit of {limit}. {reason}");
        }
        let fair = lock.queued.is_some() && reading.kind == Kind::Mutex;
        Some(Lock {
            key: lossless(key).into(),
            id: id_of(key),
            target: self.target.name.clone(),
            group: group.name.to_string(),
            state: hold.state(now),
            basis: hold.basis(),
            reason,
            pttl_ms: hold.pttl(now).map(|pttl| pttl as u64),
            idle_seconds: hold.idle_seconds().map(Into::into),
            held_seconds: hold.held(now) as f64 / 1000.0,
            renewals: hold.renewals(),
            holder: self.clients.name(&reading.holder),
            client: self.clients.client(&reading.holder),
            kind: if fair { Kind::Fair } else { reading.kind },
            library: reading.library_name(),
            lease_ms: hold.lease().map(|lease| lease as u64),
            period_ms: hold.pace().map(|pace| pace.period as u64),
            readers: reading.is_shared().then_some(reading.holders),
            queued: lock.queued,
            waiters: lock.waiters,
            held_too_long,
            owner: group.settings.owner.clone(),
        })
    }

    /// One key's lock and past, if it has either. The key is then watched closely for a while.
    pub fn choose(&mut self, key: &Key) -> Option<Detail> {
        let (now, slot, id) = (self.clock.now(), self.locks.find(key), id_of(key));
        let detail = Detail {
            lock: slot.and_then(|slot| self.view(slot)),
            samples: self.history.samples(key),
            events: self
                .journal
                .events()
                .filter(|event| event.id == id)
                .cloned()
                .collect(),
        };
        if slot.is_none() && detail.samples.is_empty() && detail.events.is_empty() {
            return None;
        }
        let newly = !self.history.is_chosen(key, now);
        self.history.choose(key, now);
        if let Some(slot) = slot.filter(|_| newly) {
            self.locks[slot].recorded = true;
            if let Some(node) = self.locks[slot].node {
                watched(&mut self.nodes, node)
                    .queue(Tier::Routine)
                    .set(&mut self.locks, slot, 0);
            }
        }
        Some(detail)
    }

    /// The recent events and incidents.
    pub fn events(&self) -> Events {
        let mut stalled = foldhash::HashSet::default();
        for (_, lock, _) in self.visible().filter(|(_, lock, _)| lock.hold.is_stalled()) {
            let client = self.clients.client(&lock.reading.holder);
            stalled.insert(
                client.map_or_else(|| self.groups[lock.group].name.to_string(), |it| it.id),
            );
        }
        Events {
            events: self.journal.events().cloned().collect(),
            incidents: self
                .journal
                .incidents(|incident| stalled.contains(journal::subject(incident))),
        }
    }
}
