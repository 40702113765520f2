//! Reading many rows, from a table or through an index, by cursor-based pagination.
//!
//! Each page is a request of its own and its token is good on any node, so a scan outlasts a
//! failover.

mod builder;
mod pages;
mod source;
mod stats;

pub use builder::Scan;
pub use pages::Page;
pub(crate) use pages::{collect, count, resumable, rows};
pub(crate) use source::Source;
pub use stats::Stats;
