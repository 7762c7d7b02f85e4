//! Taking in looks: each one is judged, counted and followed by the next.

use super::listing::id_of;
use super::schedule::{NEVER, Tier};
use super::table::{Key, Slot, Tracked};
use super::{NodeId, Picture, Renewal, unix_ms, watched};
use crate::agent::formats::{Layout, Reading};
use crate::agent::judge::{End, Hold, Look, Ms, Prior, Progress};
use crate::agent::view::{Basis, Event, EventKind, Outcome, Sample};
use crate::agent::{millis, text};

/// The time between looks at a lock that someone is watching.
const CHOSEN_INTERVAL: Ms = 250;
/// How often the holder of a lock without a TTL is checked when idle time gives no cue.
const IMMORTAL_REREAD: Ms = 5000;

/// A tracked lock to look at.
pub struct Due {
    pub key: Key,
    pub layout: Layout,
}

/// What else the picture would like to know about a lock that was just looked at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wants {
    /// Its value. Until that is read, the look does not count.
    pub value: bool,
    /// The length of its queue.
    pub queue: bool,
    /// The subscribers to its channel.
    pub waiters: bool,
}

impl Picture {
    /// Up to `limit` of a node's locks whose look is due.
    pub fn take_due(&mut self, id: NodeId, tier: Tier, limit: usize) -> Vec<Due> {
        let (now, queue) = (self.clock.now(), watched(&mut self.nodes, id).queue(tier));
        let next = || {
            queue
                .pop(&mut self.locks, now)
                .map(|slot| due(&self.locks[slot]))
        };
        std::iter::from_fn(next).take(limit).collect()
    }

    /// The lock at `key`, if it is tracked on this node.
    pub fn tracked(&self, id: NodeId, key: &[u8]) -> Option<Due> {
        self.find_on(id, key).map(|slot| due(&self.locks[slot]))
    }

    /// Whether finding this at `key`, or nothing, would end a tracked hold.
    pub fn would_end(&self, key: &[u8], found: Option<&Reading>) -> bool {
        self.locks.find(key).is_some_and(|slot| {
            found.is_none_or(|found| {
                found.holder.fingerprint != self.locks[slot].reading.holder.fingerprint
            })
        })
    }

    /// Takes in a look that did not read the value. `harmless` says that reading it would leave
    /// the idle time alone.
    pub fn glanced(&mut self, id: NodeId, key: &[u8], look: Look, harmless: bool) -> Wants {
        let Some(slot) = self.find_on(id, key) else {
            return Wants::default();
        };
        let lock = &mut self.locks[slot];
        // Without a deadline, or with several holders, the holder can change unannounced.
        let may_differ = match (look.pttl, look.idle) {
            (None, Some(idle)) if !harmless => look.at - idle > lock.read_at + 2000,
            (None, None) if !harmless => look.at > lock.read_at + IMMORTAL_REREAD,
            (None, _) => true,
            (Some(_), _) => harmless && lock.reading.is_shared(),
        };
        if may_differ || lock.hold.moved(look) || lock.hold.may_blame_wrongly(look) {
            return Wants {
                value: true,
                ..Wants::default()
            };
        }
        let progress = lock.hold.advance(look, &lock.reading.habits());
        self.judge(id, slot, Some(progress))
    }

    /// Takes in a look with the value. `max_age` bounds the time since the key was written.
    /// Returns none if there is no room for it.
    pub fn read(
        &mut self,
        id: NodeId,
        key: &Key,
        look: Look,
        reading: Reading,
        max_age: Option<Ms>,
    ) -> Option<Wants> {
        let Some(slot) = self.locks.find(key) else {
            return (self.room() > 0).then(|| self.admit(id, key, look, reading, max_age));
        };
        let lock = &mut self.locks[slot];
        if lock.node != Some(id) {
            (lock.node, lock.due) = (Some(id), [NEVER; 2]);
        }
        lock.read_at = look.at;
        let old = &lock.reading;
        if old.holder.fingerprint == reading.holder.fingerprint && old.kind == reading.kind {
            let mut progress = lock.hold.advance(look, &reading.habits());
            if reading.done {
                lock.hold.part();
                progress = Progress {
                    recovered: progress.recovered,
                    ..Progress::default()
                };
            }
            lock.reading = reading;
            return Some(self.judge(id, slot, Some(progress)));
        }

        // Holders of a shared lock come and go while it stays held.
        let continues =
            old.is_shared() && old.kind == reading.kind && old.holders + reading.holders > 2;
        // Who stays keeps the deadline, which then says nothing of the lease.
        let moved_on = !continues || (lock.hold.moved(look) && lock.hold.pttl(look.at) < look.pttl);
        let max_age = moved_on.then(|| (look.at - lock.hold.looked_at()).max(0) + look.slack);
        let mut next = Hold::begin(look, max_age);
        if continues && reading.holders < old.holders {
            next.keep_age_of(&lock.hold);
        }
        if !lock.hold.moved(look) {
            next.keep_lease_of(&lock.hold);
        }
        let was_stalled = lock.hold.is_stalled();
        if continues && was_stalled && !lock.hold.moved(look) {
            lock.reading = reading;
            let progress = lock.hold.advance(look, &lock.reading.habits());
            return Some(self.judge(id, slot, Some(progress)));
        } else if continues && was_stalled {
            self.recover(slot, None, "Its holders changed before the deadline.");
        } else if !continues {
            self.finish(id, slot, look.at, Some(&reading));
        }
        let lock = &mut self.locks[slot];
        (lock.hold, lock.reading, lock.waiters) = (next, reading, None);
        Some(self.begin(id, slot))
    }

    /// Takes in a look, at `at` on the node's clock, that found no lock. Returns whether one was
    /// tracked.
    pub fn gone(&mut self, id: NodeId, key: &[u8], at: Ms) -> bool {
        let Some(slot) = self.find_on(id, key) else {
            return false;
        };
        self.finish(id, slot, at, None);
        if self.remove(slot).recorded {
            let sample = Sample {
                at_ms: unix_ms(),
                pttl_ms: Some(0),
                ..Sample::default()
            };
            self.history.record(key, sample, self.clock.now());
        }
        true
    }

    /// Stops tracking a key that may no longer be looked at.
    pub fn forget(&mut self, id: NodeId, key: &[u8]) {
        if let Some(slot) = self.find_on(id, key) {
            self.remove(slot);
        }
    }

    /// Counts a hold that began and ended within `span`, known only from a notification.
    pub fn passed(&mut self, key: &[u8], span: Ms) {
        let id = self.groups.of(key);
        let group = &mut self.groups[id];
        group.ends[Outcome::Released as usize][Renewal::None as usize] += 1;
        group.holds.observe(span / 2);
        group.ended_at = Some(self.clock.now());
    }

    /// Notes the length of a lock's queue, or how many subscribe to its channel.
    pub fn counted(&mut self, key: &[u8], queued: Option<u32>, waiters: Option<u32>) {
        let Some(slot) = self.locks.find(key) else {
            return;
        };
        let lock = &mut self.locks[slot];
        // Only a queue with someone in it exists, and shows that the lock is a fair one.
        lock.queued = queued
            .filter(|&length| length > 0 || lock.queued.is_some())
            .or(lock.queued);
        lock.waiters = waiters
            .map(|count| count + lock.queued.unwrap_or(0))
            .or(lock.waiters);
    }

    /// Judges every lock again by its last look: a report may have turned up since.
    pub fn reconsider(&mut self) {
        if self.clients.is_empty() {
            return;
        }
        for id in 0..self.nodes.len() as NodeId {
            for slot in self.locks.on(Some(id)) {
                self.assess(id, slot);
            }
        }
    }

    fn admit(
        &mut self,
        id: NodeId,
        key: &Key,
        look: Look,
        reading: Reading,
        max_age: Option<Ms>,
    ) -> Wants {
        let group = self.groups.of(key);
        self.groups[group].locks += 1;
        let slot = self.locks.insert(Tracked {
            key: key.clone(),
            hold: Hold::begin(look, max_age),
            reading,
            group,
            node: Some(id),
            queued: None,
            waiters: None,
            read_at: look.at,
            due: [NEVER; 2],
            recorded: self.history.offer(key),
        });
        self.begin(id, slot)
    }

    fn begin(&mut self, id: NodeId, slot: Slot) -> Wants {
        let lock = &mut self.locks[slot];
        if lock.reading.done {
            lock.hold.part();
        }
        self.groups[lock.group].library = Some(lock.reading.library_name());
        if self.journal.has_open() {
            self.journal.succeeded(&id_of(&lock.key), unix_ms(), || {
                self.clients.name(&lock.reading.holder)
            });
        }
        self.judge(id, slot, None)
    }

    /// Follows up a look that continued a hold with `progress`, or began one.
    fn judge(&mut self, id: NodeId, slot: Slot, progress: Option<Progress>) -> Wants {
        let Progress {
            renewals,
            gap,
            recovered,
        } = progress.unwrap_or_default();
        if recovered {
            self.recover(slot, None, "The overdue renewal came before the deadline.");
        }
        let began_stall = self.assess(id, slot);

        let now = self.clock.now();
        let lock = &mut self.locks[slot];
        let (group, hold) = (&mut self.groups[lock.group], &lock.hold);
        group.renewals += u64::from(renewals);
        if let Some(gap) = gap {
            group.gaps.observe(gap);
        }
        if renewals > 0 || progress.is_none() {
            group.lease = hold.lease().filter(|_| !hold.is_parting()).or(group.lease);
        }
        if let Some(pace) = hold
            .pace()
            .filter(|_| renewals > 0 && hold.basis() == Basis::Seen)
        {
            group.learn(lock.reading.library, pace);
        }
        if lock.recorded {
            let sample = sample_of(hold, renewals > 0, progress.is_none());
            lock.recorded = self.history.record(&lock.key, sample, now);
        }

        let chosen = lock.recorded && self.history.is_chosen(&lock.key, now);
        let overheld = group
            .hold_limit
            .is_some_and(|limit| hold.held(hold.looked_at()) > limit);
        // When thousands stall at once, all their verdicts come before anyone's waiters.
        let troubled = (hold.is_stalled() && !began_stall) || hold.lease().is_none() || overheld;
        let waiters = lock.reading.library.is_redisson() && (troubled || chosen);
        lock.waiters = lock.waiters.filter(|_| waiters);
        let wants = Wants {
            value: false,
            queue: waiters || lock.queued.is_some(),
            waiters,
        };

        let scan_interval = millis(self.settings.scan_interval);
        let routine = hold.routine_look_at(if chosen {
            scan_interval.min(CHOSEN_INTERVAL)
        } else {
            scan_interval
        });
        let node = watched(&mut self.nodes, id);
        // Counting from now keeps the pace even if the server's clock jumps.
        let routine = now + routine - hold.looked_at();
        node.queue(Tier::Routine)
            .set(&mut self.locks, slot, routine);
        wants
    }

    /// Gives the verdict on the last look, and schedules the one that could change it. Returns
    /// whether a stall began.
    fn assess(&mut self, id: NodeId, slot: Slot) -> bool {
        let (node, lock) = (watched(&mut self.nodes, id), &mut self.locks[slot]);
        let group = &mut self.groups[lock.group];
        let began_stall = lock.hold.assess(&Prior {
            habits: &lock.reading.habits(),
            renews: group.settings.renews,
            renew_every: group.settings.renew_every.map(millis),
            declared: self
                .clients
                .declared(&lock.reading.holder, &group.name, &lock.key),
            peers: &group.paces(lock.reading.library),
            outage: node.outage(),
        });
        let critical = lock
            .hold
            .critical_look_at()
            .map_or(NEVER, |at| at - node.offset);
        if began_stall {
            group.stalls[lock.hold.basis() as usize] += 1;
            lock.recorded = true;
            self.history.demand(&lock.key, self.clock.now());
        }
        node.queue(Tier::Critical)
            .set(&mut self.locks, slot, critical);
        if began_stall {
            let hold = &self.locks[slot].hold;
            self.journal
                .add(self.event(slot, EventKind::Stalled, hold.reason(hold.looked_at())));
        }
        began_stall
    }

    fn recover(&mut self, slot: Slot, outcome: Option<Outcome>, message: &str) {
        let lock = &self.locks[slot];
        self.groups[lock.group].recoveries[lock.hold.basis() as usize] += 1;
        self.journal.add(Event {
            outcome,
            ..self.event(slot, EventKind::Recovered, message.into())
        });
    }

    /// Counts the end of a hold that was over at `at`.
    fn finish(&mut self, id: NodeId, slot: Slot, at: Ms, next: Option<&Reading>) {
        let (node, lock) = (watched(&mut self.nodes, id), &self.locks[slot]);
        let (group, hold) = (&mut self.groups[lock.group], &lock.hold);
        let End { outcome, held } = hold.end(at, node.disturbed_at.map(|at| at + node.offset));
        let outcome = if outcome == Outcome::Expired && group.settings.expires {
            Outcome::Lapsed
        } else {
            outcome
        };
        group.ends[outcome as usize][Renewal::from(hold.basis()) as usize] += 1;
        group.holds.observe(held);
        group.ended_at = Some(self.clock.now());
        let cut_it_fine =
            hold.fixed_lease_used().is_some_and(|used| used > 0.8) && !group.settings.expires;
        group.late_releases += u64::from(outcome == Outcome::Released && cut_it_fine);
        if self.journal.has_open() {
            self.journal.ended(&id_of(&lock.key), outcome);
        }

        let held_for = || text::span(held as u64);
        let (kind, message) = match outcome {
            Outcome::Released if hold.is_stalled() => {
                return self.recover(slot, Some(outcome), "It was released before the deadline.");
            }
            Outcome::Expired if hold.basis() == Basis::None => {
                (EventKind::Expired, format!("Its lease ran out after {}, with no release.", held_for()))
            }
            Outcome::Expired => {
                (EventKind::Expired, format!("Its renewals stopped, and it expired after {}.", held_for()))
            }
            Outcome::Vanished => (
                EventKind::Vanished,
                "The key went before its deadline, just as Redis evicted or flushed keys, restarted or failed over.".into(),
            ),
            Outcome::Released | Outcome::Lapsed | Outcome::Unknown => return,
        };
        self.journal.add(Event {
            outcome: Some(outcome),
            next_holder: next.and_then(|next| self.clients.name(&next.holder)),
            held_seconds: held as f64 / 1000.0,
            ..self.event(slot, kind, message)
        });
    }

    fn event(&self, slot: Slot, event: EventKind, message: String) -> Event {
        let Tracked {
            key,
            hold,
            reading,
            group,
            ..
        } = &self.locks[slot];
        Event {
            at_ms: unix_ms(),
            event,
            key: text::lossless(key).into(),
            id: id_of(key),
            target: self.target.name.clone(),
            group: self.groups[*group].name.to_string(),
            basis: hold.basis(),
            holder: self.clients.name(&reading.holder),
            client: self.clients.client(&reading.holder),
            outcome: None,
            next_holder: None,
            held_seconds: hold.held(hold.looked_at()) as f64 / 1000.0,
            message,
        }
    }
}

fn due(lock: &Tracked) -> Due {
    Due {
        key: lock.key.clone(),
        layout: lock.reading.library.layout,
    }
}

fn sample_of(hold: &Hold, renewed: bool, acquired: bool) -> Sample {
    Sample {
        at_ms: unix_ms(),
        pttl_ms: hold.pttl(hold.looked_at()).map(|pttl| pttl as u64),
        idle_seconds: hold.idle_seconds().map(Into::into),
        renewed,
        acquired,
    }
}
