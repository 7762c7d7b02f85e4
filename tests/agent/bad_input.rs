//! Whatever is in Redis stays text, and what is not a lock costs little.

use std::process::Command;

use testkit::{Server, wait_until};

use crate::fixture::*;

#[test]
fn odd_keys_and_holders_stay_text_everywhere() {
    let server = Server::start();
    let agent = start_agent(&server.url());
    let texts = [
        "lock:\"quoted\\",
        "lock:line\nbreak",
        "lock:<script>",
        "lock:\u{1b}[2J",
        "lock:锁",
        "lock:\\xff",
    ];
    for key in texts {
        server.run(("SET", key, "ADDED:now@\u{1b}[31m\"host\n", "PX", LONG));
    }
    server.run(("SET", &b"lock:\xff"[..], &b"\xfe\x00"[..], "PX", LONG));
    server.run((
        "SET",
        "lock:\u{1b}[0m\nbrief",
        "ADDED:now@\u{1b}[31m\n",
        "PX",
        4000,
    ));
    agent.expect_event("lock:\u{1b}[0m\nbrief", "expired");

    let mut expected = [&texts[..], &["lock:\\xff"]].concat();
    expected.sort_unstable();
    assert_eq!(agent.keys(), expected);
    let promtool = Outcome::given(
        Command::new("promtool").args(["check", "metrics"]),
        &agent.get("/metrics").body,
    );
    promtool.assert(0, "");

    let table = Outcome::of(&mut lockdog(&["ls", "--redis", &server.url()]));
    table.assert(0, "lock:line\\nbreak").assert(0, "lock:锁");
    assert_eq!(table.stdout.lines().count(), 1 + expected.len());
    let shown = Outcome::of(&mut lockdog(&[
        "unlock",
        "--force",
        "--yes",
        "--redis",
        &server.url(),
        "lock:\u{1b}[2J",
    ]));
    shown.assert(0, "Removed");
    let log = agent.process.stderr();
    assert!(log.lines().all(|line| line.starts_with("20")), "{log}");
    assert!(
        ![&table.stdout, &shown.stdout, &log]
            .iter()
            .any(|text| text.contains('\u{1b}'))
    );
}

#[test]
fn wrong_and_huge_keys_are_counted_once_and_barely_read() {
    let server = Server::start();
    server.run(("LPUSH", "lock:list", 1));
    server.run(("SETRANGE", "lock:huge", 20_000_000, "x"));
    server.run(("SET", format!("lock:{}", "n".repeat(5000)), TOKEN));
    server.run((
        "EVAL",
        "for i = 1, 50000 do redis.call('HSET', KEYS[1], i, i) end",
        1,
        "lock:table",
    ));
    server.run((
        "EVAL",
        "for i = 1, 20000 do redis.call('ZADD', KEYS[1], i, i) end",
        1,
        "semaphore:ranks",
    ));
    server.run(("HSET", "lock:blob", "a", "x".repeat(5_000_000), "b", 1));
    server.run((
        "SET",
        format!("lockdog:client:{CLIENT}"),
        "{\"version\": 1, \"client\": 7",
        "PX",
        LONG,
    ));
    server.run(("LPUSH", "lockdog:client:list", 1));
    server.run(("SET", "lock:real", TOKEN, "PX", i64::MAX / 2));
    let sent = || {
        server
            .info("total_net_output_bytes")
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = sent();

    let agent = start_agent(&server.url());
    agent.wait_for_sweep();
    assert_eq!(agent.keys(), ["lock:real"]);
    for (reason, count) in [
        ("wrong_type", 1.0),
        ("too_large", 3.0),
        ("not_a_lock", 2.0),
        ("malformed_report", 2.0),
    ] {
        assert_eq!(
            agent.metric("lockdog_skipped_keys_total", &[("reason", reason)]),
            count,
            "{reason}"
        );
    }
    assert!(sent() - before < 1_000_000);

    server.run(("DEL", "lock:list", "lock:real"));
    server.run(("SET", "lock:list", TOKEN));
    server.run(("LPUSH", "lock:real", 1));
    wait_until("the two have changed places", || {
        agent.keys() == ["lock:list"]
    });
}
