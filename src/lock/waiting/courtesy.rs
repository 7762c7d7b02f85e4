//! Taking turns with other processes at a hot lock.
//!
//! If all processes raced after each release, the one nearest to Redis would win every time, and
//! the other attempts would be wasted. So after its own turn a process lets one release pass for
//! each rival that listens. It never waits long for a rival that does not come.

use std::time::Duration;

use crate::lock::clock::Tick;

const SHORTEST_WAIT: Duration = Duration::from_millis(1);
const LONGEST_WAIT: Duration = Duration::from_millis(20);
/// After waiting in vain, it does not wait again for so many times as long.
const RESPITE: u32 = 10;

#[derive(Default)]
pub(super) struct Courtesy {
    /// The other listeners that heard this process's last release.
    rivals: u32,
    /// Releases since this process last got the lock, its own included.
    releases: u32,
    last_release: Tick,
    won: Tick,
    /// How long a rival gets to take its turn: a tenth of a hold, within limits.
    wait: Duration,
    suspended_until: Tick,
    /// Whether the attempt that is under way follows a wait that ran out.
    waited: bool,
}

impl Courtesy {
    /// A release has been announced, by anyone.
    pub fn heard(&mut self, now: Tick) {
        self.releases = self.releases.saturating_add(1);
        self.last_release = now;
    }

    /// This process has released the lock. If it does not listen itself, it will not hear that.
    pub fn released(&mut self, listeners: u32, listening: bool, now: Tick) {
        self.rivals = listeners.saturating_sub(listening.into());
        if !listening {
            (self.releases, self.last_release) = (1, now);
        }
        let held = if self.won == Tick::default() {
            Duration::ZERO
        } else {
            now - self.won
        };
        self.wait = (held / 10).clamp(SHORTEST_WAIT, LONGEST_WAIT);
    }

    /// Until when to leave the lock to a rival.
    pub fn stand_back_until(&self, now: Tick) -> Option<Tick> {
        let owed = (1..=self.rivals).contains(&self.releases) && now >= self.suspended_until;
        Some(self.last_release + self.wait).filter(|&until| owed && now < until)
    }

    pub fn attempting(&mut self, waited: bool) {
        self.waited = waited;
    }

    pub fn won(&mut self, now: Tick) {
        if std::mem::take(&mut self.waited) {
            self.suspended_until = now + self.wait * RESPITE;
        }
        (self.releases, self.won) = (0, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rival_gets_one_turn_and_an_absent_one_is_soon_ignored() {
        let now = Tick::default() + Duration::from_secs(1);
        let mut courtesy = Courtesy::default();
        courtesy.won(now);
        courtesy.released(3, true, now);
        for owed in [true, true, false] {
            courtesy.heard(now);
            assert_eq!(courtesy.stand_back_until(now).is_some(), owed);
        }

        courtesy.attempting(true);
        courtesy.won(now);
        courtesy.heard(now);
        assert_eq!(courtesy.stand_back_until(now), None);
    }
}
