//! Operating a cluster: its health, where its data lies, its tokens, and its repair.
//!
//! Any node takes these requests. Each file holds the requests of one topic and the plain structs
//! that their replies become, so users never see a protobuf type.

pub(crate) mod histories;
pub(crate) mod hot_spots;
mod optional;
pub(crate) mod partitions;
pub(crate) mod placement;
pub(crate) mod purge;
pub(crate) mod rebalance;
pub(crate) mod recovery;
pub(crate) mod status;
pub(crate) mod tokens;
pub(crate) mod verify;

pub use histories::{TableHistory, WatchStatus};
pub use hot_spots::{HotKey, HotPartition, HotSpots, TableSkew};
pub use partitions::Partition;
pub use placement::NodeUpdate;
pub use rebalance::{Plan, Rebalance, Share, Step};
pub use recovery::{Recovery, StrandedGroup};
pub use status::{NodeStatus, Status};
pub use tokens::Token;
pub use verify::{Difference, Verification};
