//! What client reports tell: who a client is, which leases it uses, and its metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use prometheus::proto::MetricFamily;
use uuid::Uuid;

use crate::agent::formats::{Holder, Who};
use crate::agent::judge::{Declared, Ms};
use crate::agent::view::Client;
use crate::store::glob;
use crate::telemetry::OVERFLOW_GROUP;
use crate::telemetry::report::{Ledger, PERIOD, Report};

/// The most clients whose reports are kept.
pub const MAX_CLIENTS: usize = 10_000;
/// How long the cap counts as reached after something was left out.
const CAP_MEMORY: Duration = Duration::from_mins(5);
/// The longest that a report is kept, whatever its TTL.
const LONGEST_MEMORY: Duration = Duration::from_mins(10);

struct Known {
    service: String,
    host: String,
    pid: u32,
    leases: HashMap<String, Vec<Declared>>,
    /// Until when it counts as running, without another report.
    running_until: Instant,
    forget_at: Instant,
}

/// The leases that each service declares for one group.
pub type LeasesByService<'a> = BTreeMap<&'a str, BTreeSet<Ms>>;

pub struct Clients {
    known: HashMap<Uuid, Known>,
    ledger: Ledger,
    left_out_at: Option<Instant>,
}

impl Clients {
    pub fn new(target: &str) -> Self {
        Self {
            known: HashMap::default(),
            ledger: Ledger::new(target, Instant::now()),
            left_out_at: None,
        }
    }

    /// Takes in a report whose key has `pttl` left.
    pub fn observe(&mut self, report: Report, pttl: Duration) {
        let (now, dropped) = (Instant::now(), self.ledger.dropped());
        self.ledger.observe(&report, pttl, now);
        let Ok(id) = Uuid::try_parse(&report.client) else {
            return;
        };
        let fits = self.known.len() < MAX_CLIENTS || self.known.contains_key(&id);
        if !fits || self.ledger.dropped() > dropped {
            self.left_out_at = Some(now);
        }
        if !fits {
            return;
        }
        let mut leases = HashMap::<_, Vec<_>>::default();
        for entry in report.groups {
            let declared = entry.leases.iter().filter_map(|lease| {
                let length = u32::try_from(lease.lease_ms).ok()?;
                Some(Declared {
                    lease: length.into(),
                    renewed: lease.renewed,
                })
            });
            leases
                .entry(entry.group)
                .or_default()
                .extend(declared.take(16));
        }
        let age = Duration::from_millis(report.ttl_ms).saturating_sub(pttl);
        let running = if report.closed {
            Duration::ZERO
        } else {
            (PERIOD * 4).saturating_sub(age)
        };
        let known = Known {
            service: report.service,
            host: report.host,
            pid: report.pid,
            leases,
            running_until: now + running,
            forget_at: now + pttl.min(LONGEST_MEMORY),
        };
        self.known.insert(id, known);
    }

    pub fn prune(&mut self) {
        let now = Instant::now();
        self.known.retain(|_, known| known.forget_at > now);
        self.ledger.prune(now);
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn is_crowded(&self) -> bool {
        self.left_out_at.is_some_and(|at| at.elapsed() < CAP_MEMORY)
    }

    /// The library's metrics, summed over the reports.
    pub fn gather(&mut self) -> Vec<MetricFamily> {
        self.ledger.gather(Instant::now())
    }

    /// How many clients of each service are running.
    pub fn running(&self) -> BTreeMap<&str, usize> {
        let (mut services, now) = (BTreeMap::new(), Instant::now());
        for known in self
            .known
            .values()
            .filter(|known| known.running_until > now)
        {
            *services.entry(&*known.service).or_default() += 1;
        }
        services
    }

    /// What the holder's client declares for a key. Its groups may be named by other rules than
    /// the agent's, so failing the name, the most specific one that fits the key counts.
    pub fn declared(&self, holder: &Holder, group: &str, key: &[u8]) -> &[Declared] {
        let Some(known) = self.report_of(holder) else {
            return &[];
        };
        let by_key = || {
            let fitting = known
                .leases
                .iter()
                .filter(|(name, _)| glob::matches(name.as_bytes(), key));
            fitting
                .max_by_key(|(name, _)| name.len())
                .map(|(_, leases)| leases)
        };
        let by_name = known.leases.get(group).filter(|_| group != OVERFLOW_GROUP);
        by_name.or_else(by_key).map_or(&[], Vec::as_slice)
    }

    /// The groups that services use with different leases.
    pub fn conflicts(&self) -> BTreeMap<&str, LeasesByService<'_>> {
        let mut groups = BTreeMap::<_, LeasesByService>::new();
        for known in self.known.values() {
            for (group, declared) in known.leases.iter().filter(|(_, it)| !it.is_empty()) {
                let leases = groups
                    .entry(&**group)
                    .or_default()
                    .entry(&known.service)
                    .or_default();
                leases.extend(declared.iter().map(|declared| declared.lease));
            }
        }
        groups.retain(|&group, services| {
            group != OVERFLOW_GROUP && services.values().collect::<BTreeSet<_>>().len() > 1
        });
        groups
    }

    /// The holder's process, as far as its token or its client's report tells.
    pub fn client(&self, holder: &Holder) -> Option<Client> {
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Some(match (&holder.who, self.report_of(holder)) {
            (Who::Owner(id, _), Some(known)) => Client {
                id: id.to_string(),
                service: text(&known.service),
                host: text(&known.host),
                pid: Some(known.pid),
            },
            (Who::Owner(id, _), None) => Client {
                id: id.to_string(),
                ..Client::default()
            },
            (Who::Worker(hash), _) => Client {
                id: format!("#{hash:08x}"),
                ..Client::default()
            },
            (Who::Host(host, pid), _) => Client {
                id: pid.map_or_else(|| host.to_string(), |pid| format!("{host}:{pid}")),
                service: None,
                host: text(host),
                pid: *pid,
            },
            (Who::Opaque | Who::Unread, _) => return None,
        })
    }

    /// The holder in words, after what `text` holds.
    pub fn describe(&self, holder: &Holder, text: &mut String) {
        use std::fmt::Write;
        let _ = match (&holder.who, self.report_of(holder)) {
            (
                _,
                Some(Known {
                    service, host, pid, ..
                }),
            ) => write!(text, "{service} on {host} pid {pid} ({holder})"),
            (Who::Host(host, Some(pid)), _) => write!(text, "{host} pid {pid} ({holder})"),
            (Who::Host(host, None), _) => write!(text, "{host} ({holder})"),
            (Who::Worker(hash), _) => write!(text, "worker #{hash:08x} ({holder})"),
            _ => write!(text, "{holder}"),
        };
    }

    /// The holder in words, if its token could be read.
    pub fn name(&self, holder: &Holder) -> Option<String> {
        (holder.who != Who::Unread).then(|| {
            let mut text = String::new();
            self.describe(holder, &mut text);
            text
        })
    }

    fn report_of(&self, holder: &Holder) -> Option<&Known> {
        match &holder.who {
            Who::Owner(id, _) => self.known.get(id),
            _ => None,
        }
    }
}
