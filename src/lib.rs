//! An observability-first Redis lock.
//!
//! A [`Client`] takes locks in Redisson's format, renews them on a thread of its own, records every
//! renewal, and tells the holder when a lock is at risk or lost.
//!
//! ```no_run
//! # async fn apply(step: u32, token: u64) {}
//! # async fn example() -> lockdog::Result<()> {
//! let client = lockdog::Client::builder("redis://localhost").service("orders").connect().await?;
//! let guard = client.mutex("lock:order:123").lock().await?; // renewed until released
//! for step in 0..3 {
//!     guard.check()?; // or await `guard.lost()`
//!     apply(step, guard.fencing_token()).await;
//! }
//! guard.unlock().await?; // dropping it releases too
//! # Ok(()) }
//! ```
//!
//! Every future in this crate is safe to drop, and needs a Tokio runtime with I/O and time enabled.

pub mod store;
pub mod telemetry;

mod lock;

pub use self::{
    lock::{
        Builder, Client, Error, Feature, Guard, Health, Heartbeat, Heartbeats, Holder,
        IntoEndpoint, Lock, Loss, Owner, Redlock, Result, Risk, RwLock, Status,
    },
    store::{Endpoint, Tls},
    telemetry::Metrics,
};

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod agent;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod web;

/// Makes a property test run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(19121),
        failure_persistence: None,
        ..Default::default()
    }
}

/// Has the compiler check the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/library.md")]
#[doc = include_str!("../docs/connecting.md")]
struct Manual;
