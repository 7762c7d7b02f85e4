//! What is counted and learned for each group of keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use smallvec::SmallVec;

use crate::agent::formats::{Library, literal_head};
use crate::agent::judge::{Ms, Pace};
use crate::agent::view::{Basis, Outcome, named};
use crate::agent::{GroupSettings, Settings, millis};
use crate::telemetry::{GroupRule, Grouper, OVERFLOW_GROUP};

/// How long a group outlives its last lock, so that a daily job keeps its counters and rhythm.
const MEMORY: Ms = 25 * 3_600_000;
/// The same while the cap keeps other groups out.
const CROWDED_MEMORY: Ms = 600_000;
/// How many different paces a group remembers.
const MAX_PACES: usize = 4;

const GAP_BOUNDS: &[f64] = &[
    0.25, 0.5, 1., 2., 3., 5., 8., 10.5, 12., 15., 20., 30., 60., 300.,
];
const HOLD_BOUNDS: &[f64] = &[
    0.1, 0.25, 0.5, 1., 2.5, 5., 10., 30., 60., 120., 300., 900., 3600., 21_600.,
];

/// A group's place among the groups, for as long as it has locks.
pub type GroupId = u32;

named! {
    /// Whether a hold that ended had been expected to renew.
    Renewal {
        /// Yes, on good grounds.
        Expected = "expected",
        /// Only by likeness to other locks.
        Inferred = "inferred",
        /// No.
        None = "none",
    }
}

impl From<Basis> for Renewal {
    fn from(basis: Basis) -> Self {
        match basis {
            Basis::Seen | Basis::Reported | Basis::Configured => Self::Expected,
            Basis::Inferred => Self::Inferred,
            Basis::None => Self::None,
        }
    }
}

pub struct Histogram {
    /// The buckets' upper bounds, in seconds.
    pub bounds: &'static [f64],
    /// One count for each bound, and one for what is above them all.
    pub counts: Vec<u64>,
    pub sum: f64,
}

impl Histogram {
    fn new(bounds: &'static [f64]) -> Self {
        Self {
            bounds,
            counts: vec![0; bounds.len() + 1],
            sum: 0.0,
        }
    }

    pub fn observe(&mut self, span: Ms) {
        let seconds = span as f64 / 1000.0;
        self.counts[self.bounds.partition_point(|&bound| bound < seconds)] += 1;
        self.sum += seconds;
    }
}

pub struct Group {
    pub name: Arc<str>,
    pub settings: GroupSettings,
    pub hold_limit: Option<Ms>,
    /// How many of its locks are tracked.
    pub locks: usize,
    /// When one of its holds last ended, on the agent's clock.
    pub ended_at: Option<Ms>,
    /// The format of its latest lock.
    pub library: Option<&'static str>,
    /// The lease of the lock that was judged last.
    pub lease: Option<Ms>,
    /// The paces that its locks were seen to keep, the latest last.
    paces: Vec<(&'static Library, Pace)>,
    pub renewals: u64,
    pub gaps: Histogram,
    pub stalls: [u64; Basis::ALL.len()],
    pub recoveries: [u64; Basis::ALL.len()],
    pub ends: [[u64; Renewal::ALL.len()]; Outcome::ALL.len()],
    pub late_releases: u64,
    pub holds: Histogram,
}

impl Group {
    /// Notes that one of its locks renews at this pace.
    pub fn learn(&mut self, library: &'static Library, pace: Pace) {
        // The overflow's keys have nothing in common.
        if &*self.name == OVERFLOW_GROUP {
            return;
        }
        let same_lease = |known: Pace| (known.lease - pace.lease).abs() <= pace.lease / 8;
        self.paces
            .retain(|&(of, known)| !(std::ptr::eq(of, library) && same_lease(known)));
        if self.paces.len() == MAX_PACES {
            self.paces.remove(0);
        }
        self.paces.push((library, pace));
    }

    /// The paces seen in locks of this format.
    pub fn paces(&self, library: &Library) -> SmallVec<Pace, MAX_PACES> {
        self.paces
            .iter()
            .filter(|(of, _)| std::ptr::eq(*of, library))
            .map(|it| it.1)
            .collect()
    }

    /// The pace that was seen last.
    pub fn pace(&self) -> Option<Pace> {
        self.paces.last().map(|&(_, pace)| pace)
    }

    /// What its keys start with, once it has had a lock.
    pub fn prefix(&self) -> Option<&str> {
        self.library.filter(|_| &*self.name != OVERFLOW_GROUP)?;
        let pattern = if self.settings.pattern.is_empty() {
            &*self.name
        } else {
            &self.settings.pattern
        };
        Some(literal_head(pattern))
    }
}

/// The place of a group in [`Groups::all`] plus one, or zero if it has none yet.
type Place = AtomicU32;

pub struct Groups {
    settings: Arc<Settings>,
    grouper: Grouper<Place>,
    all: Vec<Option<Group>>,
    /// When a key last went to the overflow, on the agent's clock.
    overflowed: (u64, Option<Ms>),
}

impl Groups {
    pub fn new(settings: Arc<Settings>) -> Self {
        let rules = settings.groups.iter().filter(|group| !group.ignore);
        let rules = rules.map(|it| GroupRule {
            pattern: it.pattern.clone(),
            group: it.label().into(),
        });
        let grouper = Grouper::new(rules.collect(), settings.limits.groups);
        Self {
            settings,
            grouper,
            all: Vec::new(),
            overflowed: (0, None),
        }
    }

    /// The group of `key`, which starts with its counters at zero if it is new.
    pub fn of(&mut self, key: &[u8]) -> GroupId {
        let found = self.grouper.group(key);
        if let Some(id) = found.data.load(Relaxed).checked_sub(1) {
            return id;
        }
        let configured = self
            .settings
            .groups
            .iter()
            .find(|it| !it.ignore && it.label() == &*found.name);
        let settings = configured.cloned().unwrap_or_default();
        let group = Group {
            name: found.name.clone(),
            hold_limit: settings.hold_limit.or(self.settings.hold_limit).map(millis),
            settings,
            locks: 0,
            ended_at: None,
            library: None,
            lease: None,
            paces: Vec::new(),
            renewals: 0,
            gaps: Histogram::new(GAP_BOUNDS),
            stalls: Default::default(),
            recoveries: Default::default(),
            ends: Default::default(),
            late_releases: 0,
            holds: Histogram::new(HOLD_BOUNDS),
        };
        let id = self
            .all
            .iter()
            .position(Option::is_none)
            .unwrap_or_else(|| {
                self.all.push(None);
                self.all.len() - 1
            });
        self.all[id] = Some(group);
        found.data.store(id as u32 + 1, Relaxed);
        id as GroupId
    }

    /// One more than the highest id.
    pub fn id_limit(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupId, &Group)> {
        (0..)
            .zip(&self.all)
            .filter_map(|(id, group)| Some((id, group.as_ref()?)))
    }

    /// Whether the cap has lately merged keys into the overflow.
    pub fn is_crowded(&self, now: Ms) -> bool {
        self.grouper.overflows() > self.overflowed.0
            || self
                .overflowed
                .1
                .is_some_and(|at| now - at < CROWDED_MEMORY)
            || self
                .iter()
                .any(|(_, group)| group.locks > 0 && &*group.name == OVERFLOW_GROUP)
    }

    /// Forgets the groups that have long had no lock.
    pub fn prune(&mut self, now: Ms) {
        if self.grouper.overflows() > self.overflowed.0 {
            self.overflowed = (self.grouper.overflows(), Some(now));
        }
        let memory = if self.is_crowded(now) {
            CROWDED_MEMORY
        } else {
            MEMORY
        };
        let is_stale = |group: &mut Group| {
            group.locks == 0 && now - *group.ended_at.get_or_insert(now) > memory
        };
        for group in self
            .all
            .iter_mut()
            .filter_map(|place| place.take_if(is_stale))
        {
            self.grouper.forget(&group.name);
        }
    }
}

impl std::ops::Index<GroupId> for Groups {
    type Output = Group;

    fn index(&self, id: GroupId) -> &Group {
        self.all[id as usize]
            .as_ref()
            .expect("a group outlives its locks")
    }
}

impl std::ops::IndexMut<GroupId> for Groups {
    fn index_mut(&mut self, id: GroupId) -> &mut Group {
        self.all[id as usize]
            .as_mut()
            .expect("a group outlives its locks")
    }
}
