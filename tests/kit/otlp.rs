//! Metrics and traces over OTLP, from `lockdog run` and from the agent.

use std::net::TcpListener;

use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::AsDouble;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use testkit::{Collector, Process, Server, attribute, wait_for};

use crate::lockdog;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const TRACEPARENT: &str = "00-11111111111111111111111111111111-2222222222222222-01";

/// Holds a lock for longer than its lease, which succeeds only if renewal works.
fn run_with(server: &Server, variables: &[(&str, &str)]) -> Process {
    let mut command = lockdog(&[
        "run",
        "--redis",
        &server.url(),
        "--lease",
        "3s",
        "lock:job:7",
        "--",
        "sleep",
        "4",
    ]);
    let run = Process::spawn(command.envs(variables.iter().copied()));
    assert!(run.wait().success());
    run
}

fn a_hold_is_exported_over(protocol: &str) {
    let (server, collector) = (Server::start(), Collector::start());
    let run = run_with(
        &server,
        &[
            (ENDPOINT, collector.url()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=k%20y"),
            ("OTEL_SERVICE_NAME", "nightly"),
            ("TRACEPARENT", TRACEPARENT),
        ],
    );
    assert_eq!(run.stderr(), "");
    let received = collector.received();
    assert!(
        received
            .headers
            .iter()
            .all(|headers| headers["x-api-key"] == "k y")
    );
    assert_eq!(
        attribute(&received.resource, "service.name").unwrap(),
        "nightly"
    );

    let spans = |name: &str| {
        received
            .spans
            .iter()
            .filter(|span| span.name == name)
            .collect::<Vec<_>>()
    };
    let (wait, hold, renewals) = (
        spans("lockdog.wait"),
        spans("lockdog.hold"),
        spans("lockdog.renew"),
    );
    assert_eq!((wait.len(), hold.len()), (1, 1), "{:?}", received.spans);
    assert!(
        received
            .spans
            .iter()
            .all(|span| span.trace_id == [0x11; 16])
    );
    assert!(hold[0].end_time_unix_nano - hold[0].start_time_unix_nano >= 4_000_000_000);
    assert!(renewals.len() >= 2);
    for renewal in &renewals {
        assert_eq!(renewal.parent_span_id, hold[0].span_id);
        assert_eq!(renewal.kind(), SpanKind::Client);
        assert_eq!(
            attribute(&renewal.attributes, "db.system.name").unwrap(),
            "redis"
        );
        assert_eq!(
            attribute(&renewal.attributes, "server.port").unwrap(),
            server.port().to_string()
        );
    }

    let data = |name: &str| {
        received
            .metrics
            .iter()
            .rfind(|metric| metric.name == name)
            .expect(name)
            .data
            .clone()
    };
    let Some(Data::Sum(count)) = data("lockdog_renewals_total") else {
        panic!("not a sum")
    };
    assert_eq!(
        count.data_points[0].value,
        Some(AsDouble(renewals.len() as f64))
    );
    assert_eq!(
        attribute(&count.data_points[0].attributes, "group").unwrap(),
        "lock:job:*"
    );
    let Some(Data::Histogram(latency)) = data("lockdog_renewal_duration_seconds") else {
        panic!("not a histogram")
    };
    assert_eq!(
        latency.data_points[0].bucket_counts.iter().sum::<u64>(),
        renewals.len() as u64
    );
}

#[test]
fn a_hold_is_exported_over_http() {
    a_hold_is_exported_over("http/protobuf");
}

#[test]
fn a_hold_is_exported_over_grpc() {
    a_hold_is_exported_over("grpc");
}

#[test]
fn the_agent_exports_its_metrics_at_the_interval() {
    let (server, collector) = (Server::start(), Collector::start());
    let mut command = lockdog(&[
        "agent",
        "--redis",
        &server.url(),
        "--web.listen-address",
        "127.0.0.1:0",
    ]);
    let _agent = Process::spawn(
        command
            .env(ENDPOINT, collector.url())
            .env("OTEL_METRIC_EXPORT_INTERVAL", "200"),
    );
    server.run(("SET", "lock:order:1", "token"));
    let locks = wait_for("a later export has the lock", || {
        collector
            .received()
            .metrics
            .into_iter()
            .find(|metric| metric.name == "lockdog_observed_locks")
    });
    let Some(Data::Gauge(locks)) = locks.data else {
        panic!("not a gauge")
    };
    assert_eq!(
        attribute(&locks.data_points[0].attributes, "group").unwrap(),
        "lock:order:*"
    );
}

#[test]
fn nothing_is_sent_that_the_variables_turn_off() {
    let (server, collector) = (Server::start(), Collector::start());
    run_with(
        &server,
        &[(ENDPOINT, collector.url()), ("OTEL_SDK_DISABLED", "true")],
    );
    assert!(collector.received().headers.is_empty());

    run_with(
        &server,
        &[
            (ENDPOINT, collector.url()),
            ("OTEL_TRACES_EXPORTER", "none"),
        ],
    );
    let received = collector.received();
    assert!(received.spans.is_empty() && !received.metrics.is_empty());
}

#[test]
fn a_collector_that_never_answers_delays_neither_the_lock_nor_the_exit() {
    let (server, mute) = (Server::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    // Every export hangs for longer than the lease, and than this test's patience.
    run_with(
        &server,
        &[
            (ENDPOINT, &format!("http://{}", mute.local_addr().unwrap())),
            ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
            ("OTEL_BSP_SCHEDULE_DELAY", "10"),
            ("OTEL_METRIC_EXPORT_INTERVAL", "10"),
        ],
    );
    mute.set_nonblocking(true).unwrap();
    assert!(mute.accept().is_ok(), "no export was tried");
    assert!(!server.call::<bool>(("EXISTS", "lock:job:7")));
}
