//! Clusters as they are founded, and nodes that join them.

use withy_model::{GroupId, NodeId, PartitionId};
use withy_router::plan::{Cluster, Group, Node, Partition, Role};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// More room than any plan needs.
pub const ROOMY: u64 = 1 << 50;

/// A pseudo-random number that depends on its arguments alone.
pub fn draw(seed: u64, number: u64) -> u64 {
    xxh3_64_with_seed(&number.to_le_bytes(), seed)
}

pub fn partition(id: PartitionId, bytes: u64) -> Partition {
    Partition {
        id,
        rows: bytes.div_ceil(100),
        bytes,
        load: 0.0,
        pin: None,
    }
}

/// As [`founded_with`] six groups.
pub fn founded(partitions: u32, partition_bytes: u64, seed: u64) -> Cluster {
    founded_with(6, partitions, partition_bytes, seed)
}

/// Three nodes that each hold `count` groups of neighbouring hash partitions, all within 5% of
/// `partition_bytes`.
pub fn founded_with(count: u32, partitions: u32, partition_bytes: u64, seed: u64) -> Cluster {
    let sized = |id: u32| {
        partition(
            PartitionId(id),
            partition_bytes * (950 + draw(seed, id.into()) % 101) / 1_000,
        )
    };
    let group = |place: u32| Group {
        id: GroupId(GroupId::FIRST_DATA.0 + u64::from(place)),
        nodes: vec![NodeId(1), NodeId(2), NodeId(3)],
        leader: NodeId(u64::from(place % 3 + 1)),
        is_available: true,
        partitions: (place * partitions / count..(place + 1) * partitions / count)
            .map(sized)
            .collect(),
    };
    let groups: Vec<Group> = (0..count).map(group).collect();
    let last_group = groups[groups.len() - 1].id;
    let mut cluster = Cluster {
        replicas: 3,
        nodes: Vec::new(),
        groups,
        last_group,
        last_range: PartitionId::FIRST_RANGE,
    };
    add_nodes(&mut cluster, 3);
    cluster
}

/// Adds nodes that are empty and active, with weight 1 and no zone, and take the ids above the last
/// node's.
pub fn add_nodes(cluster: &mut Cluster, count: usize) {
    let first = cluster.nodes.last().map_or(1, |node| node.id.0 + 1);
    let node = |id: u64| Node {
        id: NodeId(id),
        zone: String::new(),
        weight: 1.0,
        role: Role::Active,
        spare_bytes: ROOMY,
    };
    cluster.nodes.extend((first..).take(count).map(node));
}
