//! Caps, the load budget, and staying flat under ever-new names.

use testkit::{Agent, Proxy, Server, wait_until};

use crate::fixture::*;

#[test]
fn each_cap_shows_when_it_is_hit_and_lets_go_again() {
    let server = Server::start();
    for group in ["a", "b", "c", "d"] {
        fill(&server, &format!("lock:{group}:"), 30, LONG);
    }
    let agent = configured_agent(&server, "[limits]\nlocks = 100\ngroups = 2\nkey_series = 7");
    let metrics = agent.get("/metrics").body;
    let series = |name: &str| {
        metrics
            .lines()
            .filter(|line| line.starts_with(name))
            .count()
    };
    assert_eq!(
        (
            agent.keys().len(),
            series("lockdog_key_ttl_seconds{"),
            series("lockdog_group_info{")
        ),
        (100, 7, 3)
    );
    for cap in ["locks", "groups", "key_series"] {
        assert_eq!(
            agent.metric("lockdog_cap_reached", &[("cap", cap)]),
            1.0,
            "{cap}"
        );
    }
    assert!(agent.metric("lockdog_sweep_coverage_ratio", &[]) < 0.9);

    server.run(("DEL", server.keys("lock:[ab]:*")));
    agent.expect_metric("lockdog_cap_reached", &[("cap", "locks")], 0.0);
    agent.expect_metric("lockdog_observed_locks", &[], 60.0);
}

#[test]
fn scrapes_and_pages_come_from_memory() {
    let server = Server::start();
    fill(&server, "lock:", 250, LONG);
    let proxy = Proxy::start(&server);
    let agent = Agent::start(BINARY, &proxy.url(), &["--scan-interval", "1h"]);
    let asked = || proxy.count("SCAN") + proxy.count("PTTL");
    let before = asked();
    let mut keys = Vec::new();
    for offset in [0, 100, 200] {
        agent.get("/metrics");
        keys.extend(keys_in(
            &agent
                .get(&format!("/api/locks?limit=100&offset={offset}"))
                .json(),
        ));
    }
    keys.sort();
    keys.dedup();
    assert_eq!((keys.len(), asked()), (250, before));
}

#[test]
fn on_a_tight_budget_the_lock_nearest_to_trouble_comes_first() {
    let server = Server::start();
    fill(&server, "data:", 50_000, 0);
    fill(&server, "lock:calm:", 10_000, LONG);
    server.run(("SET", "lock:urgent", TOKEN, "PX", 20_000));
    let config = "load_budget = '0.2%'\nnotifications = false\n[[group]]\nmatch = 'lock:urgent'\nrenew_every = '2s'";
    let agent = configured_agent(&server, config);
    let looks = || {
        let stats = server.info("cmdstat_pttl").unwrap();
        stats
            .split(['=', ','])
            .nth(1)
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    let (after_first_sweep, since) = (looks(), std::time::Instant::now());

    agent.expect_event("lock:urgent", "stalled");
    assert!(server.call::<bool>(("EXISTS", "lock:urgent")));
    // Unlimited, it would look at 10,000 locks a second.
    assert!((looks() - after_first_sweep) / since.elapsed().as_secs_f64() < 2000.0);
    assert!(
        agent.metric("lockdog_picture_age_seconds", &[]) > 3.0,
        "a stale picture must say so"
    );
}

#[test]
fn a_flood_of_changes_turns_notifications_off() {
    let server = Server::start();
    let agent = Agent::start(
        BINARY,
        &server.url(),
        &["--match", "lock:*", "--load-budget", "0.5%"],
    );
    wait_for_subscription(&server);
    wait_until("it has given up", || {
        fill(&server, "lock:", 10_000, 1);
        !is_subscribed(&server)
    });
    agent.expect_metric(
        "lockdog_agent_degraded",
        &[("feature", "notifications")],
        1.0,
    );
}

#[test]
fn series_and_events_stay_flat_under_ever_new_names() {
    let server = Server::start();
    let agent = configured_agent(&server, "load_budget = '50%'\n[limits]\ngroups = 5");
    let mut sizes = Vec::new();
    for round in ["one", "two", "three"] {
        for group in b'g'..=b'p' {
            fill(
                &server,
                &format!("lock:{round}:{}:", char::from(group)),
                100,
                2500,
            );
        }
        wait_until("they are seen", || {
            agent.metric("lockdog_observed_locks", &[]) > 0.0
        });
        agent.expect_metric("lockdog_observed_locks", &[], 0.0);
        sizes.push(agent.get("/metrics").body.lines().count());
    }
    assert_eq!(sizes[0], sizes[2]);
    assert!((1..=500).contains(&agent.events().len()));
}
