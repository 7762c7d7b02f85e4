//! The rules in alerts/, under promtool and on a real Prometheus.

use std::process::Command;

use testkit::{Process, Prometheus, Server, wait_for, wait_until};

use crate::{agent_on, holder_of, in_repository, read};

const UNIT_TESTS: [&str; 3] = [
    "alerts/tests/pages.yml",
    "alerts/tests/tickets.yml",
    "alerts/tests/agent.yml",
];

fn promtool(arguments: &[&str], input: &str) {
    let promtool = Process::spawn(
        Command::new("promtool")
            .args(arguments)
            .current_dir(in_repository("")),
    );
    input.lines().for_each(|line| promtool.send_line(line));
    promtool.close_stdin();
    assert!(promtool.wait().success(), "promtool {arguments:?}");
}

#[test]
fn the_rules_pass_their_unit_tests() {
    promtool(&["check", "config", "alerts/prometheus.yml"], "");
    promtool(&[&["test", "rules"], &UNIT_TESTS[..]].concat(), "");
}

#[test]
fn every_alert_has_a_severity_a_runbook_and_tests_of_firing_and_silence() {
    let file: serde_json::Value =
        serde_norway::from_str(&read("alerts/lockdog.rules.yml")).unwrap();
    let rules = file["groups"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|group| group["rules"].as_array().unwrap());
    let (runbooks, overview) = (read("docs/runbooks.md"), read("docs/alerts.md"));
    let tests = UNIT_TESTS.map(read).concat();
    for rule in rules.filter(|rule| rule["record"].is_null()) {
        let name = rule["alert"].as_str().unwrap();
        let annotation = |key: &str| rule["annotations"][key].as_str().unwrap();
        assert!(
            ["critical", "warning", "none"].contains(&rule["labels"]["severity"].as_str().unwrap()),
            "{name}"
        );
        assert!(annotation("summary").contains("$labels."), "{name}");
        assert_eq!(
            annotation("runbook_url"),
            format!("docs/runbooks.md#{}", name.to_lowercase())
        );
        assert!(
            runbooks.contains(&format!("\n## {name}\n")),
            "{name} has no runbook"
        );
        assert!(overview.contains(name), "docs/alerts.md lacks {name}");
        assert!(
            tests.contains(&format!("alertname: {name}\n")),
            "no test makes {name} fire"
        );
        assert!(
            tests.contains(&format!("alertname: {name}, exp_alerts: []")),
            "no test keeps {name} silent"
        );
    }
}

#[test]
fn the_stall_alert_fires_on_a_real_prometheus_while_the_key_exists() {
    let server = Server::start();
    let agent = agent_on(&server, &[]);
    let prometheus = Prometheus::start(&[agent.port], None);
    let _healthy = holder_of(&server, "lock:leader", "30s");
    let holder = holder_of(&server, "lock:invoice:1001", "30s");
    wait_until("the agent expects renewals", || {
        agent
            .lock("lock:invoice:1001")
            .is_some_and(|lock| lock["basis"] == "reported" || lock["basis"] == "seen")
    });

    holder.freeze();
    let firing = wait_for("the alert fires", || {
        Some(prometheus.firing("LockdogWatchdogStalled")).filter(|alerts| !alerts.is_empty())
    });
    assert!(
        server.call::<bool>(("EXISTS", "lock:invoice:1001")),
        "the alert came after the expiry"
    );
    assert_eq!(firing.len(), 1, "{firing:?}");
    assert_eq!(firing[0]["group"], "lock:invoice:*");
}

#[test]
fn a_scrape_with_hostile_keys_and_client_reports_passes_promtool() {
    let server = Server::start();
    for key in [
        &b"lock:\"a\\\n# TYPE x counter"[..],
        "lock:订单}".as_bytes(),
        b"lock:\xff\x1b[2J",
    ] {
        server.run(("SET", key, "token"));
    }
    let agent = agent_on(&server, &["--match", "lock:*"]);
    let _holder = holder_of(&server, "lock:job:1", "3s");
    wait_until("a report has arrived", || {
        agent.metric("lockdog_renewals_total", &[]) > 0.0
    });
    assert_eq!(
        agent.metric("lockdog_observed_locks", &[("state", "immortal")]),
        3.0
    );
    promtool(&["check", "metrics"], &agent.get("/metrics").body);
}
