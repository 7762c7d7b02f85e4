//! Finding and describing locks of every kind, with no configuration and with some.

use std::time::Duration;

use serde_json::json;
use testkit::{Agent, Process, Server, wait_for, wait_until};

use crate::fixture::*;

#[test]
fn locks_are_found_by_name_or_layout_and_nothing_else_is() {
    let server = Server::start();
    let owner = format!("{CLIENT}:7");
    redisson_lock(&server, "order:123", &[&owner], LONG);
    for key in [
        "orderLock",
        "bull:mail:17:lock",
        "blocklist:1",
        "cache:1",
        "redisson_unlock_latch:{orderLock}:0f",
    ] {
        server.run(("SET", key, &owner, "PX", LONG));
    }
    redisson_lock(&server, "session:1", &["user", "cart"], LONG);
    server.run(("HSET", "uniquejobs:5f3a:LOCKED", "job", 1));
    server.run(("ZADD", "semaphore:api", 1, CLIENT, 2, TOKEN));
    server.run(("SET", "redisson_lock_token:{order:123}", 4));
    server.run(("LPUSH", "lock-signal:a", 1));
    server.run((
        "SET",
        "job-lock:default:a",
        format!("ADDED:2027-01-01T00:00:00Z@web-1:{CLIENT}"),
        "PX",
        LONG,
    ));

    let agent = start_agent(&server.url());
    let expected = [
        "bull:mail:17:lock",
        "job-lock:default:a",
        "order:123",
        "orderLock",
        "semaphore:api",
        "uniquejobs:5f3a:LOCKED",
    ];
    assert_eq!(agent.keys(), expected);
    assert_eq!(agent.metric("lockdog_skipped_keys_total", &[]), 0.0);
    let lock = |key| agent.lock(key).unwrap();
    assert_eq!(
        (&lock("order:123")["group"], &lock("order:123")["holder"]),
        (&json!("order:*"), &json!(owner))
    );
    assert_eq!(lock("bull:mail:17:lock")["library"], "bullmq");
    assert!(
        !lock("bull:mail:17:lock").to_string().contains(CLIENT),
        "a string's token is a secret"
    );
    assert_eq!(lock("job-lock:default:a")["client"]["host"], "web-1");
    assert_eq!(lock("semaphore:api")["readers"], 2);
    assert_eq!(lock("uniquejobs:5f3a:LOCKED")["state"], "immortal");

    let matched = Agent::start(
        BINARY,
        &server.url(),
        &["--match", "cache:*", "--match", "order:[0-9]*"],
    );
    assert_eq!(matched.keys(), ["cache:1", "order:123"]);
}

#[test]
fn readers_writers_and_queues_are_told_apart() {
    let server = Server::start();
    let (agent, url) = (start_agent(&server.url()), server.url());
    let readers = [
        run_holder(&url, &["--read"], "doc"),
        run_holder(&url, &["--read"], "doc"),
    ];
    let _holders = [
        run_holder(&url, &["--write"], "page"),
        run_holder(&url, &["--fair"], "desk"),
    ];
    let wait = |kind, key| {
        Process::spawn(&mut lockdog(&[
            "run", "--redis", &url, kind, key, "--", "true",
        ]))
    };
    let _waiters = [
        wait("--fair", "desk"),
        wait("--fair", "desk"),
        wait("--write", "page"),
    ];

    assert_eq!(agent.expect("doc", "readers", 2)["kind"], "read");
    assert_eq!(agent.expect("page", "kind", "write")["library"], "lockdog");
    assert_eq!(agent.expect("desk", "queued", 2)["kind"], "fair");
    assert_eq!(agent.keys(), ["desk", "doc", "page"]);
    assert_eq!(
        agent.metric("lockdog_observed_queued_waiters", &[("group", "desk")]),
        2.0
    );
    let held = || agent.lock("doc")?["held_seconds"].as_f64();
    let age = testkit::wait_for("the readers have aged", || held().filter(|&age| age > 2.0));
    readers[0].send_line("");
    assert_eq!(agent.expect("doc", "readers", 1)["state"], "renewing");
    assert!(held() >= Some(age), "the reader that stays keeps its age");

    let crowd: Vec<_> = (0..100)
        .map(|thread| format!("{CLIENT}:{thread}"))
        .chain(["mode".into()])
        .collect();
    redisson_lock(
        &server,
        "crowd",
        &crowd.iter().map(String::as_str).collect::<Vec<_>>(),
        LONG,
    );
    agent.expect("crowd", "readers", 100);
}

#[test]
fn a_stalled_lock_names_its_holder_and_counts_its_waiters() {
    let server = Server::start();
    let (agent, url) = (start_agent(&server.url()), server.url());
    let holder = run_holder(&url, &["--lease", "12s"], "report");
    let _waiters = [(); 2].map(|()| {
        Process::spawn(&mut lockdog(&[
            "run", "--redis", &url, "report", "--", "true",
        ]))
    });
    agent.expect("report", "state", "renewing");
    holder.freeze();
    let lock = agent.expect("report", "waiters", 2);
    assert_eq!(
        (&lock["state"], &lock["client"]["pid"]),
        (&json!("stalled"), &json!(holder.pid()))
    );
    assert!(
        lock["holder"]
            .as_str()
            .unwrap()
            .contains(&format!("pid {}", holder.pid())),
        "{lock}"
    );
}

#[test]
fn one_dead_process_is_one_incident() {
    let server = Server::start();
    let agent = configured_agent(&server, "[[group]]\nmatch = ['a:*', 'b:*']\nrenews = true");
    for (thread, key) in ["a:1", "a:2", "b:1"].into_iter().enumerate() {
        redisson_lock(&server, key, &[&format!("{CLIENT}:{thread}")], LEASE);
    }
    agent.expect_metric(
        "lockdog_observed_stalled_locks",
        &[("basis", "configured"), ("client", CLIENT)],
        3.0,
    );
    let incidents = || {
        agent.get("/api/events").json()["incidents"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert!(
        matches!(&incidents()[..], [one] if one["stalled"] == 3 && one["ongoing"] == true),
        "{:?}",
        incidents()
    );
    let over = wait_for("all have expired", || {
        incidents()
            .pop()
            .filter(|incident| incident["expired"] == 3)
    });
    assert_eq!((incidents().len(), &over["ongoing"]), (1, &json!(false)));
}

#[test]
fn each_group_follows_its_own_settings() {
    let server = Server::start();
    let config = "hold_limit = '1s'
        [[group]]
        match = 'lock:leader'
        hold_limit = 'none'
        [[group]]
        match = ['lock:order:*', 'lock:cart:*']
        name = 'checkout'
        owner = 'payments'
        [[group]]
        match = 'lock:once:*'
        expires = true
        [[group]]
        match = 'lock:retaken'
        renews = false
        [[group]]
        match = 'lock:noise:*'
        ignore = true";
    let agent = configured_agent(&server, config);
    for key in ["lock:leader", "lock:order:1", "lock:cart:1", "lock:noise:1"] {
        server.run(("SET", key, TOKEN, "PX", LONG));
    }
    server.run(("SET", "lock:once:1", TOKEN, "PX", 3000));
    let retaker = Repeater::holding(&server, "lock:retaken");

    agent.expect_metric(
        "lockdog_observed_overheld_locks",
        &[("group", "checkout"), ("owner", "payments")],
        2.0,
    );
    agent.expect_metric(
        "lockdog_observed_ends_total",
        &[("group", "lock:once:*"), ("outcome", "lapsed")],
        1.0,
    );
    assert_eq!(agent.lock("lock:leader").unwrap()["held_too_long"], false);
    assert!(agent.lock("lock:noise:1").is_none());
    drop(retaker);
    agent.expect_event("lock:retaken", "expired");
    assert_eq!(agent.events().len(), 1, "{:?}", agent.events());
}

#[test]
fn a_fixed_lease_that_is_nearly_used_up_shows() {
    let server = Server::start();
    let agent = start_agent(&server.url());
    server.run(("SET", "lock:slow", TOKEN, "PX", 12_000));
    wait_until("most of it is used", || {
        agent.metric("lockdog_observed_fixed_lease_used_ratio", &[]) > 0.81
    });
    server.run(("DEL", "lock:slow"));
    agent.expect_metric("lockdog_observed_late_releases_total", &[], 1.0);
}

#[test]
fn notifications_show_new_locks_and_short_holds_between_sweeps() {
    let server = Server::start();
    let agent = Agent::start(
        BINARY,
        &server.url(),
        &["--match", "job:*", "--scan-interval", "1h"],
    );
    wait_for_subscription(&server);
    server.run(("SET", "job:1", TOKEN, "PX", LONG));
    agent.expect("job:1", "state", "unrenewed");
    server.run(("DEL", "job:1"));
    let released = || agent.metric("lockdog_observed_ends_total", &[("outcome", "released")]);
    wait_until("its release is seen", || released() == 1.0);
    let brief_hold = "redis.call('SET', KEYS[1], 'x', 'PX', 5000) redis.call('DEL', KEYS[1])";
    let _holder = Repeater::start(&server, 600, &["EVAL", brief_hold, "1", "job:2"]);
    wait_until("a hold too short to look at is counted", || {
        released() >= 2.0
    });
    assert_eq!(agent.metric("lockdog_sweeps_total", &[]), 1.0);
    assert_eq!(
        server
            .call::<(String, String)>(("CONFIG", "GET", "notify-keyspace-events"))
            .1,
        ""
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn client_reports_add_up_and_show_lease_conflicts() {
    let server = Server::start();
    let agent = start_agent(&server.url());
    for (service, lease) in [("orders", 30), ("orders", 30), ("billing", 10)] {
        let builder = lockdog::Client::builder(server.url()).service(service);
        let client = builder
            .lease(Duration::from_secs(lease))
            .connect()
            .await
            .unwrap();
        client
            .mutex("lock:order:1")
            .lock()
            .await
            .unwrap()
            .unlock()
            .await
            .unwrap();
        client.shutdown().await;
    }
    let holds = |service| [("service", service), ("group", "lock:order:*")];
    agent.expect_metric("lockdog_hold_duration_seconds_count", &holds("orders"), 2.0);
    agent.expect_metric(
        "lockdog_hold_duration_seconds_count",
        &holds("billing"),
        1.0,
    );
    agent.wait_for_sweep();
    assert_eq!(
        agent.metric(
            "lockdog_hold_duration_seconds_count",
            &[("target", &server.address())]
        ),
        3.0
    );
    assert_eq!(
        agent.metric("lockdog_hazard", &[("hazard", "lease_conflict")]),
        1.0
    );
    Outcome::of(&mut lockdog(&["doctor", "--redis", &server.url()]))
        .assert(1, "billing 10s, orders 30s");
}
