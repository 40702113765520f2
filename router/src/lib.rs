//! From a key to its partition, its group and its nodes. Everything here is pure.

mod bucket;
mod lookup;

pub use bucket::{bucket_of, uses_buckets};
pub use lookup::{Lookup, Route};
