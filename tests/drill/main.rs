//! The kit against the real programs that it is for. These tests need Alertmanager and tmux
//! besides Redis and Prometheus, so `tests/kit/check` runs them and plain `cargo test` does not.

mod dashboards;
mod example;
mod fire_drill;
mod routing;
mod top;

const LOCKDOG: &str = env!("CARGO_BIN_EXE_lockdog");
