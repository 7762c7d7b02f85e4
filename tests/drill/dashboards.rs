//! Every query of every dashboard returns data from a Prometheus that scrapes the demo.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use testkit::{Agent, Process, Prometheus, Server, free_port, wait_until};

use crate::LOCKDOG;

const DASHBOARDS: [&str; 2] = [
    include_str!("../../dashboards/overview.json"),
    include_str!("../../dashboards/group.json"),
];

/// The variables as Grafana fills them in when a dashboard is first opened.
fn interpolate(query: &str, group: &str) -> String {
    [
        ("=\"$group\"", &*format!("={group:?}")),
        ("$group", ".*"),
        ("$target", ".*"),
        ("$service", ".*"),
        ("$__rate_interval", "1m"),
        ("$__range", "30m"),
    ]
    .into_iter()
    .fold(query.to_owned(), |query, (variable, value)| {
        query.replace(variable, value)
    })
}

/// Each panel's and each variable's query, with its title.
fn queries(dashboard: &str) -> Vec<(String, String)> {
    let dashboard: Value = serde_json::from_str(dashboard).unwrap();
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut queries = Vec::new();
    for panel in list(&dashboard["panels"]) {
        let expressions = list(&panel["targets"])
            .into_iter()
            .map(|target| target["expr"].as_str().unwrap().to_owned());
        queries.extend(expressions.map(|expression| (panel["title"].to_string(), expression)));
    }
    for variable in list(&dashboard["templating"]["list"])
        .iter()
        .filter(|variable| variable["type"] == "query")
    {
        let call = variable["query"]
            .as_str()
            .unwrap()
            .strip_prefix("label_values(")
            .unwrap();
        let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
        queries.push((
            variable["name"].to_string(),
            format!("group by ({label}) ({series}) unless on ({label}) vector(1)"),
        ));
    }
    queries
}

#[test]
fn every_query_returns_data_for_the_demo() {
    let port = free_port();
    let _demo = Process::spawn(Command::new(LOCKDOG).args([
        "demo",
        "--lease=21s",
        &format!("--web.listen-address=127.0.0.1:{port}"),
    ]));
    let prometheus = Prometheus::start(&[port], None);
    let has_data = |query: &str| {
        // The group dashboard is read for the contended lock, or the one that stalls.
        ["lock:inventory:*", "lock:invoice:*"].iter().any(|group| {
            prometheus
                .query(&interpolate(query, group))
                .iter()
                .any(|series| series["value"][1] != "NaN")
        })
    };

    let mut empty: Vec<_> = DASHBOARDS.into_iter().flat_map(queries).collect();
    assert!(empty.len() > 50);
    let deadline = Instant::now() + Duration::from_secs(100);
    while !empty.is_empty() {
        assert!(Instant::now() < deadline, "no data for {empty:#?}");
        std::thread::sleep(Duration::from_secs(2));
        empty.retain(|(_, query)| !has_data(query));
    }
}

#[test]
fn two_agents_double_no_number() {
    let server = Server::start();
    server.run((
        "MSET", "lock:a:1", "token", "lock:a:2", "token", "lock:b", "token",
    ));
    let _holder = Process::spawn(Command::new(LOCKDOG).args([
        "run",
        "--redis",
        &server.url(),
        "lock:job",
        "--",
        "sleep",
        "600",
    ]));
    let agents = [(); 2].map(|()| Agent::start(LOCKDOG, &server.url(), &[]));
    let prometheus = Prometheus::start(&agents.each_ref().map(|agent| agent.port), None);
    wait_until("both agents report the holder", || {
        prometheus.query("lockdog_held_locks == 1").len() == 2
    });

    let overview = queries(DASHBOARDS[0]);
    for (panel, expected) in [("Without a TTL", "3"), ("Holders and waiters", "1")] {
        let (_, query) = overview
            .iter()
            .find(|(title, _)| title.contains(panel))
            .unwrap();
        assert_eq!(
            prometheus.query(&interpolate(query, ""))[0]["value"][1],
            expected,
            "{panel}"
        );
    }
}
