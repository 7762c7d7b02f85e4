//! The thread that exports metrics at an interval.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::metrics::v1::{Metric, ResourceMetrics, ScopeMetrics};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use prometheus::proto::MetricFamily;
use prost::Message;

use super::bridge::{self, Period};
use super::transport::Transport;

/// A request is sent once it reaches this size; collectors refuse gRPC messages over 4 MiB.
const FULL_REQUEST_BYTES: usize = 1 << 20;

pub(super) type Source = Box<dyn Fn() -> Vec<MetricFamily> + Send>;

pub(super) struct MetricsExport {
    new_sources: Sender<Source>,
    /// Disconnects when the thread has made its last export. In a mutex only to be `Sync`.
    finished: parking_lot::Mutex<Receiver<()>>,
}

impl MetricsExport {
    pub fn start(
        transport: Transport,
        resource: &opentelemetry_sdk::Resource,
        interval: Duration,
    ) -> std::io::Result<Self> {
        let attributes = ResourceAttributesWithSchema::from(resource).attributes.0;
        let exporter = Exporter {
            transport,
            resource: Resource {
                attributes,
                ..Resource::default()
            },
            started: SystemTime::now(),
            sources: Vec::new(),
        };
        let (new_sources, inbox) = mpsc::channel();
        let (running, finished) = mpsc::channel();
        std::thread::Builder::new()
            .name("lockdog-otlp".into())
            .spawn(move || {
                exporter.run(&inbox, interval);
                drop(running);
            })?;
        Ok(Self {
            new_sources,
            finished: finished.into(),
        })
    }

    pub fn add_source(&self, source: Source) {
        // The thread is gone only if an earlier source panicked, which has been reported.
        let _ = self.new_sources.send(source);
    }

    /// Starts the last export. The result disconnects when that is done.
    pub fn finish(self) -> Receiver<()> {
        self.finished.into_inner()
    }
}

struct Exporter {
    transport: Transport,
    resource: Resource,
    started: SystemTime,
    sources: Vec<Source>,
}

impl Exporter {
    fn run(mut self, inbox: &Receiver<Source>, interval: Duration) {
        let mut due = Instant::now() + interval;
        loop {
            match inbox.recv_timeout(due.saturating_duration_since(Instant::now())) {
                Ok(source) => self.sources.push(source),
                Err(RecvTimeoutError::Timeout) => {
                    due = Instant::now() + interval;
                    self.export();
                }
                Err(RecvTimeoutError::Disconnected) => return self.export(),
            }
        }
    }

    /// Gives up at the first failure: the values are cumulative, so the next export has them.
    fn export(&self) {
        let period = Period::new(self.started, SystemTime::now());
        let families = self.sources.iter().flat_map(|gather| gather());
        let mut metrics = families
            .filter_map(|family| bridge::convert(&family, period))
            .peekable();
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(metric) = metrics.next() {
            bytes += metric.encoded_len();
            batch.push(metric);
            if bytes >= FULL_REQUEST_BYTES || metrics.peek().is_none() {
                bytes = 0;
                if self
                    .transport
                    .send(&self.request(std::mem::take(&mut batch)))
                    .is_err()
                {
                    return;
                }
            }
        }
    }

    fn request(&self, metrics: Vec<Metric>) -> ExportMetricsServiceRequest {
        let scope = InstrumentationScope {
            name: "lockdog".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            ..InstrumentationScope::default()
        };
        ExportMetricsServiceRequest {
            resource_metrics: vec![ResourceMetrics {
                resource: Some(self.resource.clone()),
                scope_metrics: vec![ScopeMetrics {
                    scope: Some(scope),
                    metrics,
                    ..ScopeMetrics::default()
                }],
                ..ResourceMetrics::default()
            }],
        }
    }
}
