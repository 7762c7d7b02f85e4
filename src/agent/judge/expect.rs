//! Whether a hold is expected to renew, on what grounds, and at what pace.

use super::{Habits, Hold, Ms, Pace};
use crate::agent::view::Basis;

/// A lease that a client's report declares for a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Declared {
    /// The lease.
    pub lease: Ms,
    /// Whether the client's watchdog renews it, every third of it.
    pub renewed: bool,
}

/// A time in which the server did not answer the agent, and perhaps not the holder either.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    /// Its start.
    pub from: Ms,
    /// Its end.
    pub to: Ms,
}

/// That a hold will renew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Expectation {
    pub(super) basis: Basis,
    lease: u32,
    period: u32,
}

impl Expectation {
    /// None for a lease of more than 49 days, which nobody renews.
    fn new(basis: Basis, lease: Ms, period: Ms) -> Option<Self> {
        Some(Self {
            basis,
            lease: lease.try_into().ok()?,
            period: period.try_into().ok()?,
        })
    }

    pub(super) fn pace(self) -> Pace {
        Pace {
            lease: self.lease.into(),
            period: self.period.into(),
        }
    }
}

/// What is known about a hold apart from the looks at it.
#[derive(Clone, Copy, Debug)]
pub struct Prior<'a> {
    /// How its library behaves.
    pub habits: &'a Habits,
    /// Whether the configuration expects renewal, if it says.
    pub renews: Option<bool>,
    /// The configured time between renewals.
    pub renew_every: Option<Ms>,
    /// What its client's report declares for its group.
    pub declared: &'a [Declared],
    /// The paces seen in its group, in the same layout.
    pub peers: &'a [Pace],
    /// The latest time that the server was out of reach.
    pub outage: Option<Outage>,
}

impl Prior<'_> {
    pub(super) fn expect(&self, hold: &Hold) -> Option<Expectation> {
        let declared = self.declaration(hold);
        if self.renews == Some(false) || declared.is_some_and(|declared| !declared.renewed) {
            return None;
        }
        let peer = self
            .peers
            .iter()
            .find(|peer| hold.lease.suggests(peer.lease));
        // Rounding up to the library's default must stay well within the grace for a renewal.
        let default = self.habits.lease.filter(|&lease| {
            hold.lease.suggests(lease) && lease - hold.lease.estimate() <= lease / 25
        });
        let lease = declared.map(|declared| declared.lease).or(default);
        let own_lease = lease.unwrap_or(hold.lease.at_least());
        let patient = |lease: Ms, period: Ms| {
            period
                .max(self.habits.shortest_period(lease))
                .max(self.renew_every.unwrap_or(0))
        };

        if let Some(period) = hold.rhythm.period() {
            // A declared watchdog never slows down, however late its renewals have been.
            let period = if declared.is_some() { 0 } else { period };
            Expectation::new(Basis::Seen, own_lease, patient(own_lease, period))
        } else if declared.is_some() {
            Expectation::new(Basis::Reported, own_lease, patient(own_lease, 0))
        } else if self.renews == Some(true) {
            // Of the libraries that leave time for a warning, the latest renews at four fifths.
            let usual = self.habits.beats.first().map(|beat| beat.period(own_lease));
            let period = self.renew_every.or(peer.map(|peer| peer.period)).or(usual);
            let period = period.unwrap_or(own_lease * 4 / 5);
            Expectation::new(Basis::Configured, own_lease, patient(own_lease, period))
        } else {
            peer.and_then(|peer| Expectation::new(Basis::Inferred, peer.lease, peer.period))
        }
    }

    /// The fixed lease that the hold's client declares, if it does.
    pub(super) fn fixed_lease(&self, hold: &Hold) -> Option<Ms> {
        self.declaration(hold)
            .filter(|declared| !declared.renewed)
            .map(|declared| declared.lease)
    }

    /// The declaration that this hold falls under, if the evidence leaves no doubt of its kind.
    fn declaration(&self, hold: &Hold) -> Option<Declared> {
        let unanimous = |fits: &dyn Fn(Ms) -> bool| {
            let mut fitting = self.declared.iter().filter(|declared| fits(declared.lease));
            let shortest = *fitting.clone().min_by_key(|declared| declared.lease)?;
            fitting
                .all(|declared| declared.renewed == shortest.renewed)
                .then_some(shortest)
        };
        unanimous(&|lease| hold.lease.allows(lease))
            .or_else(|| unanimous(&|lease| hold.lease.suggests(lease)))
    }
}
