//! `ls`, `doctor` and `unlock`.

use testkit::{Process, Server};

use crate::fixture::*;

fn on(server: &Server, args: &[&str]) -> Outcome {
    Outcome::of(lockdog(args).env("REDIS_URL", server.url()))
}

#[test]
fn a_single_look_lists_the_worst_first_and_says_what_it_cannot_know() {
    let server = Server::start();
    on(&server, &["ls"]).assert(0, "No locks found");
    server.run(("SET", "lock:fixed", TOKEN, "PX", LONG));
    server.run(("SET", "lock:forever", TOKEN));
    let _holder = run_holder(&server.url(), &[], "report");
    testkit::wait_until("the holder has reported", || {
        !server.keys("lockdog:client:*").is_empty()
    });

    let table = on(&server, &["ls"]);
    table.assert(0, "A single look cannot tell");
    let rows: Vec<Vec<_>> = table
        .stdout
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().take(2).collect())
        .collect();
    assert_eq!(
        rows,
        [
            ["immortal", "lock:forever"],
            ["unrenewed", "lock:fixed"],
            ["renewing", "report"]
        ]
    );
    assert!(!table.stdout.contains(TOKEN));
    assert_eq!(
        keys_in(&on(&server, &["ls", "--json", "FIXED"]).json()),
        ["lock:fixed"]
    );
    assert_eq!(
        keys_in(&on(&server, &["ls", "--json", "--state", "immortal"]).json()),
        ["lock:forever"]
    );
}

#[test]
fn observing_for_a_while_shows_which_locks_renew() {
    let server = Server::start();
    let _holder = Repeater::holding(&server, "lock:a");
    let listing = on(&server, &["ls", "--json", "--observe", "6s"]).json();
    assert_eq!(
        (&listing["locks"][0]["state"], &listing["locks"][0]["basis"]),
        (&"renewing".into(), &"seen".into())
    );
}

/// The hazards that fail `doctor`, sorted.
fn hazards(outcome: &Outcome) -> Vec<String> {
    let findings = outcome.json()["targets"][0]["findings"]
        .as_array()
        .unwrap()
        .clone();
    assert!(
        findings
            .iter()
            .all(|finding| finding["fix"].as_str().is_some_and(|fix| !fix.is_empty()))
    );
    let failing = findings
        .iter()
        .filter(|it| it["severity"] != "info" && it["acknowledged"] == false);
    let mut names: Vec<_> = failing
        .map(|finding| finding["hazard"].as_str().unwrap().to_owned())
        .collect();
    names.sort();
    assert_eq!(outcome.status, i32::from(!names.is_empty()));
    names
}

#[test]
fn doctor_passes_a_plain_server_with_remarks() {
    let server = Server::start_with(&["--maxmemory-policy", "allkeys-lru"]);
    let outcome = on(&server, &["doctor"]);
    for text in [
        "no hazards",
        "latency monitor is off",
        "no replica",
        "no append-only file",
        "Fix:",
    ] {
        outcome.assert(0, text);
    }
    server.kill();
    on(&server, &["doctor"]).assert(69, "cannot reach");
}

#[test]
fn doctor_finds_each_hazard_and_what_info_shows_needs_no_config() {
    let settings =
        "--maxmemory 100mb --maxmemory-policy volatile-lfu --timeout 600 --tcp-keepalive 0";
    let server = Server::start_with(&settings.split(' ').collect::<Vec<_>>());
    server.run(("SET", "lock:forever", TOKEN));
    fill(&server, "redisson_lock_token:", 1000, 0);
    let all = [
        "eviction",
        "fencing_counters",
        "idle_time",
        "idle_timeout",
        "immortal_locks",
        "tcp_keepalive",
    ];
    assert_eq!(hazards(&on(&server, &["doctor", "--json"])), all);
    on(&server, &["doctor"]).assert(1, "locks go first");
    assert!(
        hazards(&on(
            &server,
            &["doctor", "--json", "--acknowledge", &all.join(",")]
        ))
        .is_empty()
    );

    server.run(("ACL", "SETUSER", "default", "-config"));
    assert_eq!(
        hazards(&on(&server, &["doctor", "--json"])),
        [
            "eviction",
            "fencing_counters",
            "idle_time",
            "immortal_locks"
        ]
    );
    on(&server, &["doctor"]).assert(1, "were not checked");
}

#[test]
fn unlock_shows_the_holder_asks_and_wakes_the_waiter() {
    let server = Server::start();
    let holder = run_holder(
        &server.url(),
        &["--lease", "10m", "--prefix", "app:"],
        "report",
    );
    testkit::wait_until("the holder has reported", || {
        !server.keys("app:lockdog:client:*").is_empty()
    });
    let unlock = || {
        let mut command = lockdog(&["unlock", "--force", "report", "--prefix", "app:"]);
        command.env("REDIS_URL", server.url());
        command
    };
    Outcome::given(&mut unlock(), "n\n")
        .assert(1, &format!("pid {}", holder.pid()))
        .assert(1, "left alone");
    Outcome::given(&mut unlock(), "").assert(1, "--yes");
    assert!(holder.is_running());

    let mut listener = server.connect().unwrap();
    let mut channel = listener.as_pubsub();
    channel.set_read_timeout(Some(testkit::PATIENCE)).unwrap();
    channel
        .subscribe("redisson_lock__channel:{app:report}")
        .unwrap();
    Outcome::given(&mut unlock(), "Y\r\n").assert(0, "Removed");
    assert_eq!(channel.get_message().unwrap().get_payload_bytes(), b"0");
    assert_eq!(holder.wait().code(), Some(70));
}

#[test]
fn unlock_removes_only_the_hold_that_it_showed() {
    let server = Server::start();
    server.run(("SET", "lock:a", "first", "PX", LONG));
    let unlock = Process::spawn(&mut lockdog(&[
        "unlock",
        "--force",
        "--redis",
        &server.url(),
        "lock:a",
    ]));
    unlock.expect_line("held by");
    server.run(("SET", "lock:a", "second", "PX", LONG));
    unlock.send_line("y");
    assert_eq!(unlock.wait().code(), Some(1));
    assert_eq!(server.call::<String>(("GET", "lock:a")), "second");

    let readers = [format!("{CLIENT}:1"), format!("{CLIENT}:2")];
    redisson_lock(&server, "doc", &["mode", &readers[0]], LONG);
    let unlock = Process::spawn(&mut lockdog(&[
        "unlock",
        "--force",
        "--redis",
        &server.url(),
        "doc",
    ]));
    unlock.expect_line(&readers[0]);
    server.run(("HSET", "doc", &readers[1], 1));
    unlock.send_line("yes");
    assert!(unlock.wait().success());
    assert_eq!(
        server.call::<Vec<String>>(("HKEYS", "doc")),
        ["mode", &readers[1]]
    );
}

#[test]
fn unlock_refuses_what_is_not_a_lock() {
    let server = Server::start();
    server.run(("SET", "user:1:name", "ann"));
    server.run(("HSET", "user:1", "name", "ann"));
    server.run(("HSET", "lock:settings", "a", 1, "b", 2));
    server.run(("LPUSH", "lock:list", 1));
    server.run(("SET", "redisson_lock_token:{a}", 1));
    for key in server.keys("*") {
        on(&server, &["unlock", "--force", "--yes", &key]).assert(1, "not a lock");
    }
    assert_eq!(server.keys("*").len(), 5);
    on(&server, &["unlock", "--force", "--yes", "lock:absent"]).assert(1, "nobody holds it");
    on(&server, &["unlock", "--yes", "lock:list"]).assert(2, "--force");
    on(
        &server,
        &[
            "unlock",
            "--force",
            "--yes",
            "--match",
            "user:*:name",
            "user:1:name",
        ],
    )
    .assert(0, "Removed");
}
