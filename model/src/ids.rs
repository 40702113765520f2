//! Identifiers. None is ever reused within a cluster.

use std::fmt;

use uuid::Uuid;

use crate::Error;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl From<$inner> for $name {
            fn from(id: $inner) -> Self {
                Self(id)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id! {
    /// A cluster, drawn at random when it is founded.
    ClusterId(Uuid)
}
id! {
    /// The idempotency key of a write: a repeat under the same id has no second effect.
    RequestId(Uuid)
}
id! {
    /// One process with its folder. A wiped folder joins as a new node.
    NodeId(u64)
}
id! {
    /// One Raft group.
    GroupId(u64)
}
id! {
    /// One placement of a group on a node. It is the member's id in Raft.
    ReplicaId(u64)
}
id! {
    /// A hash bucket (below the cluster's partition count), or a key range of one table.
    PartitionId(u32)
}
id! {
    /// A table. One that is dropped and created again has a new id.
    TableId(u32)
}

/// What names a snapshot of the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SnapshotId {
    /// Drawn at random by whoever opens it, and never 0.
    pub number: u64,
    /// It sees the writes up to this tick. `None` if it was opened at level 1, where only its pins
    /// know that.
    pub tick: Option<u64>,
}

impl RequestId {
    /// The error for a request whose id was already used for a different request.
    pub fn reused() -> Error {
        Error::invalid(
            "that request_id was used for another request; give each request an id of its own",
        )
    }
}

impl GroupId {
    /// The meta group, which holds the nodes, the catalog and the lookup table.
    pub const META: Self = Self(1);
    /// The group that holds every replicated table.
    pub const REPLICATED: Self = Self(2);
    /// The lowest id of a group that holds hash or range partitions.
    pub const FIRST_DATA: Self = Self(3);

    /// Whether every node has a replica of this group.
    pub fn is_everywhere(self) -> bool {
        self < Self::FIRST_DATA
    }
}

impl PartitionId {
    /// The lowest id of a key range; hash buckets lie below it.
    pub const FIRST_RANGE: Self = Self(100_000);
}

impl TableId {
    /// The built-in `kv`.
    pub const KV: Self = Self(1);
}
