//! A frozen holder is stalled before it expires, and nobody else ever is, whatever idle time says.

use testkit::{Agent, Server, wait_for, wait_until};

use crate::fixture::*;

/// Stops a real holder and one that reports nothing, beside healthy and fixed-lease locks.
fn only_frozen_holders_stall(server: &Server, agent: &Agent) {
    let frozen = run_holder(&server.url(), &["--lease", "9s"], "lock:frozen");
    let silent = Repeater::holding(server, "lock:silent");
    let _healthy = Repeater::holding(server, "lock:healthy");
    server.run(("SET", "lock:fixed", TOKEN, "PX", LEASE));
    for key in ["lock:frozen", "lock:silent", "lock:healthy"] {
        agent.expect(key, "state", "renewing");
    }

    frozen.freeze();
    silent.pause(true);
    wait_until("both are stalled while their keys exist", || {
        let stalled = agent.metric("lockdog_observed_locks", &[("state", "stalled")]);
        stalled == 2.0 && server.call::<u32>(("EXISTS", "lock:frozen", "lock:silent")) == 2
    });
    assert_eq!(
        agent.expect_event("lock:silent", "expired")["basis"],
        "seen"
    );
    assert_eq!(agent.expect_event("lock:fixed", "expired")["basis"], "none");
    for group in ["lock:healthy", "lock:fixed"] {
        assert_eq!(
            agent.metric("lockdog_observed_stalls_total", &[("group", group)]),
            0.0,
            "{group}"
        );
    }
    agent.expect("lock:healthy", "state", "renewing");
}

#[test]
fn with_rivals_and_readers_resetting_idle_time() {
    let server = Server::start();
    let _rivals = [
        Repeater::start(&server, 20, &["HEXISTS", "lock:frozen", "rival"]),
        Repeater::start(&server, 20, &["GET", "lock:silent"]),
    ];
    only_frozen_holders_stall(&server, &start_agent(&server.url()));
}

#[test]
fn under_lfu_and_after_it() {
    let server = Server::start_with(&["--maxmemory-policy", "allkeys-lfu"]);
    server.run(("SET", "lock:old", TOKEN, "PX", LONG));
    let agent = start_agent(&server.url());
    only_frozen_holders_stall(&server, &agent);
    assert_eq!(
        agent.metric("lockdog_agent_degraded", &[("feature", "idle_time")]),
        1.0
    );
    assert!(agent.lock("lock:old").unwrap()["idle_seconds"].is_null());

    // The old key's access count now passes for an idle time.
    server.run(("CONFIG", "SET", "maxmemory-policy", "noeviction"));
    agent.expect_metric("lockdog_agent_degraded", &[("feature", "idle_time")], 0.0);
    agent.wait_for_sweep();
    let old = agent.lock("lock:old").unwrap();
    assert!(
        old["idle_seconds"].as_u64().is_none_or(|idle| idle < 120),
        "{old}"
    );
}

#[test]
fn during_a_slow_save() {
    let server = Server::start_with(&["--rdb-key-save-delay", "200000"]);
    fill(&server, "data:", 1000, 0);
    server.run("BGSAVE");
    let agent = start_agent(&server.url());
    only_frozen_holders_stall(&server, &agent);
    assert_eq!(server.info("rdb_bgsave_in_progress").unwrap(), "1");
    assert_eq!(
        agent.metric("lockdog_agent_degraded", &[("feature", "idle_time")]),
        1.0
    );
    server.run(("FLUSHALL", "SYNC"));
}

#[test]
fn with_object_config_info_client_and_time_denied() {
    let server = Server::start();
    let rules = "on >secret ~* +@all -object -config -info -client -time";
    server.run((
        "ACL",
        "SETUSER",
        "agent",
        rules.split(' ').collect::<Vec<_>>(),
    ));
    let agent = start_agent(&format!("redis://agent:secret@{}", server.address()));
    only_frozen_holders_stall(&server, &agent);
    for feature in ["idle_time", "info", "notifications"] {
        assert_eq!(
            agent.metric("lockdog_agent_degraded", &[("feature", feature)]),
            1.0,
            "{feature}"
        );
    }
}

#[test]
fn the_agents_own_looks_leave_idle_time_alone() {
    let server = Server::start();
    server.run(("SET", "lock:a", TOKEN, "PX", LONG));
    redisson_lock(&server, "order:1", &[&format!("{CLIENT}:1")], LONG);
    server.run(("SET", "lock:immortal", TOKEN));
    server.run(("HSET", "session:1", "user", "ann"));
    server.run(("PEXPIRE", "session:1", LONG));
    let agent = start_agent(&server.url());
    for key in ["lock:a", "order:1", "lock:immortal", "session:1"] {
        wait_until("idle time builds up", || {
            server.call::<u32>(("OBJECT", "IDLETIME", key)) >= 5
        });
    }
    assert!(agent.metric("lockdog_key_idle_seconds", &[("key", "lock:a")]) >= 3.0);
}

#[test]
fn a_stall_tells_its_story_in_events_logs_and_metrics() {
    let server = Server::start();
    let agent = Agent::start(BINARY, &server.url(), &["--log.format", "json"]);
    let holder = Repeater::holding(&server, "lock:order:1");
    let first = agent.expect("lock:order:1", "state", "renewing")["holder"].clone();
    holder.pause(true);
    agent.expect_event("lock:order:1", "stalled");
    holder.pause(false);
    agent.expect_event("lock:order:1", "recovered");
    drop(holder);
    wait_until("a rival gets the lock", || {
        server
            .call::<Option<String>>(("SET", "lock:order:1", "rival", "NX", "PX", LONG))
            .is_some()
    });

    let expired = wait_for("the successor is known", || {
        Some(agent.expect_event("lock:order:1", "expired"))
            .filter(|event| event["next_holder"].is_string())
    });
    assert_eq!(
        (&expired["holder"], &expired["outcome"]),
        (&first, &"expired".into())
    );
    assert_eq!(
        expired["next_holder"],
        agent.lock("lock:order:1").unwrap()["holder"]
    );
    let group = ("group", "lock:order:*");
    assert_eq!(
        agent.metric("lockdog_observed_stalls_total", &[group, ("basis", "seen")]),
        2.0
    );
    assert_eq!(
        agent.metric("lockdog_observed_recoveries_total", &[group]),
        1.0
    );
    assert_eq!(
        agent.metric(
            "lockdog_observed_ends_total",
            &[("outcome", "expired"), ("renewal", "expected")]
        ),
        1.0
    );

    assert!(agent.process.terminate().success());
    let log = agent.process.stderr();
    let lines = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let logged: Vec<_> = lines
        .filter(|line| line["key"] == "lock:order:1")
        .map(|line| line["event"].clone())
        .collect();
    assert_eq!(logged, ["stalled", "recovered", "stalled", "expired"]);
    assert!(!log.contains(TOKEN));
}

#[test]
fn a_holder_that_dies_before_its_first_renewal_is_an_inferred_stall() {
    let server = Server::start();
    let agent = start_agent(&server.url());
    let _peer = Repeater::holding(&server, "lock:job:1");
    agent.expect("lock:job:1", "basis", "seen");
    server.run(("SET", "lock:job:2", TOKEN, "PX", LEASE));
    server.run(("SET", "lock:job:3", TOKEN, "PX", 3000));
    assert_eq!(
        agent.expect("lock:job:2", "state", "stalled")["basis"],
        "inferred"
    );
    agent.expect_event("lock:job:3", "expired");
    assert_eq!(agent.metric("lockdog_observed_stalls_total", &[]), 1.0);
}

#[test]
fn a_stall_names_the_successor_who_took_over_with_the_same_deadline() {
    let server = Server::start();
    // No notification tells of the hand-off.
    server.run(("ACL", "SETUSER", "default", "-client"));
    let agent = start_agent(&server.url());
    let _peer = Repeater::holding(&server, "lock:job:1");
    agent.expect("lock:job:1", "basis", "seen");
    server.run(("SET", "lock:job:2", TOKEN, "PX", LEASE));
    let first = agent.expect("lock:job:2", "basis", "inferred")["holder"].clone();
    assert!(first.is_string());

    // As when the first hold lasts a millisecond.
    server.run(("SET", "lock:job:2", TOKEN.replace('0', "f"), "KEEPTTL"));
    assert_ne!(agent.expect_event("lock:job:2", "stalled")["holder"], first);
    assert_eq!(agent.metric("lockdog_observed_stalls_total", &[]), 1.0);
}

#[test]
fn successive_fixed_leases_are_hand_offs() {
    let server = Server::start();
    let agent = start_agent(&server.url());
    let script = "return redis.call('SET', KEYS[1], redis.sha1hex(table.concat(redis.call('TIME'))):sub(1, 32), 'PX', 4000)";
    let takers = Repeater::start(&server, 700, &["EVAL", script, "1", "lock:cron"]);
    wait_until("several hand-offs", || {
        agent.metric("lockdog_observed_ends_total", &[("outcome", "released")]) >= 4.0
    });
    drop(takers);
    assert_eq!(agent.expect_event("lock:cron", "expired")["basis"], "none");
    assert_eq!(agent.metric("lockdog_observed_renewals_total", &[]), 0.0);
    assert_eq!(agent.metric("lockdog_observed_stalls_total", &[]), 0.0);
}

#[test]
fn a_minimum_hold_lapses_without_a_stall() {
    let server = Server::start();
    let agent = start_agent(&server.url());
    let holder = run_holder(
        &server.url(),
        &["--lease", "9s", "--min-hold", "8s"],
        "lock:cron",
    );
    agent.expect("lock:cron", "basis", "reported");
    holder.send_line("");
    agent.expect_metric("lockdog_observed_ends_total", &[("outcome", "lapsed")], 1.0);
    assert!(agent.events().is_empty(), "{:?}", agent.events());
}
