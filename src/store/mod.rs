//! Reaching Redis: URLs, topologies, deadlines, reconnection and script calls.
//!
//! Applications need only [`Endpoint`] and [`Tls`]. The rest is shared by the library and the
//! agent, and may change in any release.

mod connection;
mod discovery;
mod endpoint;
mod error;
mod node;
mod router;
mod script;
mod topology;
mod url;

#[doc(hidden)]
pub mod glob;
#[doc(hidden)]
pub mod layout;
mod revoke;

pub use endpoint::{Endpoint, Tls};
pub use error::Error;

#[doc(hidden)]
pub use self::{
    connection::{Connection, PushSender},
    endpoint::Address,
    error::Result,
    node::Node,
    revoke::revoke,
    router::Store,
    script::Script,
    topology::{Topology, slot_of},
};
