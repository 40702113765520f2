//! From a key to its partition, its group and its nodes, and the planner that moves them.
//! Everything here is pure.

mod bucket;
mod lookup;
pub mod plan;

pub use bucket::{bucket_of, bucket_of_range, bucket_of_values, uses_buckets};
pub use lookup::{Lookup, Route};
