//! Founding or joining a cluster, and starting and stopping a node.
//!
//! `start` opens the folder and the ports, `parts` builds every layer and hands each what it needs,
//! and [`Node`] runs them.

mod addresses;
mod first_token;
mod founding;
mod node;
mod parts;
mod start;

pub use self::node::Node;
