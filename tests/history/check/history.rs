//! A round's events, put together into holds.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use crate::LEASE;
use crate::deployment::Topology;
use crate::event::{Accounts, Ending, Event, Grant, Injection, Stall, Time, WorkerId, micros};

/// How long a fault can still show after it has ended: a request that it held up can take a lock
/// that nobody renews, and the delay of the slowest link comes on top.
const AFTERMATH: u64 = micros(LEASE) + 2_000_000;

#[derive(Clone)]
pub struct Hold {
    pub grant: Grant,
    /// When each renewal was seen, and the promise that it gave.
    pub renewals: Vec<(Time, Time)>,
    /// None if the worker was killed first.
    pub end: Option<(Time, Ending)>,
}

impl Hold {
    /// The guard's latest promise as of `time`.
    pub fn promise_at(&self, time: Time) -> Time {
        let known = self.renewals.iter().rfind(|(seen, _)| *seen <= time);
        known.map_or(self.grant.promised, |&(_, until)| until)
    }

    /// The end of the interval in which the holder was entitled to act. For a frozen or killed
    /// worker that is the guard's last promise, which is stricter than its last sign of life.
    pub fn until(&self) -> Time {
        let promised = self.promise_at(Time::MAX);
        self.end.map_or(promised, |(at, _)| at.min(promised))
    }

    pub fn is_lost(&self) -> bool {
        matches!(
            self.end,
            Some((_, Ending::Lost { .. } | Ending::LostAtUnlock))
        )
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Grant {
            worker,
            hold,
            kind,
            names,
            token,
            at,
            ..
        } = &self.grant;
        let (until, how) = (self.until(), self.end.map(|(_, how)| how));
        write!(
            f,
            "[worker {worker} hold {hold}: {kind:?} {names:?}, token {token}, {at} to {until}, {how:?}]"
        )
    }
}

#[derive(Clone, Default)]
pub struct History {
    pub topology: Option<Topology>,
    /// In the order of their grants.
    pub holds: Vec<Hold>,
    pub faults: Vec<Injection>,
    pub pauses: Vec<(WorkerId, Time, Time)>,
    pub slow_servers: Vec<(Time, Time)>,
    pub stalls: Vec<Stall>,
    pub workers_by_client: HashMap<String, WorkerId>,
    /// Of the workers that lived to the end.
    pub accounts: BTreeMap<WorkerId, Accounts>,
    pub stuck: Vec<WorkerId>,
    pub leftovers: Vec<String>,
}

impl History {
    pub fn new(events: Vec<Event>) -> Self {
        let (mut history, mut holds) = (Self::default(), HashMap::new());
        for event in events {
            match event {
                Event::Round { topology, .. } => history.topology = Some(topology),
                Event::Started { worker, client } => {
                    _ = history.workers_by_client.insert(client, worker)
                }
                Event::Granted(grant) => {
                    let id = (grant.worker, grant.hold);
                    holds.insert(
                        id,
                        Hold {
                            grant,
                            renewals: Vec::new(),
                            end: None,
                        },
                    );
                }
                Event::Promised {
                    worker,
                    hold,
                    at,
                    until,
                } => {
                    let hold = holds
                        .get_mut(&(worker, hold))
                        .expect("its grant came first");
                    hold.renewals.push((at, until));
                }
                Event::Ended {
                    worker,
                    hold,
                    at,
                    how,
                } => {
                    let hold = holds
                        .get_mut(&(worker, hold))
                        .expect("its grant came first");
                    hold.end = Some((at, how));
                }
                Event::Paused {
                    worker,
                    from,
                    until,
                } => history.pauses.push((worker, from, until)),
                Event::Finished { worker, accounts } => {
                    _ = history.accounts.insert(worker, accounts)
                }
                Event::SlowServer { from, until } => history.slow_servers.push((from, until)),
                Event::Injected(injection) => history.faults.push(injection),
                Event::Stalled(stall) => history.stalls.push(stall),
                Event::Stuck { worker } => history.stuck.push(worker),
                Event::Leftover { what } => history.leftovers.push(what),
            }
        }
        history.holds = holds.into_values().collect();
        history.holds.sort_by_key(|hold| hold.grant.at);
        history
    }

    /// A fault in which Redis may have forgotten this hold.
    pub fn write_loss_during(&self, hold: &Hold) -> Option<&Injection> {
        self.faults.iter().rfind(|injection| {
            injection.fault.can_lose_writes()
                && hold.grant.asked <= injection.until
                && injection.from <= hold.until().max(hold.grant.at)
        })
    }

    /// Whether a fault of the servers or of `worker` can have had an effect in this interval.
    /// `None` stands for any worker.
    pub fn is_disturbed(&self, worker: Option<WorkerId>, from: Time, until: Time) -> bool {
        self.faults.iter().any(|injection| {
            injection.fault.can_delay_renewals()
                && (worker.is_none() || injection.worker.is_none() || injection.worker == worker)
                && injection.from <= until
                && from <= injection.until + AFTERMATH
        })
    }

    /// For how long the machine did not run `worker` in this interval.
    pub fn paused(&self, worker: WorkerId, from: Time, until: Time) -> u64 {
        let own = self.pauses.iter().filter(|pause| pause.0 == worker);
        own.map(|&(_, start, end)| end.min(until).saturating_sub(start.max(from)))
            .sum()
    }
}
