//! The metrics about groups and their worst locks, from one pass over all locks.

use std::collections::{BTreeMap, BinaryHeap, HashSet};

use super::families::Families;
use super::{definitions as metric, seconds};
use crate::agent::judge::Ms;
use crate::agent::picture::{Group, Picture, Renewal, Slot, Tracked};
use crate::agent::text::lossless;
use crate::agent::view::{Basis, Outcome, State};

/// How many of each group's worst locks get series before any group gets more.
const WORST_PER_GROUP: usize = 3;
/// How many clients of a group are named among its stalled locks.
const NAMED_CLIENTS: usize = 10;
/// In a group where a hold ended this lately, a healthy lock gets no series until it is
/// [`SETTLED`]. Otherwise ever-new names would give Prometheus new series at every scrape.
const CHURN_MEMORY: Ms = 60_000;
const SETTLED: Ms = 10_000;
/// The bases on which a lock can stall.
const GROUNDS: [Basis; 4] = [
    Basis::Seen,
    Basis::Reported,
    Basis::Configured,
    Basis::Inferred,
];

/// What the pass shows about the picture as a whole.
#[derive(Default)]
pub struct Extent {
    pub locks: usize,
    /// The longest time since a lock was examined.
    pub stalest: Ms,
}

/// Lowest for the worst lock. Age decides within a class, so that the choice is stable.
type Rank = (u8, Ms, Slot);

/// The lowest few ranks.
#[derive(Default)]
struct Worst(BinaryHeap<Rank>);

impl Worst {
    fn offer(&mut self, rank: Rank, limit: usize) {
        if self.0.len() < limit {
            self.0.push(rank);
        } else if let Some(mut best) = self.0.peek_mut().filter(|best| rank < **best) {
            *best = rank;
        }
    }
}

/// One group's current locks.
#[derive(Default)]
struct Tally {
    states: [usize; State::ALL.len()],
    stalled: BTreeMap<(Basis, String), usize>,
    oldest: Ms,
    overheld: usize,
    ttl_margin: Option<f64>,
    lease_used: f64,
    readers: u64,
    queued: u64,
    worst: Worst,
}

impl Tally {
    /// Counts a lock. Returns its class, lowest for the worst.
    fn add(&mut self, picture: &Picture, lock: &Tracked, now: Ms) -> u8 {
        let (hold, state) = (&lock.hold, lock.hold.state(now));
        let overheld = picture.is_overheld(lock, now);
        self.states[state as usize] += 1;
        self.oldest = self.oldest.max(hold.held(now));
        self.overheld += usize::from(overheld);
        self.ttl_margin = hold
            .ttl_margin()
            .into_iter()
            .chain(self.ttl_margin)
            .reduce(f64::min);
        self.lease_used = self.lease_used.max(hold.fixed_lease_used().unwrap_or(0.0));
        self.readers += u64::from(if lock.reading.is_shared() {
            lock.reading.holders
        } else {
            0
        });
        self.queued += u64::from(lock.queued.unwrap_or(0));
        match state {
            State::Stalled => {
                let client = picture.clients.client(&lock.reading.holder);
                let mut series = (
                    hold.basis(),
                    client.map(|it| it.to_string()).unwrap_or_default(),
                );
                if self.stalled.len() >= NAMED_CLIENTS && !self.stalled.contains_key(&series) {
                    series.1.clear();
                }
                *self.stalled.entry(series).or_default() += 1;
                0
            }
            State::Immortal => 1,
            _ if overheld => 2,
            _ => 3,
        }
    }
}

pub fn export(picture: &Picture, families: &mut Families) -> Extent {
    let (limit, agent_now) = (picture.settings.limits.key_series, picture.clock.now());
    let mut tallies: Vec<_> = (0..picture.groups.id_limit())
        .map(|_| Tally::default())
        .collect();
    let (mut extent, mut worst) = (Extent::default(), Worst::default());
    for (slot, lock, now) in picture.visible() {
        let tally = &mut tallies[lock.group as usize];
        let (class, held) = (tally.add(picture, lock, now), lock.hold.held(now));
        let churning = picture.groups[lock.group]
            .ended_at
            .is_some_and(|at| agent_now - at < CHURN_MEMORY);
        if class < 3 || held >= SETTLED || lock.hold.renewals() > 0 || !churning {
            tally.worst.offer((class, -held, slot), WORST_PER_GROUP);
            worst.offer((class, -held, slot), limit);
        }
        extent.locks += 1;
        extent.stalest = extent.stalest.max(now - lock.hold.looked_at());
    }

    let conflicts = picture.clients.conflicts();
    let mut candidates = Vec::new();
    for (id, group) in picture.groups.iter() {
        let tally = std::mem::take(&mut tallies[id as usize]);
        let mut series = GroupSeries::new(picture, group, families);
        series.gauges(group, &tally);
        series.counters(group);
        series.add(
            metric::LEASE_CONFLICT,
            &[],
            conflicts.contains_key(&*group.name).into(),
        );
        candidates.extend((1..).zip(tally.worst.0.into_sorted_vec()));
    }
    // Stalled locks get up to half the series, then each group its worst, then the worst of the rest.
    let turn = |place: usize, rank: Rank| {
        if rank.0 == 0 && place < limit / 2 {
            0
        } else {
            usize::MAX
        }
    };
    candidates.extend(
        worst
            .0
            .into_sorted_vec()
            .into_iter()
            .enumerate()
            .map(|(place, rank)| (turn(place, rank), rank)),
    );
    candidates.sort_unstable();
    export_keys(
        picture,
        candidates.into_iter().map(|(_, (.., slot))| slot),
        families,
    );
    extent
}

fn export_keys(picture: &Picture, slots: impl Iterator<Item = Slot>, families: &mut Families) {
    // Two keys can read alike, if one has an invalid byte and the other spells out its escape.
    let mut named = HashSet::new();
    let locks = slots
        .filter_map(|slot| picture.visible_at(slot))
        .filter(|(lock, _)| named.insert(lossless(&lock.key)));
    for (lock, now) in locks.take(picture.settings.limits.key_series) {
        let (key, mut series) = (
            lossless(&lock.key),
            GroupSeries::new(picture, &picture.groups[lock.group], families),
        );
        series.add(
            metric::KEY_TTL,
            &[&key],
            lock.hold.pttl(now).map_or(-1.0, seconds),
        );
        if let Some(idle) = lock.hold.idle_seconds() {
            series.add(metric::KEY_IDLE, &[&key], idle.into());
        }
    }
}

/// Adds samples whose labels start with one group's.
struct GroupSeries<'a> {
    labels: [&'a str; 3],
    families: &'a mut Families,
}

impl<'a> GroupSeries<'a> {
    fn new(picture: &'a Picture, group: &'a Group, families: &'a mut Families) -> Self {
        let owner = group.settings.owner.as_deref().unwrap_or_default();
        Self {
            labels: [&picture.target.name, &group.name, owner],
            families,
        }
    }

    fn add(&mut self, definition: metric::Definition, more_labels: &[&str], value: f64) {
        self.families
            .add(definition, &[&self.labels, more_labels].concat(), value);
    }

    fn gauges(&mut self, group: &Group, tally: &Tally) {
        for state in State::ALL {
            self.add(
                metric::LOCKS,
                &[state.as_str()],
                tally.states[state as usize] as f64,
            );
        }
        for ((basis, client), &count) in &tally.stalled {
            self.add(metric::STALLED, &[basis.as_str(), client], count as f64);
        }
        self.add(
            metric::GROUP_INFO,
            &[group.library.unwrap_or("unknown")],
            1.0,
        );
        let means_to_expire = group.settings.expires;
        for (definition, value) in [
            (metric::OLDEST_HOLD, Some(seconds(tally.oldest))),
            (metric::HELD_TOO_LONG, Some(tally.overheld as f64)),
            (metric::HOLD_LIMIT, group.hold_limit.map(seconds)),
            (metric::TTL_MARGIN, tally.ttl_margin),
            (
                metric::LEASE_USED,
                (!means_to_expire).then_some(tally.lease_used),
            ),
            (metric::LEASE, group.lease.map(seconds)),
            (
                metric::PERIOD,
                group.pace().map(|pace| seconds(pace.period)),
            ),
            (metric::READERS, Some(tally.readers as f64)),
            (metric::QUEUED, Some(tally.queued as f64)),
        ] {
            if let Some(value) = value {
                self.add(definition, &[], value);
            }
        }
    }

    fn counters(&mut self, group: &Group) {
        self.add(metric::RENEWALS, &[], group.renewals as f64);
        self.add(metric::LATE_RELEASES, &[], group.late_releases as f64);
        for basis in GROUNDS {
            self.add(
                metric::STALLS,
                &[basis.as_str()],
                group.stalls[basis as usize] as f64,
            );
            self.add(
                metric::RECOVERIES,
                &[basis.as_str()],
                group.recoveries[basis as usize] as f64,
            );
        }
        for outcome in Outcome::ALL {
            for renewal in Renewal::ALL {
                let ends = group.ends[outcome as usize][renewal as usize];
                self.add(
                    metric::ENDS,
                    &[outcome.as_str(), renewal.as_str()],
                    ends as f64,
                );
            }
        }
        self.families
            .add_histogram(metric::RENEWAL_GAP, &self.labels, &group.gaps);
        self.families
            .add_histogram(metric::HOLD_DURATION, &self.labels, &group.holds);
    }
}
