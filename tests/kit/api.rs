//! The health paths and the JSON API.

use std::collections::BTreeSet;

use serde_json::Value;
use testkit::{Agent, Server, free_port, http_get, wait_for};

use crate::raw_http::{connect, exchange, status};
use crate::{LOCKDOG, agent_on};

fn keys(page: &Value) -> Vec<&str> {
    page["locks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|lock| lock["key"].as_str().unwrap())
        .collect()
}

#[test]
fn without_redis_it_is_healthy_but_not_ready_and_says_why() {
    let agent = Agent::spawn(
        LOCKDOG,
        &format!("redis://:hunter2@127.0.0.1:{}", free_port()),
        &[],
    );
    let told = wait_for("the status names the failure", || {
        let told = http_get(agent.port, "/api/status").ok()?;
        told.json()["targets"][0]["error"]
            .is_string()
            .then_some(told)
    });
    assert!(!told.body.contains("hunter2"));
    assert_eq!(agent.get("/-/healthy").body, "healthy\n");
    assert_eq!(http_get(agent.port, "/-/ready").unwrap().status, 503);
    assert_eq!(agent.get("/api/locks").json()["complete"], false);
}

#[test]
fn locks_come_worst_first_in_pages_and_can_be_filtered() {
    let server = Server::start();
    for n in 0..25 {
        server.run(("SET", format!("lock:order:{n}"), "token", "EX", 600));
    }
    server.run(("SET", "lock:zombie", "token"));
    let agent = agent_on(&server, &[]);

    let (mut seen, mut offset) = (Vec::new(), Some(0));
    while let Some(from) = offset {
        let page = agent
            .get(&format!("/api/locks?limit=10&offset={from}"))
            .json();
        seen.extend(keys(&page).into_iter().map(String::from));
        offset = page["next_offset"].as_u64();
    }
    assert_eq!(seen[0], "lock:zombie");
    assert_eq!((seen.len(), BTreeSet::from_iter(&seen).len()), (26, 26));

    assert_eq!(
        keys(&agent.get("/api/locks?state=immortal").json()),
        ["lock:zombie"]
    );
    assert_eq!(
        keys(&agent.get("/api/locks?search=ORDER%3A24").json()),
        ["lock:order:24"]
    );
    assert_eq!(
        agent.get("/api/locks?group=lock:order:*").json()["total"],
        25
    );
}

#[test]
fn a_bad_parameter_is_refused_by_name() {
    let server = Server::start();
    let agent = agent_on(&server, &[]);
    for (path, expected) in [
        ("/api/locks?limit=10001", "at most 10000"),
        ("/api/locks?offset=-1", "offset"),
        ("/api/locks?state=stuck", "stalled"),
        ("/api/locks?serach=a", "serach"),
        ("/api/lock", "name the lock"),
    ] {
        let response = http_get(agent.port, path).unwrap();
        assert_eq!(response.status, 400, "{path}");
        assert!(
            response.json()["error"]
                .as_str()
                .unwrap()
                .contains(expected),
            "{response:?}"
        );
    }
    agent.get(&format!("/api/locks?offset={}", usize::MAX));
    assert_eq!(
        http_get(agent.port, "/api/lock?key=lock:none")
            .unwrap()
            .status,
        404
    );
    assert_eq!(
        http_get(agent.port, "/page/../Cargo.toml").unwrap().status,
        404
    );
}

#[test]
fn any_key_can_be_listed_and_looked_up() {
    let server = Server::start();
    let names: [(&[u8], &str); 4] = [
        (b"lock:\"q\" \\ & + %41", "lock:\"q\" \\ & + %41"),
        (b"lock:two\nlines\x1b[2J", "lock:two\nlines\x1b[2J"),
        ("lock:订单".as_bytes(), "lock:订单"),
        (b"lock:\xff\xfe", r"lock:\xff\xfe"),
    ];
    for (key, _) in names {
        server.run(("SET", key, "token", "EX", 600));
    }
    let agent = agent_on(&server, &["--match", "lock:*"]);
    let encoded =
        |text: &str| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    for (key, shown) in names {
        let listed = agent.lock(shown).expect(shown);
        let detail = agent.get(&format!(
            "/api/lock?id={}",
            encoded(listed["id"].as_str().unwrap())
        ));
        assert_eq!(detail.json()["lock"]["key"], shown);
        if let Ok(key) = str::from_utf8(key) {
            assert_eq!(
                agent.get(&format!("/api/lock?key={}", encoded(key))).json()["lock"]["key"],
                shown
            );
        }
    }
}

#[test]
fn nothing_over_http_writes_to_redis() {
    let server = Server::start();
    server.run(("SET", "lock:a", "token"));
    let agent = agent_on(&server, &[]);
    let changes = server.info("rdb_changes_since_last_save");
    for path in [
        "/",
        "/metrics",
        "/api/locks",
        "/api/lock?key=lock:a",
        "/api/events",
        "/api/status",
    ] {
        agent.get(path);
        for method in ["POST", "PUT", "PATCH", "DELETE"] {
            let answer = exchange(
                connect(agent.port),
                &format!("{method} {path} HTTP/1.1\r\nConnection: close\r\n\r\n"),
            );
            assert_eq!(status(&answer), Some(405), "{answer}");
        }
    }
    assert_eq!(server.info("rdb_changes_since_last_save"), changes);
}
