//! What the agent cannot see is neither healthy nor a holder's fault.

use std::time::Duration;

use testkit::{Agent, Proxy, Server, http_get, wait_for, wait_until};

use crate::fixture::*;

#[test]
fn it_starts_while_redis_is_down_and_recovers() {
    let server = Server::start();
    server.kill();
    let agent = Agent::spawn(BINARY, &server.url(), &[]);
    agent.process.expect_stderr_line("Redis is down");
    agent.get("/-/healthy");
    assert_eq!(http_get(agent.port, "/-/ready").unwrap().status, 503);
    let target = [("target", &*server.address())]
        .map(|(name, value)| format!("{name}=\"{value}\""))
        .concat();
    assert!(
        agent
            .get("/metrics")
            .body
            .contains(&format!("lockdog_redis_up{{{target}}} 0"))
    );

    server.restart();
    server.run(("SET", "lock:a", TOKEN, "PX", LONG));
    agent.expect("lock:a", "state", "unrenewed");
    wait_until("it is ready", || agent.is_ready());
    assert_eq!(agent.metric("lockdog_redis_up", &[]), 1.0);
}

#[test]
fn a_partition_hides_locks_and_blames_nobody() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let agent = start_agent(&proxy.url());
    let (_healthy, finished) = (
        Repeater::holding(&server, "lock:healthy"),
        Repeater::holding(&server, "lock:finished"),
    );
    agent.expect_metric("lockdog_observed_locks", &[("state", "renewing")], 2.0);

    proxy.blackhole();
    drop(finished);
    agent.expect_metric("lockdog_redis_up", &[], 0.0);
    assert_eq!(agent.metric("lockdog_observed_locks", &[]), 0.0);
    assert_eq!(agent.metric("lockdog_sweep_coverage_ratio", &[]), 0.0);
    assert_eq!(agent.get("/api/locks").json()["complete"], false);
    wait_until("the key has expired unseen", || {
        !server.call::<bool>(("EXISTS", "lock:finished"))
    });

    proxy.heal();
    agent.expect("lock:healthy", "state", "renewing");
    agent.expect_metric(
        "lockdog_observed_ends_total",
        &[("outcome", "unknown")],
        1.0,
    );
    assert!(agent.events().is_empty(), "{:?}", agent.events());
}

#[test]
fn a_frozen_server_does_not_make_its_holders_look_stalled() {
    let server = Server::start();
    let agent = start_agent(&server.url());
    server.run(("SET", "lock:a", TOKEN, "PX", 12_000));
    let _holder = Repeater::start(&server, 500, &["PEXPIRE", "lock:a", "12000"]);
    agent.expect("lock:a", "state", "renewing");
    server.freeze();
    agent.expect_metric("lockdog_redis_up", &[], 0.0);
    // Past the renewal's grace, and short of the deadline.
    std::thread::sleep(Duration::from_secs(2));
    server.thaw();
    agent.expect("lock:a", "state", "renewing");
    assert!(agent.events().is_empty(), "{:?}", agent.events());
}

#[test]
fn slow_replies_delay_no_scrape_and_fake_no_stall() {
    let server = Server::start();
    let proxy = Proxy::start(&server);
    let agent = start_agent(&proxy.url());
    proxy.delay_replies(Duration::from_millis(200));
    let (_healthy, stopped) = (
        Repeater::holding(&server, "lock:healthy"),
        Repeater::holding(&server, "lock:stopped"),
    );
    agent.expect_metric("lockdog_observed_locks", &[("state", "renewing")], 2.0);
    drop(stopped);
    agent.expect_event("lock:stopped", "stalled");
    assert_eq!(agent.metric("lockdog_observed_stalls_total", &[]), 1.0);

    proxy.drop_replies();
    assert!(
        agent
            .get("/metrics")
            .body
            .contains("lockdog_observed_stalls_total")
    );
}

#[test]
fn keys_lost_to_a_restart_or_a_flush_have_vanished() {
    let server = Server::start();
    server.run(("SET", "lock:a", TOKEN, "PX", LONG));
    let agent = start_agent(&server.url());
    server.restart();
    assert_eq!(
        agent.expect_event("lock:a", "vanished")["outcome"],
        "vanished"
    );

    server.run(("SET", "lock:b", TOKEN, "PX", LONG));
    agent.expect("lock:b", "state", "unrenewed");
    wait_for_subscription(&server);
    server.run("FLUSHALL");
    agent.expect_event("lock:b", "vanished");
}

#[test]
fn a_reloaded_snapshot_keeps_its_holds() {
    let server = Server::start();
    server.run(("SET", "lock:a", TOKEN, "PX", LONG));
    let agent = start_agent(&server.url());
    server.run("SAVE");
    server.kill();
    agent.expect_metric("lockdog_redis_up", &[], 0.0);
    server.restart_from_disk(&[]);
    let lock = agent.expect("lock:a", "state", "unrenewed");
    assert!(
        lock["idle_seconds"].as_u64().is_none_or(|idle| idle < 120),
        "{lock}"
    );
    agent.wait_for_sweep();
    assert_eq!(agent.metric("lockdog_observed_ends_total", &[]), 0.0);
}

#[test]
fn eviction_is_a_hazard_that_escalates_and_its_victims_have_vanished() {
    let server = Server::start_with(&["--maxmemory", "20mb", "--maxmemory-policy", "volatile-lru"]);
    server.run(("SET", "lock:a", TOKEN, "PX", LONG));
    let agent = Agent::start(BINARY, &server.url(), &["--acknowledge", "eviction"]);
    let hazard = |severity, acknowledged| {
        [
            ("hazard", "eviction"),
            ("severity", severity),
            ("acknowledged", acknowledged),
        ]
    };
    assert_eq!(
        agent.metric("lockdog_hazard", &hazard("warning", "true")),
        1.0
    );

    let megabyte = "x".repeat(1 << 20);
    let mut number = 0;
    wait_for("the server is full", || {
        number += 1;
        server
            .try_call::<()>(("SET", format!("data:{number}"), &megabyte))
            .err()
    });
    agent.expect_event("lock:a", "vanished");
    agent.expect_metric("lockdog_hazard", &hazard("critical", "false"), 1.0);
}
