//! Users' functions: storing them, and spreading calls of one over the nodes.

mod calls;
mod catalog;

pub use calls::Called;
pub(crate) use calls::spread;
pub(crate) use catalog::{create, find, list, remove};
