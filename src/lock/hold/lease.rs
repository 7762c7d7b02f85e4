//! How long a hold is certain to last. No I/O here, and time is passed in.

use std::time::Duration;

use crate::lock::{
    Loss,
    clock::{Tick, backoff},
    terms::Terms,
};

/// Renewals are moved forward onto a grid of at most this step, so that they fill batches.
const COARSEST_GRID: Duration = Duration::from_millis(64);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub(super) struct Lease {
    pub granted: Tick,
    /// When the next renewal should go out.
    pub due: Tick,
    /// Redis cannot have expired the key before this.
    valid_until: Tick,
    /// When the maximum hold or the wait for a heartbeat is up.
    allowed_until: Tick,
    /// Renewals in a row that failed or went unacknowledged.
    pub failures: u32,
    loss: Option<Loss>,
}

impl Lease {
    /// A lease that was asked for at `sent`, and granted at `now`.
    pub fn new(terms: &Terms, sent: Tick, now: Tick) -> Self {
        let never = Tick::NEVER;
        let mut lease = Self {
            granted: now,
            due: never,
            valid_until: sent,
            allowed_until: never,
            failures: 0,
            loss: None,
        };
        lease.extend(terms, sent);
        lease.allow(terms, now);
        lease
    }

    /// Why the lock is lost, if it is. Once lost, it stays lost.
    pub fn loss(&mut self, terms: &Terms, now: Tick) -> Option<Loss> {
        if self.loss.is_none() && now >= self.end() {
            self.loss = Some(match self.valid_until <= self.allowed_until {
                true if terms.renewed => Loss::Expired,
                true => Loss::LeaseEnded,
                false if self.allowed_until == self.max_hold_end(terms) => Loss::MaxHold,
                false => Loss::Heartbeat,
            });
        }
        self.loss
    }

    /// When the lock is lost unless something happens first.
    pub fn end(&self) -> Tick {
        self.valid_until.min(self.allowed_until)
    }

    /// Until when Redis keeps others out, even if the holder has been told to stop.
    pub fn exclusive_until(&self) -> Option<Tick> {
        (!matches!(self.loss, Some(Loss::Gone | Loss::Revoked | Loss::Shutdown)))
            .then_some(self.valid_until)
    }

    pub fn lose(&mut self, terms: &Terms, reason: Loss, now: Tick) {
        self.loss = self.loss(terms, now).or(Some(reason));
    }

    /// A renewal that went out at `sent` has succeeded. One that comes too late revives nothing.
    pub fn renewed(&mut self, terms: &Terms, sent: Tick, now: Tick) {
        if self.loss(terms, now).is_none() {
            self.extend(terms, sent);
        }
    }

    pub fn failed(&mut self, terms: &Terms, now: Tick) {
        self.failures = self.failures.saturating_add(1);
        self.due = now + backoff(self.failures, (terms.lease() / 10).min(LONGEST_BACKOFF));
    }

    pub fn heartbeat(&mut self, terms: &Terms, now: Tick) {
        if self.loss(terms, now).is_none() {
            self.allow(terms, now);
        }
    }

    fn extend(&mut self, terms: &Terms, sent: Tick) {
        let lease = terms.lease();
        // A hundredth for clock drift, and some more for the holder's task to be woken.
        let margin = lease / 100 + (lease / 10).min(Duration::from_millis(50));
        self.valid_until = self.valid_until.max(sent + (lease - margin));
        if terms.renewed {
            self.due = (sent + lease / 3).floor((lease / 100).min(COARSEST_GRID));
        }
    }

    fn allow(&mut self, terms: &Terms, last_sign_of_life: Tick) {
        let heartbeat = terms
            .condition(|c| c.heartbeat)
            .map_or(Tick::NEVER, |limit| last_sign_of_life + limit);
        self.allowed_until = heartbeat.min(self.max_hold_end(terms));
    }

    fn max_hold_end(&self, terms: &Terms) -> Tick {
        terms
            .condition(|c| c.max_hold)
            .map_or(Tick::NEVER, |limit| self.granted + limit)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn ms(millis: u64) -> Duration {
        Duration::from_millis(millis)
    }

    fn at(millis: u64) -> Tick {
        Tick::default() + ms(millis)
    }

    #[test]
    fn each_way_to_run_out_has_its_own_reason() {
        let reason = |change: fn(&mut Terms), now| {
            let mut terms = Terms::new(ms(30_000));
            change(&mut terms);
            Lease::new(&terms, at(0), at(0)).loss(&terms, at(now))
        };
        assert_eq!(reason(|_| {}, 29_000), None);
        assert_eq!(reason(|_| {}, 29_700), Some(Loss::Expired));
        assert_eq!(
            reason(|terms| terms.renewed = false, 29_700),
            Some(Loss::LeaseEnded)
        );
        assert_eq!(
            reason(|terms| terms.conditions_mut().max_hold = Some(ms(5)), 5),
            Some(Loss::MaxHold)
        );
        assert_eq!(
            reason(|terms| terms.conditions_mut().heartbeat = Some(ms(5)), 5),
            Some(Loss::Heartbeat)
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// Each renewal has a lag, a way there, a way back, and maybe a lost request or reply.
        #[test]
        fn a_lease_never_outlasts_the_key_and_never_revives(
            length in 300..60_000_u64,
            renewals in prop::collection::vec((0..40_u64, 0..30_u64, 0..30_u64, 0..4_u8), 0..30),
        ) {
            let terms = Terms::new(ms(length));
            let percent = |share| ms(length * share / 100);
            let mut lease = Lease::new(&terms, at(0), at(1));
            // The server's clock runs half a percent fast.
            let key_life = terms.lease().mul_f64(0.995);
            let (mut now, mut key_expires, mut lost) = (at(1), at(0) + key_life, false);
            for (lag, there, back, fault) in renewals {
                let sent = now.max(lease.due) + percent(lag);
                let arrived = sent + percent(there);
                now = arrived + percent(back);
                let found = arrived < key_expires;
                if found && fault != 0 {
                    key_expires = arrived + key_life;
                }
                match fault {
                    0 | 1 => lease.failed(&terms, now),
                    _ if found => lease.renewed(&terms, sent, now),
                    _ => lease.lose(&terms, Loss::Gone, now),
                }
                let loss = lease.loss(&terms, now);
                prop_assert!(loss.is_some() || (!lost && lease.end() < key_expires));
                prop_assert_ne!(loss, Some(Loss::Gone), "the holder must know before Redis says so");
                lost = loss.is_some();
            }
        }

        #[test]
        fn prompt_renewals_keep_a_lease_and_a_maximum_hold_ends_it(length in 300..60_000_u64, rounds in 1..50_u32) {
            let mut terms = Terms::new(ms(length));
            let max_hold = ms(length) * rounds;
            terms.conditions_mut().max_hold = Some(max_hold);
            let mut lease = Lease::new(&terms, at(0), at(0));
            while lease.due < lease.end() {
                let sent = lease.due;
                prop_assert_eq!(lease.loss(&terms, sent), None);
                lease.renewed(&terms, sent, sent);
                prop_assert!((ms(length) * 32 / 100..=ms(length) / 3).contains(&(lease.due - sent)));
            }
            prop_assert_eq!(lease.loss(&terms, at(0) + max_hold), Some(Loss::MaxHold));
        }
    }
}
