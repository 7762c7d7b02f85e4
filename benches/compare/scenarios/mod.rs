//! Everything that is timed.

mod commands;
mod cycling;
mod holding;
mod watching;

use std::time::Duration;

use testkit::Server;

use crate::Options;
use crate::contender::Pool;
use crate::results::Row;

type Run = Box<dyn Fn(&Options, &mut Pool) -> Vec<Row>>;

pub struct Scenario {
    /// What the command line selects it by.
    pub name: String,
    pub section: &'static str,
    pub title: String,
    pub run: Run,
}

pub use watching::exporter;

pub fn all() -> Vec<Scenario> {
    let mut scenarios = cycling::scenarios();
    scenarios.extend(holding::scenarios());
    scenarios.extend(watching::scenarios());
    scenarios.extend(commands::scenarios());
    scenarios
}

/// A server with `count` locks in Redisson's format, of 100 clients, that outlast the scenario.
fn server_with_locks(count: usize) -> Server {
    let server = Server::start();
    let lock = "local key = 'lock:bench:' .. n
        local client = string.format('%08x-7d1c-4b5e-9a41-52c0de4f7a10', n % 100)
        redis.call('hset', key, client .. ':' .. n % 64, 1)
        redis.call('expire', key, 3600)";
    for_each_number(&server, count, lock);
    server
}

/// Runs the Lua `body` for each `n` below `count`.
fn for_each_number(server: &Server, count: usize, body: &str) {
    let script = format!("for n = tonumber(ARGV[1]), ARGV[2] - 1 do {body} end");
    for first in (0..count).step_by(50_000) {
        server.run(("EVAL", &script, 0, first, count.min(first + 50_000)));
    }
}

fn percent_of_a_core(used: Duration, window: Duration) -> f64 {
    100.0 * used.as_secs_f64() / window.as_secs_f64()
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}
