//! The agent, with no configuration, against real clients of other lock libraries. `./run` installs
//! them and runs this.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use testkit::{Agent, Process, Server, wait_for, wait_until, wait_within};

const BINARY: &str = env!("CARGO_BIN_EXE_lockdog");

/// One library, as its driver knows it and as the agent should.
struct Library {
    /// The driver's program and script, from the repository's root.
    driver: (&'static str, Option<&'static str>),
    argument: &'static str,
    /// A lock's key, with `NAME` for its name.
    key: &'static str,
    recognised_as: &'static str,
    has_fixed_leases: bool,
}

const PYTHON: (&str, Option<&str>) = (
    "target/clients/venv/bin/python",
    Some("tests/clients/python/holder.py"),
);
const NODE: (&str, Option<&str>) = ("node", Some("tests/clients/node/holder.js"));
const GO: (&str, Option<&str>) = ("target/clients/rueidis-holder", None);

const PYTHON_REDIS_LOCK: Library = Library {
    driver: PYTHON,
    argument: "python-redis-lock",
    key: "lock:NAME",
    recognised_as: "python-redis-lock",
    has_fixed_leases: true,
};

impl Library {
    fn spawn(&self, server: &Server, name: &str, mode: &str) -> Process {
        let (program, script) = self.driver;
        assert!(
            program == "node" || Path::new(program).exists(),
            "tests/clients/run installs {program}"
        );
        let port = server.port().to_string();
        Process::spawn(
            Command::new(program)
                .args(script)
                .args([self.argument, &port, name, mode]),
        )
    }

    fn hold(&self, server: &Server, name: &str, mode: &str) -> (Process, String) {
        let holder = self.spawn(server, name, mode);
        holder.expect_line("held");
        (holder, self.key.replace("NAME", name))
    }

    /// Freezes one holder mid-hold, beside a healthy one and one with a fixed lease.
    fn stalls_only_when_frozen(&self) {
        let server = Server::start();
        let agent = Agent::start(BINARY, &server.url(), &[]);
        let (victim, victim_key) = self.hold(&server, "victim", "renewed");
        let (_healthy, healthy_key) = self.hold(&server, "healthy", "renewed");
        let _fixed = self
            .has_fixed_leases
            .then(|| self.hold(&server, "fixed", "fixed"));
        let in_state =
            |key: &str, state: &str| agent.lock(key).filter(|lock| lock["state"] == state);

        let lock = wait_for("the victim is seen to renew", || {
            in_state(&victim_key, "renewing")
        });
        assert_eq!(
            (&lock["library"], &lock["basis"]),
            (&self.recognised_as.into(), &"seen".into())
        );
        victim.freeze();
        wait_for("it is stalled", || in_state(&victim_key, "stalled"));
        assert!(
            server.call::<bool>(("EXISTS", &victim_key)),
            "the verdict came before the expiry"
        );
        let expired = [("outcome", "expired"), ("renewal", "expected")];
        wait_until("it has expired", || {
            agent.metric("lockdog_observed_ends_total", &expired) >= 1.0
        });

        wait_for("the healthy one is renewing", || {
            in_state(&healthy_key, "renewing")
        });
        let events = agent.get("/api/events").json();
        let stalls = events["events"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|event| event["event"] == "stalled");
        for event in stalls {
            assert!(event["key"].as_str().unwrap().contains("victim"), "{event}");
        }
        assert_eq!(agent.metric("lockdog_skipped_keys_total", &[]), 0.0);
    }
}

#[test]
fn python_redis_lock() {
    PYTHON_REDIS_LOCK.stalls_only_when_frozen();
}

#[test]
fn redis_py() {
    Library {
        argument: "redis-py",
        recognised_as: "redis-py/redlock",
        ..PYTHON_REDIS_LOCK
    }
    .stalls_only_when_frozen();
}

fn node(argument: &'static str, key: &'static str, recognised_as: &'static str) -> Library {
    Library {
        driver: NODE,
        argument,
        key,
        recognised_as,
        has_fixed_leases: true,
    }
}

#[test]
fn redis_semaphores_mutex() {
    node("mutex", "mutex:NAME", "redis-semaphore").stalls_only_when_frozen();
}

#[test]
fn redis_semaphores_semaphore() {
    node("semaphore", "semaphore:NAME", "redis-semaphore").stalls_only_when_frozen();
}

#[test]
fn bullmq() {
    node("bullmq", "bull:NAME:1:lock", "bullmq").stalls_only_when_frozen();
}

#[test]
fn rueidislock() {
    let (argument, key) = ("rueidislock", "rueidislock:0:NAME");
    Library {
        driver: GO,
        argument,
        key,
        recognised_as: argument,
        has_fixed_leases: false,
    }
    .stalls_only_when_frozen();
}

#[test]
fn unlock_wakes_a_blocked_python_waiter() {
    let server = Server::start();
    let (_holder, key) = PYTHON_REDIS_LOCK.hold(&server, "a", "renewed");
    let waiter = PYTHON_REDIS_LOCK.spawn(&server, "a", "fixed");
    wait_until("the waiter is blocked", || {
        server.info("blocked_clients").unwrap() == "1"
    });
    let unlock = Process::spawn(Command::new(BINARY).args([
        "unlock",
        "--force",
        "--yes",
        "--redis",
        &server.url(),
        &key,
    ]));
    assert!(unlock.wait().success());
    // Unwoken, it would block for the whole lease.
    wait_within(Duration::from_secs(6), "the waiter has the lock", || {
        waiter.stdout().contains("held").then_some(())
    });
}
