//! From a frozen process to a webhook, with the default 30 s lease and the shipped settings.

use std::process::Command;
use std::time::Duration;

use testkit::{Agent, Alertmanager, Process, Prometheus, Server, wait_until, wait_within};

use crate::LOCKDOG;

/// Two leases, and time for what follows them.
const SLOW: Duration = Duration::from_secs(100);

struct Stack {
    prometheus: Prometheus,
    alertmanager: Alertmanager,
    agents: Vec<Agent>,
    server: Server,
}

impl Stack {
    fn start(agents: usize) -> Self {
        let server = Server::start();
        let agents: Vec<_> = (0..agents)
            .map(|_| Agent::start(LOCKDOG, &server.url(), &[]))
            .collect();
        let ports: Vec<_> = agents.iter().map(|agent| agent.port).collect();
        let alertmanager = Alertmanager::start();
        let prometheus = Prometheus::start(&ports, Some(&alertmanager));
        prometheus.wait_for_scrapes(ports.len());
        Self {
            prometheus,
            alertmanager,
            agents,
            server,
        }
    }

    /// Starts a process that takes `key` once it is free.
    fn contend_for(&self, key: &str) -> Process {
        let run = [
            "run",
            "--redis",
            &self.server.url(),
            key,
            "--",
            "sh",
            "-c",
            "echo holding; exec sleep 600",
        ];
        Process::spawn(Command::new(LOCKDOG).args(run))
    }

    /// Starts a holder, and waits until every agent has seen it renew.
    fn holders<const N: usize>(&self, keys: [&str; N]) -> [Process; N] {
        let holders = keys.map(|key| self.contend_for(key));
        let renewed =
            |agent: &Agent, key| agent.lock(key).is_some_and(|lock| lock["renewals"] != 0);
        wait_until("every lock has been renewed", || {
            self.agents
                .iter()
                .all(|agent| keys.iter().all(|key| renewed(agent, key)))
        });
        holders
    }

    /// The name and group, or else target, of every alert in every page so far.
    fn paged(&self) -> Vec<String> {
        let pages = self.alertmanager.pages();
        let alerts = pages
            .iter()
            .flat_map(|page| page["alerts"].as_array().unwrap());
        alerts
            .map(|alert| {
                let label = |name: &str| alert["labels"][name].as_str().unwrap_or_default();
                format!("{} {}", label("alertname"), label("group"))
                    .trim_end()
                    .to_owned()
            })
            .collect()
    }

    /// Waits for an alert to reach Alertmanager, and checks that it is held back there.
    fn expect_inhibited(&self, name: &str) {
        let alert = wait_within(SLOW, &format!("{name} fires"), || {
            self.alertmanager
                .alerts()
                .into_iter()
                .find(|alert| alert["labels"]["alertname"] == name)
        });
        assert_eq!(alert["status"]["state"], "suppressed", "{alert}");
    }

    /// Waits for this many more scrapes of a live agent, and so as many evaluations.
    fn wait_for_more_scrapes(&self, count: u32) {
        let scrapes = || -> u32 {
            let most = self.prometheus.query("max(sum_over_time(up[1h]))");
            most[0]["value"][1].as_str().unwrap().parse().unwrap()
        };
        let goal = scrapes() + count;
        wait_within(SLOW, "Prometheus has scraped on", || {
            (scrapes() >= goal).then_some(())
        });
    }
}

#[test]
fn each_frozen_holder_is_one_page_before_its_key_expires_even_with_two_agents() {
    let stack = Stack::start(2);
    let [first, second, _healthy] =
        stack.holders(["lock:invoice:1", "lock:payout:1", "lock:leader"]);
    let expected = [
        "LockdogWatchdogStalled lock:invoice:*",
        "LockdogWatchdogStalled lock:payout:*",
    ];

    for (holder, key, pages) in [(&first, "lock:invoice:1", 1), (&second, "lock:payout:1", 2)] {
        holder.freeze();
        wait_until("the webhook is called", || stack.paged().len() >= pages);
        let left: i64 = stack.server.call(("PTTL", key));
        println!("{key}: paged with {left} ms of the lease left");
        assert!(left > 0, "the page came after {key} expired");
        assert_eq!(stack.paged(), expected[..pages]);
    }

    stack.expect_inhibited("LockdogRenewedLockExpired");
    first.thaw();
    stack.expect_inhibited("LockdogLockLost");
    assert_eq!(stack.paged(), expected);
}

#[test]
fn a_healthy_workload_a_rolling_restart_and_an_agent_restart_page_nobody() {
    let mut stack = Stack::start(1);
    let keys = ["lock:shard:1", "lock:shard:2", "lock:shard:3"];
    let _replacements = stack
        .holders(keys)
        .into_iter()
        .zip(keys)
        .map(|(old, key)| {
            let new = stack.contend_for(key);
            stack.wait_for_more_scrapes(1);
            old.terminate();
            new.expect_line("holding");
            new
        })
        .collect::<Vec<_>>();

    let old = stack.agents.remove(0);
    assert!(old.process.terminate().success());
    wait_until("Prometheus misses the agent", || {
        !stack.prometheus.query("up == 0").is_empty()
    });
    let listen = format!("--web.listen-address=127.0.0.1:{}", old.port);
    let _new = Process::spawn(Command::new(LOCKDOG).args([
        "agent",
        "--redis",
        &stack.server.url(),
        &listen,
    ]));

    // Longer than a lease, so that any verdict from either restart has come.
    stack.wait_for_more_scrapes(8);
    assert_eq!(
        stack
            .prometheus
            .query("lockdog_observed_locks{state='renewing'} == 3")
            .len(),
        1
    );
    let fired = stack
        .prometheus
        .query("last_over_time(ALERTS{alertstate='firing'}[1h])");
    assert!(fired.is_empty(), "{fired:?}");
    assert!(stack.paged().is_empty());
}

#[test]
fn a_redis_outage_is_one_page_also_when_its_losses_are_reported_later() {
    let stack = Stack::start(1);
    let workload = Process::spawn(Command::new(LOCKDOG).args([
        "demo",
        "holder",
        "gateway",
        "--redis",
        &stack.server.url(),
    ]));
    wait_until("the holder reports", || {
        stack.agents[0].metric("lockdog_renewals_total", &[]) > 0.0
    });

    stack.server.kill();
    wait_until("the webhook is called", || !stack.paged().is_empty());
    stack.server.restart();
    stack.expect_inhibited("LockdogLockLost");
    assert!(workload.is_running());
    assert_eq!(stack.paged(), ["LockdogRedisDown"]);
}

#[test]
fn a_fixed_lease_that_runs_out_is_a_ticket_even_in_a_group_never_seen_before() {
    let stack = Stack::start(1);
    stack
        .server
        .run(("SET", "lock:batch:1", "token", "PX", 4000));
    let alerts = wait_within(SLOW, "an alert fires", || {
        Some(stack.alertmanager.alerts()).filter(|alerts| !alerts.is_empty())
    });
    assert_eq!(alerts.len(), 1, "{alerts:?}");
    assert_eq!(
        alerts[0]["annotations"]["summary"],
        "lock:batch:*: a fixed lease ran out instead of being released"
    );
    assert_eq!(alerts[0]["receivers"][0]["name"], "ticket");
}
