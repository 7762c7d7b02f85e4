//! What lock keys look like: their names, their values, and what is known of each library.

mod holder;
mod libraries;
mod names;
mod value;

pub use holder::{Holder, Who};
pub use libraries::{Layout, Library};
pub use names::{Filter, Name, literal_head};
pub use value::{MAX_MEMBERS, Reading, SAMPLED_MEMBERS, Skip, read, unread};
