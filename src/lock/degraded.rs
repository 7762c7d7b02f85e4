use std::{fmt::Display, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::clock::Tick;
use crate::telemetry::{Metric, Series};

/// How long a feature counts as denied after the last denial.
const DEGRADED_FOR: Duration = Duration::from_mins(1);

/// Something that the client works without, because the server denies it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// Pub/sub. Waiters poll, and a holder learns of a revocation at its next renewal.
    Notifications,
    /// INFO or WAIT. Acquires do not wait for a replica.
    ReplicaAcknowledgement,
    /// Scripts over keys of several slots. Each slot gets a call of its own.
    Batching,
    /// Writing the client report. The agent cannot name this client or export its metrics.
    Report,
}

impl Feature {
    const ALL: [Self; 4] = [
        Self::Notifications,
        Self::ReplicaAcknowledgement,
        Self::Batching,
        Self::Report,
    ];

    /// The `feature` label of `lockdog_degraded_clients`.
    pub fn label(self) -> &'static str {
        match self {
            Self::Notifications => "notifications",
            Self::ReplicaAcknowledgement => "replica_acknowledgement",
            Self::Batching => "batching",
            Self::Report => "report",
        }
    }
}

/// Which features were denied lately.
pub(super) struct Degradations {
    last_denied: Mutex<[Option<Tick>; Feature::ALL.len()]>,
    series: Option<Arc<Series>>,
}

impl Degradations {
    pub fn new(series: Option<Arc<Series>>) -> Self {
        Self {
            last_denied: Mutex::default(),
            series,
        }
    }

    pub fn note(&self, feature: Feature, cause: &dyn Display) {
        if self.last_denied.lock()[feature as usize]
            .replace(Tick::now())
            .is_none()
        {
            tracing::warn!(feature = feature.label(), %cause, "working in a degraded mode");
            self.count(feature, 1);
        }
    }

    /// The features that are denied now.
    pub fn current(&self) -> Vec<Feature> {
        self.forget(|denied| Tick::now() - denied > DEGRADED_FOR)
    }

    pub fn clear(&self) {
        self.forget(|_| true);
    }

    fn forget(&self, outdated: impl Fn(Tick) -> bool) -> Vec<Feature> {
        let mut last_denied = self.last_denied.lock();
        let still_denied = |feature: &Feature| {
            let denied = &mut last_denied[*feature as usize];
            if denied.take_if(|denied| outdated(*denied)).is_some() {
                self.count(*feature, -1);
            }
            denied.is_some()
        };
        Feature::ALL.into_iter().filter(still_denied).collect()
    }

    fn count(&self, feature: Feature, change: i64) {
        if let Some(series) = &self.series {
            series.add_to(Metric::Degraded, feature.label(), change);
        }
    }
}
