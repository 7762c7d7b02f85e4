//! Writing the client report.

use std::time::Duration;

use futures_util::future::join_all;
use redis::cmd;

use crate::{
    lock::{
        Feature,
        clock::Tick,
        shared::{Server, Shared},
    },
    store::layout,
    telemetry::report::{self, Report},
};

/// Long enough for the agent to name a dead holder after its locks have expired.
const TTL: Duration = Duration::from_mins(5);
/// Long enough for a slow sweep to find it.
const TTL_AFTER_SHUTDOWN: Duration = Duration::from_mins(2);
/// News waits this long for more, and a job that is over by then writes only once.
const GATHER: Duration = Duration::from_millis(100);

pub(super) struct Reporter<'a> {
    shared: &'a Shared,
    servers: &'a [Server],
    first: Option<Tick>,
    sequence: u64,
}

impl<'a> Reporter<'a> {
    pub fn new(shared: &'a Shared, servers: &'a [Server]) -> Self {
        Self {
            shared,
            servers,
            first: None,
            sequence: 0,
        }
    }

    /// Reports periodically, and soon after a new group or lease is used. It never ends.
    pub async fn run(&mut self) {
        let Some(meters) = &self.shared.meters else {
            return std::future::pending().await;
        };
        loop {
            if (Tick::now() + report::PERIOD)
                .limit(meters.news.notified())
                .await
                .is_some()
            {
                tokio::time::sleep(GATHER).await;
            }
            self.shared.degradations.current();
            self.write(false).await;
        }
    }

    pub async fn write(&mut self, closed: bool) {
        let Some(meters) = &self.shared.meters else {
            return;
        };
        let groups = meters.groups();
        if groups.is_empty() {
            return;
        }
        meters.metrics.total_watchdogs();
        self.sequence += 1;
        let (naming, now) = (&self.shared.naming, Tick::now());
        let ttl_ms = if closed { TTL_AFTER_SHUTDOWN } else { TTL }.as_millis() as u64;
        let report = Report {
            version: report::VERSION,
            client: naming.client.clone(),
            service: meters.service.clone(),
            host: gethostname::gethostname().to_string_lossy().into_owned(),
            pid: std::process::id(),
            sequence: self.sequence,
            uptime_ms: (now - *self.first.get_or_insert(now)).as_millis() as u64,
            ttl_ms,
            closed,
            metrics: if meters.exported {
                Default::default()
            } else {
                meters.own.snapshot()
            },
            groups,
        };
        let key = format!(
            "{}{}{}",
            naming.prefix,
            layout::CLIENT_REPORT,
            naming.client
        );
        let command = cmd("SET")
            .arg(&key)
            .arg(report.encode())
            .arg("PX")
            .arg(ttl_ms)
            .take();
        let writes = self
            .servers
            .iter()
            .map(|server| server.store().call(key.as_bytes(), &command));
        for error in join_all(writes).await.into_iter().filter_map(Result::err) {
            if error.is_transient() {
                tracing::debug!(%error, "the client report was not written");
            } else {
                self.shared.degradations.note(Feature::Report, &error);
            }
        }
    }
}
