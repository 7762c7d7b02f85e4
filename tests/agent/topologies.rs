//! Sentinel, cluster, and several targets.

use testkit::{Agent, Cluster, Proxy, SentinelSet, Server, wait_until};

use crate::fixture::*;

#[test]
fn it_follows_a_sentinel_failover_with_the_holds_it_knew() {
    let set = SentinelSet::start();
    set.primary().run(("SET", "lock:kept", TOKEN, "PX", LONG));
    let agent = start_agent(&set.url());
    let promoted = set.failover();
    agent.expect_metric(
        "lockdog_redis_node_up",
        &[("node", &promoted.address())],
        1.0,
    );
    agent.expect("lock:kept", "state", "unrenewed");
    assert_eq!(agent.metric("lockdog_observed_ends_total", &[]), 0.0);

    let holder = Repeater::holding(promoted, "lock:new");
    agent.expect("lock:new", "state", "renewing");
    drop(holder);
    agent.expect("lock:new", "state", "stalled");
}

/// Locks on every primary of a cluster.
fn spread_locks(cluster: &Cluster) -> Vec<String> {
    let keys: Vec<_> = (10..40).map(|number| format!("lock:{number}")).collect();
    keys.iter()
        .for_each(|key| cluster.call::<()>(key, ("SET", key, TOKEN, "PX", LONG)));
    keys
}

#[test]
fn it_sweeps_every_primary_and_reports_one_that_it_cannot_reach() {
    let cluster = Cluster::start_with(3, 0, &["--cluster-require-full-coverage", "no"]);
    let keys = spread_locks(&cluster);
    let proxy = Proxy::start_all(cluster.nodes());
    let agent = start_agent(&proxy.reroute(&cluster.url()));
    assert_eq!(agent.keys(), keys);

    let lost = cluster.node_for("lock:10");
    let on_lost = lost.keys("lock:*").len();
    lost.freeze();
    agent.expect_metric("lockdog_redis_node_up", &[], 2.0);
    assert_eq!(agent.metric("lockdog_redis_up", &[]), 0.0);
    assert!(agent.metric("lockdog_sweep_coverage_ratio", &[]) < 0.7);
    assert_eq!(agent.keys().len(), keys.len() - on_lost);

    lost.thaw();
    agent.expect_metric("lockdog_sweep_coverage_ratio", &[], 1.0);
    assert_eq!(
        (
            agent.keys(),
            agent.metric("lockdog_observed_ends_total", &[])
        ),
        (keys, 0.0)
    );
}

#[test]
fn a_hold_survives_slot_migration_and_failover() {
    let cluster = Cluster::start_with_replicas();
    let keys = spread_locks(&cluster);
    let agent = start_agent(&cluster.url());
    cluster.migrate("lock:10");
    let promoted = cluster.failover("lock:11");
    agent.expect_metric(
        "lockdog_redis_node_up",
        &[("node", &promoted.address())],
        1.0,
    );
    wait_until("every lock is back", || agent.keys() == keys);
    assert_eq!(agent.metric("lockdog_observed_ends_total", &[]), 0.0);

    for key in ["lock:10", "lock:11"] {
        cluster.call::<()>(key, ("DEL", key));
    }
    agent.expect_metric("lockdog_observed_ends_total", &[], 2.0);
}

#[test]
fn one_agent_for_each_node_covers_a_cluster_once() {
    let cluster = Cluster::start();
    let keys = spread_locks(&cluster);
    let start = |node: &Server| Agent::start(BINARY, &node.url(), &["--node-only"]);
    let agents: Vec<_> = cluster.nodes().iter().map(start).collect();
    let all_keys = || {
        let mut all: Vec<_> = agents.iter().flat_map(Agent::keys).collect();
        all.sort();
        all
    };
    assert_eq!(all_keys(), keys);

    let home = cluster.migrate("lock:10").port();
    let (_, new_owner) = cluster
        .nodes()
        .iter()
        .zip(&agents)
        .find(|(node, _)| node.port() == home)
        .unwrap();
    wait_until("the lock has changed agents", || {
        new_owner.lock("lock:10").is_some() && all_keys() == keys
    });
    assert!(
        agents
            .iter()
            .all(|agent| agent.metric("lockdog_observed_ends_total", &[]) == 0.0)
    );
}

#[test]
fn one_agent_watches_several_targets_even_with_one_down() {
    let (first, second, down) = (Server::start(), Server::start(), Server::start());
    down.kill();
    first.run(("SET", "lock:a", TOKEN, "PX", LONG));
    second.run(("SET", "job:a", TOKEN));
    let config = format!(
        "[[target]]\nredis = '{}'\n[[target]]\nname = 'jobs'\nredis = '{}'\nmatch = 'job:*'\n[[target]]\nname = 'down'\nredis = '{}'",
        first.url(),
        second.url(),
        down.url()
    );
    let (path, port) = (
        write_file(&first, "lockdog.toml", &config),
        testkit::free_port(),
    );
    let mut command = lockdog(&[
        "agent",
        "--config",
        &path,
        "--web.listen-address",
        &format!("127.0.0.1:{port}"),
    ]);
    let agent = Agent {
        process: testkit::Process::spawn(&mut command),
        port,
    };
    wait_until("it is ready", || agent.is_ready());

    assert_eq!(
        agent.metric(
            "lockdog_observed_locks",
            &[("target", &first.address()), ("state", "unrenewed")]
        ),
        1.0
    );
    assert_eq!(
        agent.metric(
            "lockdog_observed_locks",
            &[("target", "jobs"), ("state", "immortal")]
        ),
        1.0
    );
    assert_eq!(
        (
            agent.metric("lockdog_redis_up", &[]),
            agent.metric("lockdog_redis_up", &[("target", "down")])
        ),
        (2.0, 0.0)
    );
    let listed = Outcome::of(&mut lockdog(&[
        "ls", "--json", "--config", &path, "--target", "jobs",
    ]));
    assert_eq!(keys_in(&listed.json()), ["job:a"]);
    Outcome::of(&mut lockdog(&[
        "unlock", "--force", "--config", &path, "job:a",
    ]))
    .assert(2, "--target");
}
