//! Client-side routing: which node a request goes to.
//!
//! The client caches the cluster's layout (its nodes, its lookup table and each Raft group's
//! leader) and the definitions of tables. Nodes check every request, so a stale cache costs a hop
//! or a retry, and never gives a wrong answer.

mod cache;
mod definitions;
mod load;
mod topology;

pub(crate) use cache::{Destination, Hop, RouteCache};
pub(crate) use definitions::{Definitions, KV, Shape};
pub(crate) use load::Reading;
pub(crate) use topology::{Target, Topology};
