//! What an operator sees, as far as Redis and Prometheus suffice to test it. `tests/kit/check`
//! runs the rest: the `*.test.js` files here, and tests/drill.

mod alerts;
mod api;
mod demo;
mod http_limits;
mod metrics_reference;
mod otlp;
mod raw_http;
mod web_config;

use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Agent, Process, Server};

const LOCKDOG: &str = env!("CARGO_BIN_EXE_lockdog");

fn lockdog(arguments: &[&str]) -> Command {
    let mut command = Command::new(LOCKDOG);
    command.args(arguments);
    command
}

fn agent_on(server: &Server, options: &[&str]) -> Agent {
    Agent::start(LOCKDOG, &server.url(), options)
}

/// A process that holds `key` for ten minutes. Returns once it has the lock.
fn holder_of(server: &Server, key: &str, lease: &str) -> Process {
    let url = server.url();
    let holder = Process::spawn(&mut lockdog(&[
        "run", "--redis", &url, "--lease", lease, key, "--", "sleep", "600",
    ]));
    testkit::wait_until("the lock is taken", || server.call(("EXISTS", key)));
    holder
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(in_repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}
