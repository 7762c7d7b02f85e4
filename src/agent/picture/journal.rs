//! The recent stalls, recoveries and losses, and the incidents that they add up to.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use crate::agent::text::{self, printable};
use crate::agent::view::{Basis, Event, EventKind, Incident, Outcome};

/// How many events are kept of each of two sorts: fixed leases that expire, which some
/// applications have all the time, must not push out the rest.
const MAX_EVENTS: usize = 500;
const MAX_INCIDENTS: usize = 100;
/// Events of one client belong to one incident unless they are further apart than this.
const INCIDENT_GAP_MS: u64 = 60_000;
/// How many of its keys and groups an incident names.
const NAMED: usize = 5;
/// Whoever takes a lock later than this did not take over from the troubled holder.
const SUCCESSION_MS: u64 = 600_000;

#[derive(Default)]
pub struct Journal {
    events: BTreeMap<u64, Event>,
    next_number: u64,
    /// The numbers of the events of each sort, oldest first.
    sorts: [VecDeque<u64>; 2],
    /// For each key's id, the events of its latest hold, which may yet learn how it ended and who
    /// came next.
    open: HashMap<String, Vec<u64>>,
    incidents: VecDeque<Incident>,
    unlogged: Vec<Event>,
}

impl Journal {
    pub fn add(&mut self, event: Event) {
        self.add_to_incident(&event);
        self.unlogged.push(event.clone());
        let sort = &mut self.sorts[usize::from(is_routine(&event))];
        if sort.len() == MAX_EVENTS
            && let Some((number, oldest)) = sort
                .pop_front()
                .and_then(|it| self.events.remove_entry(&it))
            && let Some(numbers) = self.open.get_mut(&oldest.id)
        {
            numbers.retain(|&it| it != number);
            if numbers.is_empty() {
                self.open.remove(&oldest.id);
            }
        }
        sort.push_back(self.next_number);
        self.open
            .entry(event.id.clone())
            .or_default()
            .push(self.next_number);
        self.events.insert(self.next_number, event);
        self.next_number += 1;
    }

    /// Whether any event may yet be amended. If not, a key's id need not be worked out.
    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Tells the events of a key's hold how it ended.
    pub fn ended(&mut self, id: &str, outcome: Outcome) {
        for number in self.open.get(id).into_iter().flatten() {
            if let Some(event) = self.events.get_mut(number) {
                event.outcome.get_or_insert(outcome);
            }
        }
    }

    /// Tells the events of a key's previous hold who came next.
    pub fn succeeded(&mut self, id: &str, at_ms: u64, holder: impl Fn() -> Option<String>) {
        let Some(numbers) = self.open.remove(id) else {
            return;
        };
        let latest = numbers.last().and_then(|number| self.events.get(number));
        if latest.is_none_or(|event| at_ms.saturating_sub(event.at_ms) > SUCCESSION_MS) {
            return;
        }
        for number in numbers {
            if let Some(event) = self.events.get_mut(&number) {
                event.next_holder = holder();
            }
        }
    }

    /// Newest first.
    pub fn events(&self) -> impl Iterator<Item = &Event> {
        self.events.values().rev()
    }

    /// Newest first, given which clients and groups have a stalled lock now.
    pub fn incidents(&self, is_stalled: impl Fn(&Incident) -> bool) -> Vec<Incident> {
        let mut told = foldhash::HashSet::default();
        let finish = |incident: &Incident| {
            let latest = told.insert(subject(incident).to_owned());
            let ongoing = latest && incident.stalled > 0 && is_stalled(incident);
            Incident {
                ongoing,
                summary: summary(incident),
                ..incident.clone()
            }
        };
        self.incidents.iter().rev().map(finish).collect()
    }

    /// The events since the last call, to be logged once the picture is unlocked.
    pub fn take_unlogged(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.unlogged)
    }

    fn add_to_incident(&mut self, event: &Event) {
        let about = event
            .client
            .as_ref()
            .map_or(&event.group, |client| &client.id);
        // An expiry follows its stall by up to a lease, however long that is.
        let continues = |it: &Incident| {
            let unresolved = it.stalled > it.recovered + it.expired + it.vanished;
            event.at_ms.saturating_sub(it.updated_ms) <= INCIDENT_GAP_MS
                || (unresolved && event.event != EventKind::Stalled)
        };
        let place = self
            .incidents
            .iter()
            .rposition(|it| subject(it) == about && continues(it));
        let mut incident = place
            .and_then(|place| self.incidents.remove(place))
            .unwrap_or_else(|| Incident {
                started_ms: event.at_ms,
                target: event.target.clone(),
                ..Incident::default()
            });
        incident.updated_ms = event.at_ms;
        incident.client.clone_from(&event.client);
        for (names, name) in [
            (&mut incident.groups, &event.group),
            (&mut incident.keys, &event.key),
        ] {
            if names.len() < NAMED && !names.contains(name) {
                names.push(name.clone());
            }
        }
        let count = match event.event {
            EventKind::Stalled => &mut incident.stalled,
            EventKind::Recovered => &mut incident.recovered,
            EventKind::Expired => &mut incident.expired,
            EventKind::Vanished => &mut incident.vanished,
        };
        *count = count.saturating_add(1).min(u32::MAX / 4);
        if self.incidents.len() == MAX_INCIDENTS {
            let dullest = self
                .incidents
                .iter()
                .position(|it| it.stalled + it.vanished == 0);
            self.incidents.remove(dullest.unwrap_or(0));
        }
        self.incidents.push_back(incident);
    }
}

fn is_routine(event: &Event) -> bool {
    event.event == EventKind::Expired && event.basis == Basis::None
}

/// What an incident is about: its client's id, or else its group.
pub fn subject(incident: &Incident) -> &str {
    match &incident.client {
        Some(client) => &client.id,
        None => incident.groups.first().map_or("", String::as_str),
    }
}

fn summary(incident: &Incident) -> String {
    let who = match &incident.client {
        Some(client) if client.host.is_some() || client.service.is_some() => client.to_string(),
        Some(client) => format!("Client {client}"),
        None => format!("Group {}", subject(incident)),
    };
    let counts = [
        (incident.stalled, "stalled"),
        (incident.recovered, "recovered"),
        (incident.expired, "expired"),
        (incident.vanished, "vanished"),
    ];
    let parts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .enumerate()
        .map(|(place, &(count, verb))| {
            let count = if place == 0 {
                text::count(count as usize, "lock")
            } else {
                count.to_string()
            };
            format!("{count} {verb}")
        });
    format!("{who}: {}.", parts.collect::<Vec<_>>().join(", "))
}

/// Writes an event as one log line.
pub fn log(event: &Event) {
    let optional = |text: &Option<String>| text.as_deref().map(|text| printable(text).into_owned());
    macro_rules! line {
        ($level:ident) => {
            tracing::$level!(
                event = event.event.as_str(),
                key = &*printable(&event.key),
                group = &*printable(&event.group),
                target = &*printable(&event.target),
                basis = event.basis.as_str(),
                holder = optional(&event.holder),
                outcome = event.outcome.map(Outcome::as_str),
                next_holder = optional(&event.next_holder),
                held_seconds = event.held_seconds,
                "lock {}: {}",
                event.event,
                event.message,
            )
        };
    }
    if event.event == EventKind::Recovered || is_routine(event) {
        line!(info);
    } else {
        line!(warn);
    }
}
