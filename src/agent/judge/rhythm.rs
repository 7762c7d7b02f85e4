//! Learning a hold's lease and the period of its renewals.

use super::{IDLE_RESOLUTION, Ms};

/// When a library renews.
#[derive(Clone, Copy, Debug)]
pub enum Beat {
    /// After this share of the lease.
    Share(f64),
    /// This long before the deadline.
    BeforeEnd(Ms),
}

impl Beat {
    pub(super) fn period(self, lease: Ms) -> Ms {
        match self {
            Self::Share(share) => (lease as f64 * share) as Ms,
            Self::BeforeEnd(margin) => lease - margin,
        }
    }
}

/// How a library's locks behave over time.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// The gaps that its automatic renewal produces, longest first.
    pub beats: &'static [Beat],
    /// Whether its gaps vary, so that a short one says nothing about the next.
    pub uneven: bool,
    /// Its default lease.
    pub lease: Option<Ms>,
    /// Whether one owner value serves many holds, so that re-taking resembles renewing.
    pub reuses_owner: bool,
    /// Whether several holders renew the one key, each at its own moment.
    pub shared: bool,
}

impl Habits {
    /// A library about which nothing is known.
    pub const UNKNOWN: Self = Self {
        beats: &[],
        uneven: false,
        lease: None,
        reuses_owner: false,
        shared: false,
    };

    /// No library waits less than about a third of the lease, so a holder that renews more often
    /// than that is given until then.
    pub(super) fn shortest_period(&self, lease: Ms) -> Ms {
        match self.beats.first() {
            Some(longest) if self.uneven || self.shared => longest.period(lease).max(lease / 3),
            _ => lease / 3,
        }
    }
}

/// A lease and how often it is renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// The TTL that a renewal sets.
    pub lease: Ms,
    /// The time between renewals.
    pub period: Ms,
}

impl Pace {
    /// The TTL at which a renewal is due.
    pub fn due_ttl(self) -> Ms {
        self.lease - self.period
    }

    /// The TTL at which it is overdue; none if it comes too late to leave time for a warning.
    pub fn overdue_ttl(self) -> Option<Ms> {
        /// Half a second, and what a timer adds.
        const LAST_MOMENT: Ms = 550;
        /// Ordinary scheduling jitter, which a fifth of a short period would not cover.
        const JITTER: Ms = 250;
        let due = self.due_ttl();
        (due > LAST_MOMENT).then(|| due - (self.period / 5).max(JITTER).min(due / 2))
    }
}

/// Bounds on the TTL that the holder sets. Verdicts use the lower one, which can only delay them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lease {
    at_least: Ms,
    at_most: Ms,
    /// PTTL + idle time at first sight, until a renewal gives something better.
    hint: Ms,
}

impl Lease {
    const UNBOUNDED: Ms = Ms::MAX / 4;

    pub(super) fn at_first_sight(pttl: Ms, idle: Option<Ms>, max_age: Option<Ms>) -> Self {
        let at_most = max_age.map_or(Self::UNBOUNDED, |age| pttl + age);
        Self {
            at_least: pttl,
            at_most,
            hint: (pttl + idle.unwrap_or(0)).min(at_most),
        }
    }

    /// Takes in a TTL that was set at most `within` ago. Returns whether it fits the lease so far.
    pub(super) fn narrow(&mut self, pttl: Ms, within: Ms) -> bool {
        let (low, high) = (pttl, pttl + within);
        // PEXPIREAT from a client's clock, or EXPIRE in whole seconds, varies the lease a little.
        let same = low <= self.at_most + low / 10 && high >= self.at_least - low / 10;
        if same && low <= self.at_most && high >= self.at_least {
            (self.at_least, self.at_most) = (self.at_least.max(low), self.at_most.min(high));
        } else {
            (self.at_least, self.at_most) = (low, high);
        }
        self.hint = self.at_least;
        same
    }

    /// Takes the holder's own word for the lease.
    pub(super) fn confirm(&mut self, lease: Ms) {
        self.hint = lease.max(self.at_least);
    }

    pub(super) fn at_least(self) -> Ms {
        self.at_least
    }

    pub(super) fn at_most(self) -> Ms {
        self.at_most
    }

    pub(super) fn doubt(self) -> Ms {
        self.at_most - self.at_least
    }

    pub(super) fn estimate(self) -> Ms {
        self.hint
    }

    /// Whether the bounds permit this lease.
    pub(super) fn allows(self, lease: Ms) -> bool {
        let tolerance = lease / 20 + 20;
        (self.at_least - tolerance..=self.at_most + tolerance).contains(&lease)
    }

    /// Whether the evidence points at this lease, rather than merely permitting it.
    pub(super) fn suggests(self, lease: Ms) -> bool {
        self.allows(lease) && (lease - self.hint).abs() <= IDLE_RESOLUTION + lease / 20
    }
}

/// One move of the deadline under one holder and lease.
#[derive(Clone, Copy)]
pub(super) struct Extension {
    /// How far it moved, which is the time since the previous renewal.
    pub gap: Ms,
    /// The time between the two looks.
    pub unwatched: Ms,
    /// Whether it ended a stall.
    pub late: bool,
}

/// What a hold's extensions have shown. Zero stands for nothing yet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rhythm {
    period: u32,
    last_gap: u32,
    /// The period that late renewals displaced, in case they were two incidents after all.
    before_stalls: u32,
    /// The period came from looks so far apart that it may be a multiple of the true one.
    provisional: bool,
    /// Successive gaps too short to be a watchdog's.
    hasty: u8,
}

impl Rhythm {
    /// The longest normal gap, once the hold has been seen to renew.
    pub(super) fn period(self) -> Option<Ms> {
        (self.period > 0).then_some(self.period.into())
    }

    /// Learns from an extension. Returns how many renewals it stands for, and their gap if known.
    pub(super) fn learn(
        &mut self,
        extension: Extension,
        lease: Lease,
        habits: &Habits,
    ) -> (u32, Option<Ms>) {
        let Extension {
            gap,
            unwatched,
            late,
        } = extension;
        let single = unwatched <= gap / 2;
        if let Some(period) = self
            .period()
            .filter(|period| !single && 2 * gap > 3 * period)
        {
            return (narrow((gap + period / 2) / period), None);
        }
        if gap >= lease.at_most {
            return (1, None);
        }

        let hasty = gap < lease.at_least / 4;
        self.hasty = if hasty {
            self.hasty.saturating_add(1)
        } else {
            0
        };
        let previous = Ms::from(std::mem::replace(&mut self.last_gap, narrow(gap)));
        let regular = if habits.shared {
            previous > 0 && !late
        } else {
            alike(gap, previous) && !(hasty && habits.reuses_owner)
        };
        let period = match self.period() {
            None if regular => gap.max(previous),
            None if fits(gap, lease, habits) => gap,
            None => return (1, Some(gap)),
            Some(_) if self.provisional && single && regular => gap.max(previous),
            // One late renewal is an incident; only a second like it is a slower rhythm.
            Some(_) if late && !regular => return (1, Some(gap)),
            Some(period) if late => {
                if self.before_stalls == 0 {
                    self.before_stalls = self.period;
                }
                period.max(gap)
            }
            Some(_) if regular && alike(gap, self.before_stalls.into()) => {
                gap.max(std::mem::take(&mut self.before_stalls).into())
            }
            // Jitter raises the period at once and wears off slowly, so it cannot creep upwards.
            Some(period) if gap < period && alike(gap, period) => period - (period - gap) / 2,
            Some(period) => period.max(gap),
        };
        if period != Ms::from(self.period) {
            self.provisional = !single && (self.provisional || self.period == 0);
        }
        self.period = narrow(period);
        (1, Some(gap))
    }

    /// How close together looks must be to tell whether frequent extensions are regular. After a
    /// dozen that were not, the effort is dropped.
    pub(super) fn learning_interval(self) -> Ms {
        match (self.period, self.hasty) {
            (0, 1..=12) => Ms::from(self.last_gap) / 3,
            _ => Ms::MAX,
        }
    }

    /// Whether the extensions look like one owner taking the lock again and again.
    pub(super) fn suggests_retaking(self, habits: &Habits) -> bool {
        habits.reuses_owner && self.period == 0 && self.hasty >= 2
    }
}

fn alike(a: Ms, b: Ms) -> bool {
    (a - b).abs() <= a.max(b) / 5
}

/// Whether one gap is what the library's own watchdog would produce: never early, a little late.
fn fits(gap: Ms, lease: Lease, habits: &Habits) -> bool {
    lease.doubt() <= lease.at_least / 2
        && habits.beats.iter().any(|beat| {
            let (shortest, longest) = (beat.period(lease.at_least), beat.period(lease.at_most));
            (shortest - shortest / 30..=longest + longest / 12).contains(&gap)
        })
}

fn narrow(ms: Ms) -> u32 {
    u32::try_from(ms).unwrap_or(u32::MAX)
}
