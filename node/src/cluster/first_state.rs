//! The state of a cluster that has only its founder.

use bytes::Bytes;
use withy_model::{Descriptor, GroupId, Member, NodeId, PartitionId, ReplicaId, Table, TableId};
use withy_proto::store::{self, ClusterState, Settings};

use super::level;
use crate::context::config::DEFAULT_PARTITIONS;
use crate::context::{Config, random_uuid};

/// A group whose only replica is the founder's.
fn lone_group(id: GroupId, buckets: Vec<PartitionId>) -> (u64, store::Group) {
    let member = Member {
        replica: ReplicaId(1),
        node: NodeId(1),
        voter: true,
    };
    let descriptor = Descriptor {
        group: id,
        epoch: 1,
        members: vec![member],
        buckets,
        ..Descriptor::default()
    };
    let group = store::Group {
        descriptor: Some(descriptor.into()),
        wanted: vec![member.into()],
        preferred_leader: 1,
        ..store::Group::default()
    };
    (id.0, group)
}

pub(crate) fn first_state(config: &Config, mut founder: store::Node) -> ClusterState {
    let hash_partitions = config.partitions.unwrap_or(DEFAULT_PARTITIONS);
    // A log entry costs about as much as eight writes in it, and one group fills its entries best.
    let count = config.groups.unwrap_or(1);
    let mut groups = vec![
        lone_group(GroupId::META, Vec::new()),
        lone_group(GroupId::REPLICATED, Vec::new()),
    ];
    for place in 0..count {
        let buckets = place * hash_partitions / count..(place + 1) * hash_partitions / count;
        let id = GroupId(GroupId::FIRST_DATA.0 + u64::from(place));
        groups.push(lone_group(id, buckets.map(PartitionId).collect()));
    }
    if founder.name.is_empty() {
        founder.name = "node1".to_owned();
    }
    founder.weight = config.weight.unwrap_or(1.0);
    founder.standby = false;
    ClusterState {
        version: 1,
        settings: Some(Settings {
            cluster_id: Bytes::copy_from_slice(random_uuid().as_bytes()),
            hash_partitions,
            first_groups: count,
            replicas: config.replicas.unwrap_or(3),
            last_node: 1,
            last_group: GroupId::FIRST_DATA.0 + u64::from(count) - 1,
            last_replica: 1,
            last_table: TableId::KV.0,
            last_range: PartitionId::FIRST_RANGE.0,
            level: level::own(&config.data_dir),
            ..Settings::default()
        }),
        nodes: [(1, founder)].into(),
        groups: groups.into_iter().collect(),
        tables: [(TableId::KV.0, (&Table::kv()).into())].into(),
        ..ClusterState::default()
    }
}
