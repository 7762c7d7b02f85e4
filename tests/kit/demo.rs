//! `lockdog demo`.

use std::net::TcpStream;
use std::process::Command;

use testkit::{Process, Server, Signal, http_get, wait_until};

use crate::lockdog;

struct Demo {
    process: Process,
    web_port: u16,
    redis_port: u16,
}

impl Demo {
    fn start(lease: &str) -> Self {
        let process = Process::spawn(&mut lockdog(&[
            "demo",
            "--lease",
            lease,
            "--web.listen-address",
            "127.0.0.1:0",
        ]));
        let port_in = |text| {
            process
                .expect_line(text)
                .rsplit(':')
                .next()
                .unwrap()
                .parse()
                .unwrap()
        };
        Self {
            web_port: port_in("http://127.0.0.1:"),
            redis_port: port_in("redis://127.0.0.1:"),
            process,
        }
    }

    /// Waits until a holder is frozen, sends `signal`, and waits until nothing is left running.
    fn end_during_a_freeze(&self, signal: Signal) {
        self.process.expect_line("Freezing process");
        let pid = self.process.pid();
        let children: Vec<_> = live_processes()
            .into_iter()
            .filter(|&(_, parent)| parent == pid)
            .collect();
        assert_eq!(children.len(), 7, "a Redis and six holders");

        self.process.signal(signal);
        self.process.wait();
        wait_until("its processes have ended", || {
            !live_processes()
                .iter()
                .any(|(live, _)| children.iter().any(|(child, _)| child == live))
        });
        assert!(TcpStream::connect(("127.0.0.1", self.redis_port)).is_err());
    }
}

/// Each process but the zombies, with its parent.
fn live_processes() -> Vec<(u32, u32)> {
    let listing = Command::new("ps")
        .args(["-A", "-o", "pid=,ppid=,stat="])
        .output()
        .unwrap();
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [pid, parent, state] if !state.starts_with('Z') => {
            pid.parse().ok().zip(parent.parse().ok())
        }
        _ => None,
    };
    String::from_utf8_lossy(&listing.stdout)
        .lines()
        .filter_map(parse)
        .collect()
}

#[test]
fn it_narrates_a_stall_that_the_agent_catches_before_the_expiry() {
    // Long enough that a busy machine does not make the healthy holders late.
    let demo = Demo::start("15s");
    demo.process.expect_line("Freezing process");
    demo.process.expect_line("STALLED lock:invoice:1001");
    let page = http_get(demo.web_port, "/api/locks").unwrap().json();
    assert_eq!(page["locks"][0]["key"], "lock:invoice:1001");
    assert_eq!(page["counts"]["stalled"], 1, "{page}");
    assert!(page["counts"]["renewing"].as_u64() >= Some(4), "{page}");

    demo.process.expect_line("reports the loss");
    for line in [
        "EXPIRED lock:invoice:1001",
        "Has taken over",
        "HELD TOO LONG lock:import:7",
    ] {
        wait_until(line, || demo.process.stdout().contains(line));
    }
    assert_eq!(demo.process.stderr(), "");
}

#[test]
fn ctrl_c_stops_everything_even_a_frozen_holder() {
    let demo = Demo::start("6s");
    demo.end_during_a_freeze(Signal::SIGINT);
    assert!(demo.process.wait().success());
    assert_eq!(demo.process.stderr(), "");
}

#[test]
fn nothing_outlives_a_killed_demo() {
    Demo::start("6s").end_during_a_freeze(Signal::SIGKILL);
}

#[test]
fn the_workload_alone_takes_its_locks_on_the_given_redis() {
    let server = Server::start();
    let workload = Process::spawn(&mut lockdog(&[
        "demo",
        "workload",
        "--redis",
        &server.url(),
        "--lease",
        "3s",
    ]));
    workload.expect_line("reports the loss");
    assert!(server.call::<bool>(("EXISTS", "lock:import:7")));
    assert!(workload.terminate().success());
    wait_until("nothing renews any more", || {
        server.keys("lock:*").is_empty()
    });
}

#[test]
fn a_missing_or_broken_server_is_named() {
    let start = |options: &[&str]| {
        let mut command = lockdog(&["demo", "--web.listen-address", "127.0.0.1:0"]);
        let demo = Process::spawn(
            command
                .args(options)
                .env("PATH", "")
                .env_remove("LOCKDOG_TEST_SERVER"),
        );
        assert!(!demo.wait().success());
        demo.stderr()
    };
    assert!(start(&[]).contains("apt install redis-server"));
    assert!(start(&["--server", "/no/such/server"]).contains("cannot start /no/such/server"));
    assert!(start(&["--lease", "1ms"]).contains("3s to 5m"));
}
