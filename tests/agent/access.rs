//! Logins, transports and restricted servers.

use testkit::{Agent, Certificates, Cluster, Process, Proxy, Server, wait_until};

use crate::fixture::*;

/// Creates the user that the manual gives for the agent. Returns its URL.
fn documented_user(server: &Server, more: &[&str]) -> String {
    let manual = include_str!("../../docs/agent.md");
    let start = manual
        .find("ACL SETUSER lockdog-agent")
        .expect("the manual has an ACL");
    let words: Vec<_> = manual[start..]
        .split("```")
        .next()
        .unwrap()
        .split_whitespace()
        .collect();
    let no_touch: &[&str] = if server.version() >= (7, 2) {
        &["+client|no-touch"]
    } else {
        &[]
    };
    server.run((words, no_touch, more));
    format!("redis://lockdog-agent:PASSWORD@{}", server.address())
}

#[test]
fn the_documented_acl_is_enough_for_everything() {
    let server = Server::start();
    let agent = start_agent(&documented_user(&server, &[]));
    server.run((
        "ZADD",
        "semaphore:a",
        (0..70).map(|member| (member, member)).collect::<Vec<_>>(),
    ));
    let holder = run_holder(&server.url(), &["--fair", "--lease", "9s"], "desk");
    let _waiter = Process::spawn(&mut lockdog(&[
        "run",
        "--redis",
        &server.url(),
        "--fair",
        "desk",
        "--",
        "true",
    ]));
    agent.expect("desk", "state", "renewing");
    holder.freeze();
    let lock = agent.expect("desk", "waiters", 1);
    assert_eq!(
        (&lock["state"], &lock["client"]["pid"]),
        (&"stalled".into(), &holder.pid().into())
    );
    agent.expect("semaphore:a", "readers", 70);
    assert_eq!(agent.metric("lockdog_agent_degraded", &[]), 0.0);
    assert!(!agent.process.stderr().contains("going without"));
}

#[test]
fn every_command_in_the_documented_acl_is_missed() {
    let server = Server::start();
    let manual = include_str!("../../docs/agent.md");
    let acl = manual
        .split("```")
        .find(|block| block.contains("ACL SETUSER lockdog-agent"))
        .unwrap();
    let granted: Vec<_> = acl
        .split_whitespace()
        .filter(|word| word.starts_with('+'))
        .collect();
    assert!(granted.len() > 10);
    // Only clusters from Redis 7 have sharded channels.
    for missing in granted.iter().filter(|command| !command.contains("shard")) {
        let others: Vec<_> = granted
            .iter()
            .filter(|command| *command != missing)
            .collect();
        server.run((
            "ACL", "SETUSER", "short", "reset", "on", ">secret", "~*", others,
        ));
        let url = format!("redis://short:secret@{}", server.address());
        let outcome = Outcome::of(&mut lockdog(&["doctor", "--redis", &url]));
        let said = format!("{}{}", outcome.stdout, outcome.stderr).to_lowercase();
        assert!(
            said.contains(missing) || said.contains(&format!("without {}", &missing[1..])),
            "{missing}: {said}"
        );
    }
}

#[test]
fn a_cluster_takes_one_more_permission() {
    let cluster = Cluster::single_node();
    let node = &cluster.nodes()[0];
    node.run(("SET", "lock:a", TOKEN, "PX", LONG));
    let list = |url: String| Outcome::of(&mut lockdog(&["ls", "--redis", &url]));
    list(documented_user(node, &[])).assert(69, "cluster");
    list(documented_user(node, &["+cluster|slots"])).assert(0, "lock:a");
}

#[test]
fn keys_outside_the_acl_are_counted_and_left_alone() {
    let server = Server::start();
    server.run(("MSET", "app:lock:a", TOKEN, "other:lock:a", TOKEN));
    let url = documented_user(&server, &["resetkeys", "~app:*"]);
    let agent = start_agent(&url);
    agent.wait_for_sweep();
    assert_eq!(agent.keys(), ["app:lock:a"]);
    assert_eq!(
        agent.metric("lockdog_skipped_keys_total", &[("reason", "denied")]),
        1.0
    );
    assert_eq!(agent.metric("lockdog_agent_degraded", &[]), 0.0);

    let prefixed = Agent::start(BINARY, &url, &["--prefix", "app:"]);
    assert_eq!(
        (
            prefixed.keys().len(),
            prefixed.metric("lockdog_skipped_keys_total", &[])
        ),
        (1, 0.0)
    );
}

#[test]
fn a_proxy_that_refuses_scan_leaves_the_agent_visibly_degraded() {
    let server = Server::start();
    server.run(("MSET", "lock:old", TOKEN, "leader", TOKEN));
    let proxy = Proxy::start(&server);
    proxy.refuse("SCAN", "ERR unknown command 'SCAN'");
    let agent = Agent::start(
        BINARY,
        &proxy.url(),
        &["--match", "lock:*", "--match", "leader"],
    );
    assert_eq!(
        agent.metric("lockdog_agent_degraded", &[("feature", "scan")]),
        1.0
    );
    assert_eq!(agent.metric("lockdog_sweep_coverage_ratio", &[]), 0.0);
    agent.process.expect_stderr_line("going without scan");
    let _holder = Repeater::holding(&server, "lock:new");
    agent.expect("lock:new", "state", "renewing");
    assert_eq!(agent.keys(), ["leader", "lock:new"]);
    Outcome::of(&mut lockdog(&["ls", "--redis", &proxy.url()])).assert(1, "refuses SCAN");
    Outcome::of(&mut lockdog(&[
        "ls",
        "--redis",
        &proxy.url(),
        "--match",
        "leader",
    ]))
    .assert(0, "leader");

    proxy.heal();
    agent.expect_metric("lockdog_sweep_coverage_ratio", &[], 1.0);
    agent.expect("lock:old", "state", "immortal");
}

#[test]
fn without_values_locks_are_still_judged_and_without_pttl_it_says_so() {
    let server = Server::start();
    let agent = start_agent(&documented_user(&server, &["-getrange"]));
    server.run(("SET", "lock:a", TOKEN, "PX", LONG));
    assert!(agent.expect("lock:a", "state", "unrenewed")["holder"].is_null());
    assert_eq!(
        agent.metric("lockdog_agent_degraded", &[("feature", "values")]),
        1.0
    );

    server.run(("ACL", "SETUSER", "lockdog-agent", "-pttl"));
    agent.process.expect_stderr_line("cannot work without PTTL");
    assert_eq!(agent.metric("lockdog_redis_up", &[]), 0.0);
}

#[test]
fn tls_unix_sockets_and_databases() {
    let certificates = Certificates::generate();
    let server = Server::start_tls(&certificates, &[]);
    server.run(("SET", "lock:zero", TOKEN, "PX", LONG));
    server.run(("SET", "lock:three", TOKEN, "PX", LONG));
    server.run(("MOVE", "lock:three", 3));
    let [ca, cert, key] = [
        &certificates.ca,
        &certificates.client_cert,
        &certificates.client_key,
    ]
    .map(|path| path.to_str().unwrap());
    let files = [
        "--redis.ca-file",
        ca,
        "--redis.cert-file",
        cert,
        "--redis.key-file",
        key,
    ];
    assert_eq!(
        Agent::start(BINARY, &server.tls_url(), &files).keys(),
        ["lock:zero"]
    );
    Outcome::of(&mut lockdog(&["ls", "--redis", &server.tls_url()])).assert(69, "certificate");

    let agent = start_agent(&format!("unix://{}?db=3", server.socket_path().display()));
    wait_for_subscription(&server);
    server.run(("SET", "lock:elsewhere", TOKEN, "PX", LONG));
    agent.wait_for_sweep();
    assert_eq!(agent.keys(), ["lock:three"]);
    assert_eq!(
        agent.metric("lockdog_observed_ends_total", &[]),
        0.0,
        "another database's writes are no holds"
    );
}

#[test]
fn a_password_file_can_rotate_and_no_password_is_ever_shown() {
    let server = Server::start();
    server.run((
        "ACL",
        "SETUSER",
        "agent",
        "on",
        ">first-secret",
        "~*",
        "+@all",
    ));
    let file = write_file(&server, "password", "first-secret\n");
    let flags = [
        "--redis.user",
        "agent",
        "--redis.password-file",
        &file,
        "--log.level",
        "debug",
    ];
    let agent = Agent::start(BINARY, &server.url(), &flags);
    server.run(("ACL", "SETUSER", "agent", "resetpass", ">second-secret"));
    server.run(("CLIENT", "KILL", "USER", "agent"));
    wait_until("the login fails", || {
        agent.get("/api/status").body.contains("refused")
    });
    let while_refused = agent.get("/api/status").body + &agent.get("/metrics").body;

    write_file(&server, "password", "\u{feff}second-secret\r\n");
    agent.expect_metric("lockdog_redis_up", &[], 1.0);
    let wrong = Outcome::of(&mut lockdog(&[
        "doctor",
        "--redis",
        &format!("redis://agent:third-secret@{}", server.address()),
    ]));
    wrong.assert(69, "refused");
    assert!(!format!("{while_refused}{}{wrong:?}", agent.process.stderr()).contains("-secret"));
}
