//! `lockdog agent` and its sibling commands, as processes, against real servers.

mod access;
mod bad_input;
mod commands;
mod configuration;
mod fixture;
mod libraries;
mod limits;
mod outages;
mod stalls;
mod topologies;
