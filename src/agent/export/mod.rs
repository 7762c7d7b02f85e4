//! The picture as Prometheus metrics.

pub mod definitions;
