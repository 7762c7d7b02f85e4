//! An observability-first Redis lock.

pub mod store;
pub mod telemetry;

mod lock;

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
