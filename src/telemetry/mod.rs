//! What lockdog reports: metric definitions, key groups and the client report.

mod definitions;
mod group;
mod ledger;
mod metrics;

#[cfg(feature = "otlp")]
pub mod otlp;
#[doc(hidden)]
pub mod report;

pub use metrics::Metrics;

#[doc(hidden)]
pub use self::{
    definitions::{DEFINITIONS, Definition, Scope, Shape},
    group::{DEFAULT_GROUP_LIMIT, Group, GroupRule, Grouper, OVERFLOW_GROUP},
};

pub(crate) use self::{definitions::Metric, metrics::Series};
