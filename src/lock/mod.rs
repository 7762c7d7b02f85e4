//! The library: taking locks, renewing them, and telling their holders the truth.
//!
//! A [`Lock`] has `waiting` try for a `hold`, whose requests `transport` carries in batches, in the
//! form that its `kind` gives them. A [`Guard`] stands for the granted hold, and the `watchdog`
//! serves its timers.

mod builder;
mod client;
mod clock;
mod degraded;
mod error;
mod guard;
mod handle;
mod hold;
mod inspect;
mod kind;
mod log_budget;
mod meter;
mod owner;
mod shared;
mod terms;
mod transport;
mod waiting;
mod watchdog;

pub use self::{
    builder::{Builder, IntoEndpoint},
    client::{Client, Health, Redlock},
    degraded::Feature,
    error::{Error, Loss, Result, Risk},
    guard::Guard,
    handle::{Lock, RwLock},
    inspect::{Holder, Status},
    owner::Owner,
    watchdog::{Heartbeat, Heartbeats},
};
