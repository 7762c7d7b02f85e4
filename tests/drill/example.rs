//! examples/hyper_service.rs does what its header says. `tests/kit/check` builds it first.

use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use testkit::{Collector, Process, Server, Signal, http_get, metric_sum, wait_until};

use crate::LOCKDOG;

const TRACEPARENT: &str = "00-11111111111111111111111111111111-2222222222222222-01";

#[test]
fn the_hyper_service_excludes_exports_and_reports_its_health() {
    let (server, collector) = (Server::start(), Collector::start());
    let service = Process::spawn(
        Command::new(Path::new(LOCKDOG).with_file_name("examples/hyper_service"))
            .env("REDIS_URL", server.url())
            .env("LISTEN_ADDRESS", "127.0.0.1:0")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()),
    );
    let port: u16 = service
        .expect_line("listening")
        .rsplit(':')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    let get = |path| http_get(port, path).unwrap();
    let ship = || {
        let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        write!(
            socket,
            "POST /orders/42/ship HTTP/1.0\r\ntraceparent: {TRACEPARENT}\r\n\r\n"
        )
        .unwrap();
        socket
    };
    let answer = |socket| std::io::read_to_string(socket).unwrap();
    let wait_for_the_hold = || {
        wait_until("it holds the lock", || {
            get("/health").body.starts_with("1 held")
        })
    };

    let first = ship();
    wait_for_the_hold();
    assert!(answer(ship()).contains("409 Conflict"));
    assert!(answer(first).contains("shipped under token"));
    assert_eq!(
        metric_sum(
            &get("/metrics").body,
            "lockdog_acquisitions_total",
            &[("outcome", "acquired")]
        ),
        1.0
    );

    let _cut_off = ship();
    wait_for_the_hold();
    assert_eq!(get("/health").status, 200);
    server.kill();
    wait_until("the health check fails", || get("/health").status == 503);

    service.signal(Signal::SIGINT);
    assert!(service.wait().success());
    let received = collector.received();
    assert!(
        received
            .metrics
            .iter()
            .any(|metric| metric.name == "lockdog_acquisitions_total")
    );
    let hold = received
        .spans
        .iter()
        .find(|span| span.name == "lockdog.hold")
        .unwrap();
    let request = received
        .spans
        .iter()
        .find(|span| span.span_id == hold.parent_span_id)
        .unwrap();
    assert_eq!(
        (&*request.name, &*request.parent_span_id),
        ("ship order", &[0x22; 8][..])
    );
    assert_eq!(hold.trace_id, [0x11; 16]);
}
