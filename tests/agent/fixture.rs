//! Holders to watch, and ways to ask the agent about them.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::Value;
use testkit::{Agent, Process, Server, redis, wait_for, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_lockdog");
/// A Redisson client's id.
pub const CLIENT: &str = "6f1c2a34-5b6d-4e7f-8a9b-0c1d2e3f4a5b";
/// A token as redis-py makes them.
pub const TOKEN: &str = "0123456789abcdef0123456789abcdef";
/// A TTL that no test outlasts.
pub const LONG: u32 = 600_000;
/// A renewal of this is overdue after 2.4 s, so one every half second is safe on a busy machine.
pub const LEASE: u32 = 6000;

pub fn start_agent(url: &str) -> Agent {
    Agent::start(BINARY, url, &[])
}

/// An agent with this configuration file.
pub fn configured_agent(server: &Server, config: &str) -> Agent {
    Agent::start(
        BINARY,
        &server.url(),
        &["--config", &write_file(server, "lockdog.toml", config)],
    )
}

/// Writes a file that lasts as long as the server. Returns its path.
pub fn write_file(server: &Server, name: &str, contents: &str) -> String {
    let path = server.directory().join(name);
    std::fs::write(&path, contents).unwrap();
    path.to_str().unwrap().to_owned()
}

/// Writes a lock in Redisson's format, in one step.
pub fn redisson_lock(server: &Server, key: &str, fields: &[&str], ttl: u32) {
    let script = "for i = 2, #ARGV do redis.call('HSET', KEYS[1], ARGV[i], 1) end \
                  return redis.call('PEXPIRE', KEYS[1], ARGV[1])";
    server.run(("EVAL", script, 1, key, ttl, fields));
}

/// Writes `count` keys of 1 to `count` after `prefix`, with a TTL unless it is zero.
pub fn fill(server: &Server, prefix: &str, count: usize, ttl: u32) {
    let script = "for i = 1, ARGV[2] do redis.call('SET', ARGV[1] .. i, 'v' .. i) \
                  if ARGV[3] ~= '0' then redis.call('PEXPIRE', ARGV[1] .. i, ARGV[3]) end end";
    server.run(("EVAL", script, 0, prefix, count, ttl));
}

pub fn is_subscribed(server: &Server) -> bool {
    server
        .info("tracking_total_prefixes")
        .is_some_and(|count| count != "0")
}

/// Waits until an agent gets change notifications.
pub fn wait_for_subscription(server: &Server) {
    wait_until("the agent has subscribed", || is_subscribed(server));
}

/// `lockdog run`, holding a lock until it is dropped or frozen.
pub fn run_holder(url: &str, flags: &[&str], key: &str) -> Process {
    let mut command = lockdog(&["run", "--redis", url]);
    let process =
        Process::spawn(
            command
                .args(flags)
                .args([key, "--", "sh", "-c", "echo held; read line"]),
        );
    process.expect_line("held");
    process
}

/// A thread that repeats one command until it is dropped.
pub struct Repeater {
    paused: Arc<AtomicBool>,
}

impl Repeater {
    pub fn start(server: &Server, every_ms: u64, words: &[&str]) -> Self {
        let (mut connection, command) = (
            server.connect().unwrap(),
            redis::Cmd::new().arg(words).take(),
        );
        let paused = Arc::new(AtomicBool::new(false));
        let watched = Arc::downgrade(&paused);
        thread::spawn(move || {
            while let Some(paused) = watched.upgrade().map(|paused| paused.load(Relaxed)) {
                if !paused && command.exec(&mut connection).is_err() {
                    break;
                }
                thread::sleep(Duration::from_millis(every_ms));
            }
        });
        Self { paused }
    }

    /// Takes a string lock, and renews it as some library without a report would.
    pub fn holding(server: &Server, key: &str) -> Self {
        server.run(("SET", key, TOKEN, "PX", LEASE));
        Self::start(server, 500, &["PEXPIRE", key, &LEASE.to_string()])
    }

    pub fn pause(&self, paused: bool) {
        self.paused.store(paused, Relaxed);
    }
}

pub trait Watch {
    /// Waits for a lock whose `field` has this value, and returns it.
    fn expect(&self, key: &str, field: &str, value: impl Into<Value>) -> Value;
    /// Waits for an event about a key, and returns it.
    fn expect_event(&self, key: &str, event: &str) -> Value;
    /// Waits until a metric's samples with these labels add up to `value`.
    fn expect_metric(&self, name: &str, labels: &[(&str, &str)], value: f64);
    /// Waits until a whole sweep has begun and ended.
    fn wait_for_sweep(&self);
    /// The keys of all locks, sorted.
    fn keys(&self) -> Vec<String>;
    fn events(&self) -> Vec<Value>;
}

impl Watch for Agent {
    fn expect(&self, key: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        wait_for(&format!("{key} has {field} {value}"), || {
            self.lock(key).filter(|lock| lock[field] == value)
        })
    }

    fn expect_event(&self, key: &str, event: &str) -> Value {
        let find = || {
            self.events()
                .into_iter()
                .find(|it| it["key"] == key && it["event"] == event)
        };
        wait_for(&format!("{key} has {event}"), find)
    }

    fn expect_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        wait_until(&format!("{name}{labels:?} is {value}"), || {
            self.metric(name, labels) == value
        });
    }

    fn wait_for_sweep(&self) {
        let sweeps = || self.metric("lockdog_sweeps_total", &[]);
        let before = sweeps();
        wait_until("another sweep", || sweeps() >= before + 2.0);
    }

    fn keys(&self) -> Vec<String> {
        keys_in(&self.get("/api/locks").json())
    }

    fn events(&self) -> Vec<Value> {
        self.get("/api/events").json()["events"]
            .as_array()
            .unwrap()
            .clone()
    }
}

/// The sorted keys of a page of locks.
pub fn keys_in(page: &Value) -> Vec<String> {
    let locks = page["locks"].as_array().unwrap().iter();
    let mut keys: Vec<_> = locks
        .map(|lock| lock["key"].as_str().unwrap().to_owned())
        .collect();
    keys.sort();
    keys
}

/// The program, unaffected by the variables of whoever runs the tests.
pub fn lockdog(args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .args(args);
    command
}

/// What a finished command left.
#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        Self::given(command, "")
    }

    pub fn given(command: &mut Command, input: &str) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that fails early never reads it.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).expect("output is UTF-8");
        Self {
            status: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON in {self:?}"))
    }

    #[track_caller]
    pub fn assert(&self, status: i32, text: &str) -> &Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(
            self.status == status && said,
            "expected status {status} and {text:?} in {self:#?}"
        );
        self
    }
}
