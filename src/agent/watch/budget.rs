//! Keeping the agent's use of a Redis core within its share.

use crate::agent::judge::Ms;
use crate::agent::picture::Tier;

/// Microseconds of a Redis core.
pub type Cost = f64;

/// What is spent of the budget; the rest covers error in the estimates.
const SPENT_SHARE: f64 = 0.8;
/// The part that sweeps always get. They take as much again when looks leave it.
const SWEEP_SHARE: f64 = 0.25;
/// How many milliseconds' allowance can be saved up for a burst.
const SAVINGS_MS: f64 = 2000.0;
/// The time over which the load is averaged.
const LOAD_WINDOW_MS: f64 = 10_000.0;

/// What a request is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Looking at known or changed keys, and upkeep.
    Looking,
    /// Sweeping.
    Sweeping,
    /// The first sweep, which is exempt.
    FirstSweep,
}

/// Two token buckets, each of which overflows into the other. A request may overdraw its bucket,
/// which delays the next.
pub struct Budget {
    /// The allowance for each millisecond.
    rate: Cost,
    looking: Cost,
    sweeping: Cost,
    refilled_at: Ms,
    /// What was spent lately, fading with time.
    recent: Cost,
}

impl Budget {
    pub fn new(share_of_core: f64, now: Ms) -> Self {
        let rate = share_of_core * SPENT_SHARE * 1000.0;
        let mut budget = Self {
            rate,
            looking: 0.0,
            sweeping: 0.0,
            refilled_at: now,
            recent: 0.0,
        };
        budget.looking = budget.savings_limit();
        budget
    }

    pub fn refill(&mut self, now: Ms) {
        let elapsed = (now - std::mem::replace(&mut self.refilled_at, now)) as f64;
        self.recent *= (-elapsed / LOAD_WINDOW_MS).exp();
        let earned = elapsed * self.rate;
        let for_sweeps = earned * SWEEP_SHARE;
        self.looking += earned - for_sweeps;
        self.sweeping += for_sweeps + (self.looking - self.savings_limit()).clamp(0.0, for_sweeps);
        let sweep_limit = self.rate * SWEEP_SHARE * SAVINGS_MS;
        self.looking =
            (self.looking + (self.sweeping - sweep_limit).max(0.0)).min(self.savings_limit());
        self.sweeping = self.sweeping.min(sweep_limit);
    }

    pub fn spend(&mut self, purpose: Purpose, cost: Cost) {
        self.recent += cost;
        match purpose {
            Purpose::Looking => self.looking -= cost,
            Purpose::Sweeping => self.sweeping -= cost,
            Purpose::FirstSweep => {}
        }
    }

    /// What looks of this tier may spend now. Routine ones leave half the savings for a crisis.
    pub fn available(&self, tier: Tier) -> Cost {
        match tier {
            Tier::Critical => self.looking,
            Tier::Routine => self.looking - self.savings_limit() / 2.0,
        }
    }

    pub fn allows_sweeping(&self) -> bool {
        self.sweeping > 0.0
    }

    /// The allowance for a span of time.
    pub fn allowance(&self, span: Ms) -> Cost {
        self.rate * span as f64
    }

    /// The share of a core that was used lately.
    pub fn load(&self) -> f64 {
        self.recent / LOAD_WINDOW_MS / 1000.0
    }

    fn savings_limit(&self) -> Cost {
        self.rate * (1.0 - SWEEP_SHARE) * SAVINGS_MS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The shares of a core that looks and sweeps get in 100 s, if they take all that they can.
    fn shares(looks: Option<Tier>, sweeps: bool) -> (f64, f64) {
        let mut budget = Budget::new(0.05, 0);
        let (mut looked, mut swept) = (0.0, 0.0);
        for now in (0..100_000).step_by(25) {
            budget.refill(now);
            while looks.is_some_and(|tier| budget.available(tier) > 0.0) {
                budget.spend(Purpose::Looking, 500.0);
                looked += 500.0;
            }
            while sweeps && budget.allows_sweeping() {
                budget.spend(Purpose::Sweeping, 500.0);
                swept += 500.0;
            }
        }
        (looked / 1e8, swept / 1e8)
    }

    #[test]
    fn looks_and_sweeps_share_the_budget_and_neither_starves() {
        let (looked, swept) = shares(Some(Tier::Critical), true);
        assert!(
            looked > 0.029 && swept > 0.009 && looked + swept < 0.05,
            "{looked} {swept}"
        );
    }

    #[test]
    fn looks_take_what_sweeps_leave_but_sweeps_never_take_more_than_half() {
        assert!((0.039..0.05).contains(&shares(Some(Tier::Routine), false).0));
        assert!((0.019..0.025).contains(&shares(None, true).1));
    }
}
