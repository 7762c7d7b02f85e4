//! Slow and oversized requests are cut off, and scrapes go on meanwhile.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use testkit::{Server, http_get, wait_until};

use crate::agent_on;
use crate::raw_http::{connect, exchange, get, status};

fn is_open(mut socket: &TcpStream) -> bool {
    socket.set_nonblocking(true).unwrap();
    socket
        .read(&mut [0; 1024])
        .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_request_that_trickles_in_is_cut_off() {
    let server = Server::start();
    let agent = agent_on(&server, &[]);
    let mut slow = connect(agent.port);
    slow.write_all(b"GET /metrics HTTP/1.1\r\nX-Slow: ")
        .unwrap();
    wait_until("the server hangs up", || slow.write_all(b"a").is_err());
}

#[test]
fn more_idle_connections_than_the_cap_do_not_keep_a_scrape_out() {
    let server = Server::start();
    let agent = agent_on(&server, &[]);
    let idle: Vec<_> = (0..300).map(|_| connect(agent.port)).collect();
    assert_eq!(agent.metric("lockdog_redis_up", &[]), 1.0);
    // The scrape did not wait for them to time out: only the oldest made way.
    assert!(!is_open(&idle[0]));
    assert!(is_open(&idle[299]));
}

#[test]
fn an_oversized_head_is_refused_and_a_body_is_never_awaited() {
    let server = Server::start();
    let agent = agent_on(&server, &[]);
    let huge = get(
        "/metrics",
        &format!("X-Padding: {}\r\n", "a".repeat(1 << 20)),
    );
    let answer = exchange(connect(agent.port), &huge);
    // Hanging up on unread data resets the connection, which can discard the answer.
    assert!(matches!(status(&answer), Some(431) | None), "{answer}");

    let endless = "POST /metrics HTTP/1.1\r\nContent-Length: 1000000000000\r\n\r\n";
    assert_eq!(status(&exchange(connect(agent.port), endless)), Some(405));
    assert_eq!(
        status(&exchange(connect(agent.port), "not http\r\n\r\n")),
        Some(400)
    );
    agent.get("/metrics");
}

#[test]
fn clients_that_never_read_hold_bounded_memory() {
    let server = Server::start();
    let fill = "for n = 1, 3000 do redis.call('SET', 'lock:' .. string.rep('/', 900) .. n, 'token', 'EX', 600) end";
    server.run(("EVAL", fill, 0));
    let agent = agent_on(&server, &[]);

    let mut never_read = Vec::new();
    wait_until("large pages are refused", || {
        let mut socket = connect(agent.port);
        socket.write_all(get("/api/locks", "").as_bytes()).unwrap();
        let mut start = [0; 12];
        socket.read_exact(&mut start).unwrap();
        never_read.push(socket);
        &start == b"HTTP/1.1 503"
    });
    agent.get("/metrics");
    agent.get("/api/locks?limit=10");

    drop(never_read);
    wait_until("they are served again", || {
        http_get(agent.port, "/api/locks").unwrap().status == 200
    });
}
