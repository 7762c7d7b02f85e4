//! `lockdog agent` as its users see it: a process with an HTTP port.

use std::process::Command;

use crate::{Process, Response, free_port, http_get, metric_sum, wait_until};

/// A running agent.
pub struct Agent {
    /// The agent's process.
    pub process: Process,
    /// Its HTTP port.
    pub port: u16,
}

impl Agent {
    /// Starts `binary agent` on the Redis at `url`, and waits for its first sweep.
    pub fn start(binary: &str, url: &str, extra: &[&str]) -> Self {
        let agent = Self::spawn(binary, url, extra);
        wait_until("the agent is ready", || agent.is_ready());
        agent
    }

    /// [`Self::start`] without the wait.
    pub fn spawn(binary: &str, url: &str, extra: &[&str]) -> Self {
        let port = free_port();
        let mut command = Command::new(binary);
        command.args(["agent", "--redis", url, "--web.listen-address"]);
        command.arg(format!("127.0.0.1:{port}")).args(extra);
        Self {
            process: Process::spawn(&mut command),
            port,
        }
    }

    /// Whether the first sweep is over.
    pub fn is_ready(&self) -> bool {
        assert!(self.process.is_running(), "the agent has ended");
        http_get(self.port, "/-/ready").is_ok_and(|response| response.status == 200)
    }

    /// Gets `path`, which must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        let response = http_get(self.port, path).expect("the agent answers");
        assert_eq!(response.status, 200, "GET {path}: {}", response.body);
        response
    }

    /// Scrapes, and adds up the samples of `name` that have all of `labels`.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        metric_sum(&self.get("/metrics").body, name, labels)
    }

    /// The entry for `key` on the first page of `/api/locks`.
    pub fn lock(&self, key: &str) -> Option<serde_json::Value> {
        let page = self.get("/api/locks").json();
        let mut locks = page["locks"].as_array()?.iter();
        locks.find(|lock| lock["key"] == key).cloned()
    }
}
