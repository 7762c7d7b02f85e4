//! Adding up client reports, so that the agent can export the library's metrics.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use prometheus::proto::MetricFamily;

use super::{
    Metrics, Series, Shape,
    metrics::{CELL_NAMES, Labels},
    report::{PERIOD, Report},
};

/// How long a silent client is remembered. It outlasts a report's TTL.
const MEMORY: Duration = Duration::from_mins(6);
/// How long a series outlives its last client, so that an hourly job keeps one counter.
const SERIES_MEMORY: Duration = Duration::from_hours(2);
/// The most clients that are remembered.
const CLIENT_LIMIT: usize = 50_000;
/// The most combinations of service, group and kind.
const SERIES_LIMIT: usize = 500;

static CELL_INDEX: LazyLock<HashMap<&str, usize>> = LazyLock::new(|| {
    CELL_NAMES
        .iter()
        .enumerate()
        .map(|(index, (name, _))| (&**name, index))
        .collect()
});

/// Turns cumulative reports into totals per service, group and kind, counting nothing twice.
pub struct Ledger {
    metrics: Metrics,
    started: Instant,
    clients: HashMap<String, Account>,
    last_used: BTreeMap<Labels, Instant>,
    dropped: u64,
}

/// What one client last reported.
struct Account {
    sequence: u64,
    written: Instant,
    closed: bool,
    entries: Vec<(Arc<Series>, Cells)>,
}

/// Values by cell index, in its order.
type Cells = Vec<(usize, i64)>;

impl Ledger {
    /// An empty ledger, whose series all carry the label `target`.
    pub fn new(target: &str, now: Instant) -> Self {
        Self {
            metrics: Metrics::with_labels(vec![("target".into(), target.into())]),
            started: now,
            clients: HashMap::new(),
            last_used: BTreeMap::new(),
            dropped: 0,
        }
    }

    /// Adds what is new in `report`, whose key had `pttl` left at `now`.
    ///
    /// What a client did before the ledger began is not counted: after a restart of the agent it
    /// would look like a burst of new failures.
    pub fn observe(&mut self, report: &Report, pttl: Duration, now: Instant) {
        let age = Duration::from_millis(report.ttl_ms).saturating_sub(pttl);
        match self.clients.get(&report.client) {
            Some(account) if account.sequence >= report.sequence => return,
            None if self.clients.len() >= CLIENT_LIMIT => return self.dropped += 1,
            _ => {}
        }
        let before = self
            .clients
            .remove(&report.client)
            .map(|account| account.entries);
        let lifetime = age.saturating_add(Duration::from_millis(report.uptime_ms));
        let counts = before.is_some() || lifetime <= now.duration_since(self.started).min(MEMORY);
        let mut entries = before.unwrap_or_default();

        let groups = report
            .groups
            .iter()
            .map(|entry| (Some((&*entry.group, &*entry.kind)), &entry.metrics));
        for (locks, values) in groups.chain([(None, &report.metrics)]) {
            let Some(series) = self.series(&report.service, locks, values, now) else {
                continue;
            };
            let known = entries
                .iter()
                .position(|(known, _)| Arc::ptr_eq(known, &series));
            let previous = known
                .map(|index| entries.swap_remove(index).1)
                .unwrap_or_default();
            let cells = values
                .iter()
                .filter_map(|(name, &value)| Some((*CELL_INDEX.get(&**name)?, value)));
            let mut cells: Cells = cells.collect();
            cells.sort_unstable();
            if counts {
                add_increase(&series, &previous, &cells);
            }
            entries.push((series, cells));
        }
        let written = now.checked_sub(age).unwrap_or(now);
        let account = Account {
            sequence: report.sequence,
            written,
            closed: report.closed,
            entries,
        };
        self.clients.insert(report.client.clone(), account);
    }

    fn series(
        &mut self,
        service: &str,
        locks: Option<(&str, &str)>,
        values: &BTreeMap<String, i64>,
        now: Instant,
    ) -> Option<Arc<Series>> {
        if values.is_empty() {
            return None;
        }
        let labels = Labels {
            service: service.into(),
            locks: locks.map(|(group, kind)| (group.into(), kind.into())),
        };
        if self.last_used.len() >= SERIES_LIMIT && !self.last_used.contains_key(&labels) {
            self.dropped += 1;
            return None;
        }
        self.last_used.insert(labels, now);
        Some(self.metrics.series(service, locks))
    }

    /// How often a report, or a group in one, was left out because a limit was reached.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Forgets the clients and series that have long been silent. Call it now and then.
    pub fn prune(&mut self, now: Instant) {
        self.clients
            .retain(|_, account| now.duration_since(account.written) < MEMORY);
        self.last_used
            .retain(|_, used| now.duration_since(*used) < SERIES_MEMORY);
        self.metrics
            .all_series()
            .retain(|labels, _| self.last_used.contains_key(labels));
    }

    /// The totals, with gauges taken from the clients that are alive at `now`.
    pub fn gather(&mut self, now: Instant) -> Vec<MetricFamily> {
        self.prune(now);
        for series in self.metrics.all_series().values() {
            let gauges = series
                .0
                .iter()
                .zip(&*CELL_NAMES)
                .filter(|(_, (_, shape))| !is_cumulative(*shape));
            gauges.for_each(|(cell, _)| cell.store(0, Relaxed));
        }
        let alive = |account: &&Account| {
            !account.closed && now.duration_since(account.written) < PERIOD * 4
        };
        for (series, cells) in self
            .clients
            .values()
            .filter(alive)
            .flat_map(|account| &account.entries)
        {
            for &(index, value) in cells {
                let total = series.0[index].load(Relaxed);
                let total = match CELL_NAMES[index].1 {
                    Shape::Gauge => total.saturating_add(value),
                    Shape::Lowest if total != 0 => total.min(value),
                    Shape::Lowest | Shape::Highest => total.max(value),
                    Shape::Counter | Shape::Histogram(_) => continue,
                };
                series.0[index].store(total, Relaxed);
            }
        }
        self.metrics.families()
    }
}

fn is_cumulative(shape: Shape) -> bool {
    matches!(shape, Shape::Counter | Shape::Histogram(_))
}

fn add_increase(series: &Series, previous: &Cells, current: &Cells) {
    // No real count comes near this, and it keeps a forged one from overflowing a total.
    const LARGEST_STEP: i64 = 1 << 50;
    for &(index, value) in current
        .iter()
        .filter(|(index, _)| is_cumulative(CELL_NAMES[*index].1))
    {
        let before = previous
            .binary_search_by_key(&index, |cell| cell.0)
            .map_or(0, |at| previous[at].1);
        let total =
            series.0[index].load(Relaxed) + value.saturating_sub(before).clamp(0, LARGEST_STEP);
        series.0[index].store(total.min(LARGEST_STEP << 7), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::{super::report::GroupReport, *};

    const TTL: Duration = Duration::from_mins(5);

    fn report(client: &str, sequence: u64, uptime_ms: u64, renewals: i64) -> Report {
        let metrics = BTreeMap::from([
            ("renewals_total".into(), renewals),
            ("held_locks".into(), 2),
        ]);
        let groups = vec![GroupReport {
            group: "g".into(),
            kind: "mutex".into(),
            leases: vec![],
            metrics,
        }];
        Report {
            client: client.into(),
            sequence,
            uptime_ms,
            ttl_ms: 300_000,
            groups,
            ..Report::default()
        }
    }

    fn value(ledger: &mut Ledger, name: &str, now: Instant) -> Option<f64> {
        let text = prometheus::TextEncoder
            .encode_to_string(&ledger.gather(now))
            .unwrap();
        text.lines()
            .find(|line| line.starts_with(name))?
            .rsplit(' ')
            .next()?
            .parse()
            .ok()
    }

    #[test]
    fn differences_add_up_and_nothing_counts_twice() {
        let start = Instant::now();
        let mut ledger = Ledger::new("t", start);
        let now = start + Duration::from_secs(20);
        for report in [
            report("a", 1, 0, 3),
            report("a", 2, 10, 5),
            report("a", 2, 10, 5),
            report("a", 1, 0, 3),
            report("b", 1, 0, 1),
        ] {
            ledger.observe(&report, TTL, now);
        }
        assert_eq!(value(&mut ledger, "lockdog_renewals_total", now), Some(6.0));
        assert_eq!(value(&mut ledger, "lockdog_held_locks", now), Some(4.0));
    }

    #[test]
    fn what_happened_before_the_ledger_began_is_not_counted() {
        let start = Instant::now();
        let mut ledger = Ledger::new("t", start);
        ledger.observe(&report("a", 9, 90_000, 100), TTL, start);
        ledger.observe(&report("a", 10, 100_000, 101), TTL, start);
        assert_eq!(
            value(&mut ledger, "lockdog_renewals_total", start),
            Some(1.0)
        );
    }

    #[test]
    fn a_silent_client_leaves_the_gauges_and_at_last_the_series() {
        let start = Instant::now();
        let mut ledger = Ledger::new("t", start);
        ledger.observe(&report("a", 1, 0, 3), TTL, start);
        assert_eq!(
            value(&mut ledger, "lockdog_held_locks", start + PERIOD * 5),
            Some(0.0)
        );
        assert_eq!(
            value(&mut ledger, "lockdog_renewals_total", start + MEMORY),
            Some(3.0)
        );
        assert_eq!(
            value(&mut ledger, "lockdog_renewals_total", start + SERIES_MEMORY),
            None
        );
    }
}
