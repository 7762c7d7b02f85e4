//! The verdict on one hold, from successive looks at its key. No I/O; time is passed in.
//!
//! The deadline (server time + PTTL) shows renewals. Their rhythm gives the TTL at which the next
//! one is due, and a look that finds clearly less is a stall. A verdict thus rests on one PTTL that
//! the server reported, so neither a slow network nor a late look can fake one. Idle time only
//! hints at the lease of a lock first seen mid-hold.

mod expect;
mod reason;
mod rhythm;
#[cfg(test)]
mod tests;

pub use expect::{Declared, Outage, Prior};
pub use rhythm::{Beat, Habits, Pace};

use super::view::{Basis, Outcome, State};
use expect::Expectation;
use rhythm::{Extension, Lease, Rhythm};

/// Milliseconds: a span, or a moment on the server's clock.
pub type Ms = i64;

/// `OBJECT IDLETIME` counts whole seconds, so it is off by up to this either way.
const IDLE_RESOLUTION: Ms = 1000;
/// A healthy verdict lapses when the look that should have confirmed it is this late.
const CONFIRM_WITHIN: Ms = 3000;
/// A deadline that moves back by more than this was moved on purpose.
const NOTABLE_CUT: Ms = 100;
/// The shortest time between routine looks at one lock.
const SHORTEST_INTERVAL: Ms = 50;

/// One look at a key that exists.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    /// When the server answered.
    pub at: Ms,
    /// How far off `at` may be, either way.
    pub slack: Ms,
    /// None without a TTL.
    pub pttl: Option<Ms>,
    /// `OBJECT IDLETIME`, where the server gave it.
    pub idle: Option<Ms>,
}

/// What a look at a continuing hold revealed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Renewals since the previous look.
    pub renewals: u32,
    /// The time between the last two, where the looks were close enough to tell.
    pub gap: Option<Ms>,
    /// Whether that ended a stall.
    pub recovered: bool,
}

/// How a hold ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    /// Released, expired or otherwise.
    pub outcome: Outcome,
    /// How long it had lasted.
    pub held: Ms,
}

/// What is known of one hold: one holder's uninterrupted possession of a key.
#[derive(Clone, Debug)]
pub struct Hold {
    since: Ms,
    looked_at: Ms,
    pttl: Option<Ms>,
    idle_seconds: Option<u32>,
    slack: u32,
    renewals: u32,
    lease: Lease,
    rhythm: Rhythm,
    expectation: Option<Expectation>,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    InOrder,
    /// Its client reports that it will not renew.
    Fixed,
    /// Overdue just after an outage, which may have kept the holder away too.
    Excused,
    Stalled,
    /// The holder is done and has left the key to lapse.
    Parting,
}

impl Hold {
    /// A hold at first sight. `max_age` bounds the time since its TTL was set, if that is known.
    pub fn begin(look: Look, max_age: Option<Ms>) -> Self {
        let idle = look.idle.filter(|&idle| {
            // After LFU or a reload the field holds noise, nearly always of days.
            let believable = look
                .pttl
                .is_none_or(|pttl| idle <= (10 * pttl).max(3_600_000));
            believable && max_age.is_none_or(|age| idle <= age + IDLE_RESOLUTION)
        });
        Self {
            since: look.at - idle.map_or(0, |idle| (idle - IDLE_RESOLUTION).max(0)),
            looked_at: look.at,
            pttl: look.pttl,
            idle_seconds: idle.map(whole_seconds),
            slack: look.slack as u32,
            renewals: 0,
            lease: Lease::at_first_sight(look.pttl.unwrap_or(0), idle, max_age),
            rhythm: Rhythm::default(),
            expectation: None,
            standing: Standing::InOrder,
        }
    }

    /// For the holders of a shared lock who stay when another leaves.
    pub fn keep_age_of(&mut self, earlier: &Self) {
        self.since = earlier.since;
    }

    /// For a successor with the same deadline, whose TTL was thus set when the earlier one's was.
    pub fn keep_lease_of(&mut self, earlier: &Self) {
        self.lease = earlier.lease;
    }

    /// Whether the look would stall a hold that never renewed. It may have lasted a millisecond,
    /// too little for its successor's deadline to differ, so the caller must read the holder again.
    pub fn may_blame_wrongly(&self, look: Look) -> bool {
        let overdue = self.overdue_at().is_some_and(|at| look.at >= at);
        overdue && self.renewals == 0 && !self.is_stalled()
    }

    /// Whether the look shows another deadline than the last one did. If so, the caller must find
    /// out who holds the key before it calls [`Self::advance`].
    pub fn moved(&self, look: Look) -> bool {
        match (self.deadline(), look.pttl) {
            (Some(deadline), Some(pttl)) => {
                (look.at + pttl - deadline).abs() > self.tolerance(look)
            }
            (None, None) => false,
            _ => true,
        }
    }

    /// Takes in a look that found the same holder.
    pub fn advance(&mut self, look: Look, habits: &Habits) -> Progress {
        let mut progress = Progress::default();
        let unwatched = (look.at - self.looked_at).max(0) + self.tolerance(look);
        if self.moved(look) {
            progress.recovered = self.is_stalled();
            self.standing = Standing::InOrder;
            let shift = self
                .deadline()
                .zip(look.pttl)
                .map(|(old, pttl)| look.at + pttl - old);
            let pttl = look.pttl.unwrap_or(0);
            let shared_cut = habits.shared && shift.is_some_and(|shift| shift < 0);
            // When a reader leaves, the key falls back to another's remaining time: no lease.
            let same_lease = shared_cut || self.lease.narrow(pttl, unwatched);
            match shift {
                Some(gap) if gap > 0 => {
                    let extension = Extension {
                        gap,
                        unwatched,
                        late: progress.recovered,
                    };
                    (progress.renewals, progress.gap) = if same_lease {
                        self.rhythm.learn(extension, self.lease, habits)
                    } else {
                        self.rhythm = Rhythm::default();
                        (1, None)
                    };
                    self.renewals = self.renewals.saturating_add(progress.renewals);
                    if self.rhythm.suggests_retaking(habits) {
                        self.since = look.at;
                    }
                }
                // A holder shortens its own lease to say that it is done (ShedLock's
                // `lockAtLeastFor`). If it renews after all, that clears the mark.
                Some(shift) if -shift > NOTABLE_CUT && !habits.shared => self.part(),
                Some(_) => {}
                None => self.rhythm = Rhythm::default(),
            }
        }
        // A renewal touches the key, so more idle time than has passed since is impossible.
        let idle_limit = match look.pttl {
            Some(pttl) if self.renewals > 0 => self.lease.at_most() - pttl,
            _ => self.idle_limit(look),
        };
        self.idle_seconds = look
            .idle
            .filter(|&idle| idle <= idle_limit + 2 * IDLE_RESOLUTION)
            .map(whole_seconds);
        (self.looked_at, self.pttl, self.slack) = (look.at, look.pttl, look.slack as u32);
        progress
    }

    /// Notes that the holder is done with the lock and leaves the key to lapse.
    pub fn part(&mut self) {
        self.standing = Standing::Parting;
    }

    /// Judges the latest look. Returns whether that began a stall.
    pub fn assess(&mut self, prior: &Prior) -> bool {
        if self.standing == Standing::Stalled {
            // Only the deadline can end a stall, but better grounds may turn up meanwhile.
            if self.basis() == Basis::Inferred {
                self.expectation = prior.expect(self).or(self.expectation);
            }
            return false;
        }
        if self.standing == Standing::Parting || self.pttl.is_none() {
            self.expectation = None;
            return false;
        }
        self.expectation = prior.expect(self);
        let fixed_lease = prior.fixed_lease(self);
        if let Some(lease) = fixed_lease {
            self.lease.confirm(lease);
        }
        self.standing = match self.overdue_at() {
            None if fixed_lease.is_some() => Standing::Fixed,
            Some(overdue) if self.looked_at >= overdue => {
                if self.looked_at < self.excused_until(overdue, prior.outage) {
                    Standing::Excused
                } else {
                    Standing::Stalled
                }
            }
            _ => Standing::InOrder,
        };
        self.standing == Standing::Stalled
    }

    /// How the hold ended, given a look at `at` that found it over. `disturbed_at` is when the
    /// server last evicted keys, restarted or failed over.
    pub fn end(&self, at: Ms, disturbed_at: Option<Ms>) -> End {
        let deadline = self
            .deadline()
            .filter(|deadline| at + Ms::from(self.slack) >= *deadline);
        let outcome = match deadline {
            Some(_) if self.is_parting() => Outcome::Lapsed,
            None if disturbed_at.is_some_and(|t| t >= self.looked_at) => Outcome::Vanished,
            None => Outcome::Released,
            Some(deadline) if deadline - self.looked_at <= self.closely() => Outcome::Expired,
            Some(_) => Outcome::Unknown,
        };
        let ended = match (outcome, deadline) {
            (Outcome::Expired, Some(deadline)) => deadline,
            (Outcome::Released, _) => self.looked_at.midpoint(at),
            _ => self.looked_at,
        };
        End {
            outcome,
            held: (ended - self.since).max(0),
        }
    }

    /// The verdict as of `now`.
    pub fn state(&self, now: Ms) -> State {
        match self.standing {
            _ if self.pttl.is_none() => State::Immortal,
            Standing::Stalled => State::Stalled,
            Standing::InOrder if self.expectation.is_some() && !self.unconfirmed(now) => {
                State::Renewing
            }
            _ => State::Unrenewed,
        }
    }

    /// When a look could change the verdict or tell expiry from release; none without a TTL.
    pub fn critical_look_at(&self) -> Option<Ms> {
        let deadline = self.deadline()?;
        let last_call = deadline - (self.lease.at_least() / 20).clamp(50, 150);
        let next = match self.standing {
            Standing::InOrder => self.overdue_at().unwrap_or(last_call),
            Standing::Excused => self.looked_at + (self.lease.at_least() / 30).clamp(100, 1000),
            Standing::Stalled | Standing::Fixed => last_call,
            Standing::Parting => return Some(deadline + 2),
        };
        Some(if self.looked_at < last_call {
            next.min(last_call)
        } else {
            deadline + 2
        })
    }

    /// When to look again to keep the picture fresh and learn the rhythm.
    pub fn routine_look_at(&self, scan_interval: Ms) -> Ms {
        let Some(deadline) = self.deadline() else {
            return self.looked_at + scan_interval;
        };
        // Looks further apart than half a period cannot tell one renewal from two.
        let interval = (self.lease.estimate() / 8).min(self.rhythm.learning_interval());
        let interval = interval.max(SHORTEST_INTERVAL).min(scan_interval);
        let regular = self.looked_at + interval;
        // While the lease is only roughly known, a look in mid-range halves the doubt.
        let bisecting = self
            .rhythm
            .period()
            .filter(|period| self.lease.doubt() > period / 20)
            .map(|period| deadline - (self.lease.at_least() + self.lease.doubt() / 2 - period));
        bisecting
            .filter(|&at| at > self.looked_at)
            .map_or(regular, |at| at.min(regular))
    }

    /// Why renewal is expected.
    pub fn basis(&self) -> Basis {
        self.expectation
            .map_or(Basis::None, |expectation| expectation.basis)
    }

    /// The lease and period that the verdict rests on.
    pub fn pace(&self) -> Option<Pace> {
        self.expectation.map(Expectation::pace)
    }

    /// The best estimate of the lease.
    pub fn lease(&self) -> Option<Ms> {
        self.pttl?;
        Some(self.pace().map_or(self.lease.estimate(), |pace| pace.lease))
    }

    /// Whether the last look found it stalled.
    pub fn is_stalled(&self) -> bool {
        self.standing == Standing::Stalled
    }

    /// Whether the holder is done and has left the key to lapse.
    pub fn is_parting(&self) -> bool {
        self.standing == Standing::Parting
    }

    /// When it was last examined.
    pub fn looked_at(&self) -> Ms {
        self.looked_at
    }

    /// Time left at `now`, unless it was renewed since the last look.
    pub fn pttl(&self, now: Ms) -> Option<Ms> {
        self.deadline()
            .map(|deadline| (deadline - now.max(self.looked_at)).max(0))
    }

    /// Idle time at the last look, unless it was impossible.
    pub fn idle_seconds(&self) -> Option<u32> {
        self.idle_seconds
    }

    /// How long it has lasted, at least.
    pub fn held(&self, now: Ms) -> Ms {
        (now - self.since).max(0)
    }

    /// Renewals seen.
    pub fn renewals(&self) -> u32 {
        self.renewals
    }

    /// The TTL at the last look as a share of the TTL at which renewal is due, for a lock that is
    /// known to renew early enough for that to mean something.
    pub fn ttl_margin(&self) -> Option<f64> {
        let known = self.basis() != Basis::Inferred && self.standing != Standing::Excused;
        let pace = self
            .pace()
            .filter(|pace| known && pace.overdue_ttl().is_some())?;
        Some((self.pttl? as f64 / pace.due_ttl() as f64).min(1.0))
    }

    /// The share of its lease that a hold with no sign of renewal had used at the last look.
    pub fn fixed_lease_used(&self) -> Option<f64> {
        let fixed = self.expectation.is_none() && self.renewals == 0 && !self.is_parting();
        let pttl = self.pttl.filter(|_| fixed)?;
        Some(1.0 - pttl as f64 / self.lease.estimate().max(1) as f64)
    }

    fn deadline(&self) -> Option<Ms> {
        self.pttl.map(|pttl| self.looked_at + pttl)
    }

    /// The most idle time that can have built up by this look.
    fn idle_limit(&self, look: Look) -> Ms {
        let since_last_look = look.at - self.looked_at;
        self.idle_seconds.map_or(look.at - self.since, |idle| {
            Ms::from(idle) * 1000 + since_last_look
        })
    }

    /// How far two readings of one deadline can differ.
    fn tolerance(&self, look: Look) -> Ms {
        Ms::from(self.slack) + look.slack + 3
    }

    fn overdue_at(&self) -> Option<Ms> {
        Some(self.deadline()? - self.pace()?.overdue_ttl()?)
    }

    fn unconfirmed(&self, now: Ms) -> bool {
        self.overdue_at()
            .or(self.deadline())
            .is_some_and(|due| now > due + CONFIRM_WITHIN)
    }

    /// An outage that began before a renewal was overdue earns the holder as long again to
    /// reconnect, up to a period or half the time left.
    fn excused_until(&self, overdue: Ms, outage: Option<Outage>) -> Ms {
        match (outage, self.deadline(), self.pace()) {
            (Some(Outage { from, to }), Some(deadline), Some(pace)) if from <= overdue => {
                to + (to - from).min(pace.period).min((deadline - to) / 2)
            }
            _ => Ms::MIN,
        }
    }

    /// How near its deadline a key must have been seen for its absence to count as expiry.
    fn closely(&self) -> Ms {
        let window = (self.lease.at_least() / 8).clamp(200, 1000);
        if self.is_stalled() {
            3 * window
        } else {
            window
        }
    }
}

fn whole_seconds(ms: Ms) -> u32 {
    u32::try_from(ms / 1000).unwrap_or(u32::MAX)
}
