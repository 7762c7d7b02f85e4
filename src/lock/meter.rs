//! What the library records about its locks.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Loss, clock::Tick, kind::Kind, terms::Terms};
use crate::telemetry::{
    Grouper, Metric, Metrics, Series,
    report::{DeclaredLease, GroupReport},
};

/// The most leases that a report declares for one group and kind.
const DECLARED_LEASES: usize = 8;

/// One client's meters.
pub(super) struct Meters {
    pub service: String,
    pub metrics: Metrics,
    /// The numbers that are about no group.
    pub own: Arc<Series>,
    /// Whether the application exports the metrics itself, so that the report must not.
    pub exported: bool,
    /// Told when there is a new group or lease to report.
    pub news: Notify,
    groups: Grouper<[OnceLock<Arc<Recorder>>; Kind::ALL.len()]>,
}

/// Records for one group and kind, or does nothing if metrics are off.
#[derive(Clone, Default)]
pub(super) struct Meter(Option<Arc<Recorder>>);

struct Recorder {
    series: Arc<Series>,
    leases: Mutex<Vec<DeclaredLease>>,
    /// The lease that was last declared, which spares most acquires the mutex.
    last_lease: AtomicU64,
    next_failed_batch: Mutex<Tick>,
}

impl Meters {
    pub fn new(
        service: String,
        metrics: Option<Metrics>,
        rules: Vec<crate::telemetry::GroupRule>,
        limit: usize,
    ) -> Self {
        let exported = metrics.is_some();
        let metrics = metrics.unwrap_or_default();
        let own = metrics.series(&service, None);
        Self {
            service,
            metrics,
            own,
            exported,
            news: Notify::new(),
            groups: Grouper::new(rules, limit),
        }
    }

    pub fn meter(&self, key: &str, kind: Kind, terms: &Terms) -> Meter {
        let group = self.groups.group(key.as_bytes());
        let recorder = group.data[kind as usize].get_or_init(|| {
            Arc::new(Recorder {
                series: self
                    .metrics
                    .series(&self.service, Some((&group.name, kind.label()))),
                leases: Mutex::default(),
                last_lease: AtomicU64::new(0),
                next_failed_batch: Mutex::default(),
            })
        });
        let lease = DeclaredLease {
            lease_ms: terms.lease_ms.into(),
            renewed: terms.renewed,
        };
        let packed = lease.lease_ms << 1 | u64::from(lease.renewed);
        if recorder.last_lease.load(Relaxed) != packed {
            recorder.last_lease.store(packed, Relaxed);
            let mut leases = recorder.leases.lock();
            if leases.len() < DECLARED_LEASES && !leases.contains(&lease) {
                leases.push(lease);
                self.news.notify_one();
            }
        }
        Meter(Some(recorder.clone()))
    }

    /// The groups for the client report, in a stable order.
    pub fn groups(&self) -> Vec<GroupReport> {
        let mut reports = Vec::new();
        for group in self.groups.groups() {
            for (kind, recorder) in Kind::ALL.iter().zip(&group.data) {
                let Some(recorder) = recorder.get() else {
                    continue;
                };
                reports.push(GroupReport {
                    group: group.name.to_string(),
                    kind: kind.label().into(),
                    leases: recorder.leases.lock().clone(),
                    metrics: if self.exported {
                        Default::default()
                    } else {
                        recorder.series.snapshot()
                    },
                });
            }
        }
        reports.sort_by(|a, b| (&a.group, &a.kind).cmp(&(&b.group, &b.kind)));
        reports
    }
}

impl Meter {
    fn record(&self, change: impl FnOnce(&Series)) {
        if let Some(recorder) = &self.0 {
            change(&recorder.series);
        }
    }

    pub fn acquisition(&self, outcome: &str, began: Tick) {
        self.record(|series| {
            series.add_to(Metric::Acquisitions, outcome, 1);
            series.observe(Metric::WaitDuration, Tick::now() - began);
        });
    }

    pub fn waiters(&self, change: i64) {
        self.record(|series| series.add(Metric::Waiters, change));
    }

    pub fn hold_began(&self, renewed: bool) {
        self.record(|series| {
            series.add(Metric::Held, 1);
            series.add(Metric::Watchdogs, renewed.into());
        });
    }

    pub fn hold_ended(&self, terms: &Terms, held: Duration, left: Option<Duration>, at_risk: bool) {
        self.record(|series| {
            series.add(Metric::Held, -1);
            series.observe(Metric::HoldDuration, held);
            if terms.renewed {
                series.add(Metric::Watchdogs, -1);
            } else if left.is_some_and(|left| left < terms.lease() / 5) {
                series.add(Metric::NearLease, 1);
            }
            if at_risk {
                series.add(Metric::AtRisk, -1);
            }
        });
    }

    pub fn renewal(&self, lag: Duration, took: Duration) {
        self.record(|series| {
            series.add(Metric::Renewals, 1);
            series.observe(Metric::RenewalLag, lag);
            series.observe(Metric::RenewalDuration, took);
        });
    }

    pub fn renewal_failed(&self, reason: &str, now: Tick) {
        let Some(recorder) = &self.0 else { return };
        recorder.series.add_to(Metric::RenewalFailures, reason, 1);
        let mut next = recorder.next_failed_batch.lock();
        if now >= *next {
            *next = now + Duration::from_secs(1);
            recorder.series.add(Metric::FailedBatches, 1);
        }
    }

    pub fn at_risk(&self, change: i64) {
        self.record(|series| series.add(Metric::AtRisk, change));
    }

    pub fn lost(&self, reason: Loss) {
        self.record(|series| series.add_to(Metric::Losses, reason.label(), 1));
    }

    pub fn release_failed(&self) {
        self.record(|series| series.add(Metric::ReleaseFailures, 1));
    }

    pub fn quorum_margin(&self, margin: i64) {
        self.record(|series| series.set(Metric::QuorumMargin, margin));
    }
}
