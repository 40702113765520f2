//! What operators are shown: health, hot spots and the progress of a rebalance.
//!
//! Each is a pure function of a `ClusterReport`. Its result is only ever shown, by gRPC, the
//! metrics or the status page, so it is built as the public API's message at once.

pub(crate) mod health;
pub(crate) mod histories;
pub(crate) mod hot_spots;
pub(crate) mod rebalance;
