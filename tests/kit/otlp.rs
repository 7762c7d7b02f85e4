//! OTLP: traces from `lockdog run`, and metrics from the agent.

use std::assert_matches;
use std::net::TcpListener;

use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::AsDouble;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use testkit::{Certificates, Collector, Process, Server, attribute, free_port, wait_for};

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
}

#[test]
fn a_hold_is_exported_over_http() {
    a_hold_is_exported_over("http/protobuf");
}

#[test]
fn a_hold_is_exported_over_grpc() {
    a_hold_is_exported_over("grpc");
}

fn the_agent_exports_metrics_over(protocol: &str) {
    let (server, collector) = (Server::start(), Collector::start());
    let mut command = lockdog(&[
        "agent",
        "--redis",
        &server.url(),
        "--web.listen-address",
        "127.0.0.1:0",
    ]);
    let _agent = Process::spawn(command.envs([
        (ENDPOINT, collector.url()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
        ("OTEL_METRIC_EXPORT_INTERVAL", "500"),
    ]));
    let latest = |name: &str| {
        collector
            .received()
            .metrics
            .into_iter()
            .rfind(|metric| metric.name == name)?
            .data
    };
    wait_for("the agent has swept", || {
        latest("lockdog_sweep_duration_seconds")
    });
    run_with(&server, &[]);

    let holds = wait_for("the run's last report is exported", || {
        match latest("lockdog_hold_duration_seconds")? {
            Data::Histogram(mut holds) => holds.data_points.pop().filter(|point| point.count == 1),
            other => panic!("not a histogram: {other:?}"),
        }
    });
    assert_eq!(attribute(&holds.attributes, "group").unwrap(), "lock:job:*");
    assert_eq!(holds.bucket_counts.iter().sum::<u64>(), 1);
    assert!(holds.sum >= Some(4.0));
    let Some(Data::Sum(renewals)) = latest("lockdog_renewals_total") else {
        panic!("not a sum")
    };
    assert_matches!(renewals.data_points[0].value, Some(AsDouble(2.0..)));
    let Some(Data::Gauge(up)) = latest("lockdog_redis_up") else {
        panic!("not a gauge")
    };
    assert_eq!(up.data_points[0].value, Some(AsDouble(1.0)));
}

#[test]
fn the_agent_exports_metrics_over_http() {
    the_agent_exports_metrics_over("http/protobuf");
}

#[test]
fn the_agent_exports_metrics_over_grpc() {
    the_agent_exports_metrics_over("grpc");
}

#[test]
fn spans_go_over_mutual_tls_and_never_to_a_collector_of_an_unknown_authority() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let server = Server::start();
    for (protocol, ca) in [
        ("http/protobuf", &ours.ca),
        ("grpc", &ours.ca),
        ("grpc", &theirs.ca),
    ] {
        let collector = Collector::start_tls(&ours);
        let mut command = lockdog(&["run", "--redis", &server.url(), "lock:1", "--", "true"]);
        command
            .env(ENDPOINT, collector.url())
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", ca)
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &ours.client_cert)
            .env("OTEL_EXPORTER_OTLP_CLIENT_KEY", &ours.client_key);
        let run = Process::spawn(&mut command);
        assert!(run.wait().success());
        let (trusted, log) = (*ca == ours.ca, run.stderr());
        assert_eq!(!collector.received().spans.is_empty(), trusted, "{log}");
        assert_eq!(log.contains("invalid peer certificate"), !trusted, "{log}");
    }
}

#[test]
fn an_export_that_is_refused_twice_arrives_once() {
    let (server, collector) = (Server::start(), Collector::start());
    collector.refuse(2);
    let run = run_with(
        &server,
        &[
            (ENDPOINT, collector.url()),
            ("OTEL_BSP_SCHEDULE_DELAY", "10"),
        ],
    );
    let received = collector.received();
    let waits = received
        .spans
        .iter()
        .filter(|span| span.name == "lockdog.wait");
    assert_eq!((received.refusals, waits.count()), (0, 1));
    assert_eq!(run.stderr(), "");
}

#[test]
fn nothing_is_sent_that_the_variables_turn_off() {
    let (server, collector) = (Server::start(), Collector::start());
    run_with(
        &server,
        &[(ENDPOINT, collector.url()), ("OTEL_SDK_DISABLED", "true")],
    );
    run_with(
        &server,
        &[
            (ENDPOINT, collector.url()),
            ("OTEL_TRACES_EXPORTER", "none"),
        ],
    );
    assert!(collector.received().headers.is_empty());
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
        ],
    );
    mute.set_nonblocking(true).unwrap();
    assert!(mute.accept().is_ok(), "no export was tried");
    assert!(!server.call::<bool>(("EXISTS", "lock:job:7")));
}

#[test]
fn an_outage_of_the_collector_is_logged_once_and_without_its_key() {
    let server = Server::start();
    let closed = format!("http://127.0.0.1:{}/?key=hunter2", free_port());
    let log = run_with(
        &server,
        &[(ENDPOINT, &closed), ("OTEL_BSP_SCHEDULE_DELAY", "10")],
    )
    .stderr();
    assert_eq!(log.matches("OTLP export is failing").count(), 1, "{log}");
    assert!(log.contains("refused") && !log.contains("hunter2"), "{log}");
}
