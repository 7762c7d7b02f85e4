//! The library and `lockdog run`, on real servers.

mod access;
mod fair;
mod faults;
mod fixture;
mod lifecycle;
mod metrics;
mod multi;
mod mutex;
mod run;
mod rwlock;
mod state_driven;
mod topologies;
