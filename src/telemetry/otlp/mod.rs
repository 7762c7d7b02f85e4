//! Metrics and traces over OTLP, when the standard `OTEL_*` variables ask for them.
//!
//! ```no_run
//! use lockdog::telemetry::otlp::Otlp;
//! use tracing_subscriber::prelude::*;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let otlp = Otlp::from_env("orders")?;
//! tracing_subscriber::registry().with(otlp.layer()).init();
//!
//! let registry = prometheus::Registry::new(); // also given to the client's builder
//! otlp.export_metrics(move || registry.gather());
//! # Ok(())
//! # }
//! ```
//!
//! Exports run on threads of their own, behind a bounded queue, so a slow or dead collector
//! costs telemetry and never delays a lock.

mod bridge;
mod metrics;
mod settings;
mod traces;
mod transport;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::SdkTracerProvider;
use prometheus::proto::MetricFamily;
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::registry::LookupSpan;

use self::metrics::MetricsExport;
use self::settings::{Settings, Variables};
use self::traces::SpanSender;
use self::transport::Transport;

/// The longest that dropping [`Otlp`] waits for a collector.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

/// Why OTLP export could not be set up. Retrying does not help.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An `OTEL_*` variable has a value that cannot be used.
    #[error("{variable}: {problem}")]
    Variable {
        /// The variable's name.
        variable: String,
        /// What is wrong with it. Never includes a credential.
        problem: String,
    },
    /// The system refused a thread or a runtime for the exporter.
    #[error("cannot start the OTLP exporter: {0}")]
    Start(#[from] std::io::Error),
}

/// The process's OTLP export. Keep it until the program ends.
///
/// Dropping it sends what is left, and blocks for two seconds at most.
///
/// The default exports nothing.
#[derive(Default)]
#[must_use = "export stops when this is dropped"]
pub struct Otlp {
    traces: Option<SdkTracerProvider>,
    metrics: Option<MetricsExport>,
}

impl Otlp {
    /// Reads the `OTEL_*` variables. If they name no endpoint or exporter, the result is inert:
    /// it has no thread and opens no connection.
    ///
    /// `service` is the `service.name` to use unless the variables set one.
    pub fn from_env(service: &str) -> Result<Self, Error> {
        let variables = Variables::new(|name| std::env::var(name).ok());
        let settings = Settings::read(&variables)?;
        let resource = || describe_process(service, variables.get("OTEL_SERVICE_NAME"));

        let mut otlp = Self::default();
        if let Some(destination) = settings.traces {
            let provider = SdkTracerProvider::builder()
                .with_resource(resource())
                .with_batch_exporter(SpanSender::new(Transport::new(destination)?));
            otlp.traces = Some(provider.build());
        }
        if let Some(destination) = settings.metrics {
            let transport = Transport::new(destination)?;
            otlp.metrics = Some(MetricsExport::start(
                transport,
                &resource(),
                settings.interval,
            )?);
        }
        Ok(otlp)
    }

    /// A `tracing` layer that exports spans of level INFO and above: lockdog's and the
    /// application's, so that they share traces. `None`, which is a layer that does nothing,
    /// when traces are off.
    pub fn layer<S>(&self) -> Option<impl Layer<S> + Send + Sync + use<S>>
    where
        S: Subscriber + for<'span> LookupSpan<'span> + Send + Sync,
    {
        let tracer = self.traces.as_ref()?.tracer("lockdog");
        let layer = tracing_opentelemetry::layer()
            .with_tracer(tracer)
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false);
        Some(layer.with_filter(LevelFilter::INFO))
    }

    /// Exports what `gather` returns at every interval, and once more on drop. Does nothing when
    /// metrics are off.
    ///
    /// The metrics keep their Prometheus names and labels, so the same alerts and dashboards work
    /// on either path.
    pub fn export_metrics(&self, gather: impl Fn() -> Vec<MetricFamily> + Send + 'static) {
        if let Some(metrics) = &self.metrics {
            metrics.add_source(Box::new(gather));
        }
    }
}

impl std::fmt::Debug for Otlp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Otlp")
            .field("traces", &self.traces.is_some())
            .field("metrics", &self.metrics.is_some())
            .finish()
    }
}

impl Drop for Otlp {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_LIMIT;
        let last_metrics = self.metrics.take().map(MetricsExport::finish);
        if let Some(traces) = self.traces.take() {
            // The transport has already logged why an export failed.
            let _ = traces.shutdown_with_timeout(FLUSH_LIMIT);
        }
        if let Some(finished) = last_metrics {
            let _ = finished.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        }
    }
}

/// Makes `span` part of the trace named by a W3C `traceparent` value, as sent in an HTTP header
/// or the `TRACEPARENT` variable. Call it before entering the span. A malformed value is ignored.
pub fn continue_trace(span: &Span, traceparent: &str) {
    let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
    // This fails only when no layer exports the span, and then it needs no parent.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
}

/// Later attributes win: defaults, then `OTEL_RESOURCE_ATTRIBUTES`, then `OTEL_SERVICE_NAME`.
fn describe_process(service: &str, configured_name: Option<String>) -> Resource {
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    Resource::builder_empty()
        .with_service_name(service.to_owned())
        .with_attributes([
            // Without it, the cumulative series of two processes would overwrite each other.
            KeyValue::new(
                "service.instance.id",
                format!("{host}:{}", std::process::id()),
            ),
            KeyValue::new("host.name", host),
        ])
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(configured_name.map(|name| KeyValue::new("service.name", name)))
        .build()
}
