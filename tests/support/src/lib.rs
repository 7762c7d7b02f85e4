//! Real servers, child processes and a fault proxy for lockdog's tests and benchmarks.
//!
//! | Need | Use |
//! |---|---|
//! | A server, with options, a Unix socket or TLS; a replica | [`Server`], [`Certificates`] |
//! | Sentinel and its failover | [`SentinelSet`] |
//! | A cluster, slot migration and failover | [`Cluster`] |
//! | Delay, lost replies, partitions, resets, refused commands | [`Proxy`] |
//! | A child to freeze, kill or listen to | [`Process`] |
//! | `lockdog agent`; a Maven project; what a process costs | [`Agent`], [`JavaProgram`], [`cpu_time`], [`process_status`] |
//! | Prometheus and Alertmanager on the shipped files; an OTLP receiver | [`Prometheus`], [`Alertmanager`], [`Collector`] |
//! | Waiting for a condition | [`wait_until`], [`wait_for`], [`eventually`], [`eventually_some`] |
//! | A port of one's own; a GET request; a metric's value | [`free_port`], [`http_get`], [`metric_sum`] |
//!
//! Everything listens on loopback and is killed when dropped. Helpers panic with the cause rather
//! than return errors. All but `eventually*` block the calling thread, so an async test whose own
//! tasks must run meanwhile needs the multi-threaded runtime.
//!
//! `LOCKDOG_TEST_SERVER` names the server binary. The default is `redis-server`, else
//! `valkey-server`, from `PATH`.
//!
//! ```
//! use testkit::{Proxy, Server, wait_until};
//!
//! let server = Server::start_with(&["--maxmemory-policy", "allkeys-lfu"]);
//! let proxy = Proxy::start(&server); // the code under test gets `proxy.url()`
//! server.run(("SET", "lock:a", "me", "PX", 50));
//! proxy.blackhole();
//! wait_until("the key expires", || !server.call::<bool>(("EXISTS", "lock:a")));
//! ```

mod agent;
mod cluster;
mod collector;
mod http;
mod java;
mod monitoring;
mod port;
mod process;
mod proxy;
mod sentinel;
mod server;
mod tls;
mod usage;
mod wait;

pub use agent::Agent;
pub use cluster::{Cluster, Migration};
pub use collector::{Collector, Received, attribute};
pub use http::{Response, http_get, metric_sum};
pub use java::JavaProgram;
pub use monitoring::{Alertmanager, Prometheus};
pub use nix::sys::signal::Signal;
pub use port::free_port;
pub use process::Process;
pub use proxy::Proxy;
pub use redis;
pub use sentinel::SentinelSet;
pub use server::{Server, server_binary};
pub use tls::Certificates;
pub use usage::{cpu_time, monotonic_time, process_status};
pub use wait::{
    PATIENCE, eventually, eventually_some, eventually_within, wait_for, wait_until, wait_within,
};
