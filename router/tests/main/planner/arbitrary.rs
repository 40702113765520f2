//! Small clusters in any state: uneven, pinned, with too few or too many replicas, and with nodes
//! of every role.

use proptest::bool::weighted;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use withy_model::{GroupId, NodeId, PartitionId};
use withy_router::plan::{Cluster, Group, Node, Partition, Role};

use super::MIB;
use crate::simulator::growth::{ROOMY, partition};
use crate::simulator::shares::{copies, is_active};

#[derive(Clone, Debug)]
struct GroupDraft {
    /// Each chooses among the nodes that are not members yet.
    picks: Vec<Index>,
    /// Replicas above the cluster's number.
    surplus: isize,
    is_available: bool,
    partitions: Vec<PartitionDraft>,
}

#[derive(Clone, Debug)]
struct PartitionDraft {
    bytes: u64,
    load: f64,
    is_range: bool,
    is_one_row: bool,
    is_pinned: bool,
}

/// Every group is available, and there are nodes and room for every replica that has to move.
pub fn roomy() -> impl Strategy<Value = Cluster> {
    clusters(vec![ROOMY], 0.0).prop_map(|mut cluster| {
        if cluster
            .nodes
            .iter()
            .any(|node| !is_active(node) && node.role != Role::Standby)
        {
            cluster.replicas = copies(&cluster);
        }
        cluster
    })
}

/// Nodes may be too few, down or short of room, and groups may be unavailable.
pub fn troubled() -> impl Strategy<Value = Cluster> {
    clusters(vec![ROOMY, ROOMY, ROOMY, 100 * MIB, 5 * MIB, 0], 0.15)
}

pub fn either() -> impl Strategy<Value = Cluster> {
    prop_oneof![roomy(), troubled()]
}

fn nodes(spares: Vec<u64>) -> impl Strategy<Value = Vec<Node>> {
    let mut roles = vec![Role::Active; 8];
    roles.extend([Role::Relief, Role::Standby, Role::Draining, Role::Lost]);
    let node = (
        select(vec!["", "a", "b", "c"]),
        select(vec![1.0, 1.0, 0.1, 0.5, 2.0, 10.0]),
        select(roles),
    );
    (vec((node, select(spares)), 1..=8), weighted(0.5)).prop_map(|(drafts, has_zones)| {
        let mut nodes = Vec::new();
        for (id, ((zone, weight, role), spare_bytes)) in (1_u64..).zip(drafts) {
            let zone = if has_zones {
                zone.to_owned()
            } else {
                String::new()
            };
            let role = if id == 1 { Role::Active } else { role };
            let spare_bytes = if role == Role::Lost { 0 } else { spare_bytes };
            // The ids have gaps, so that a test fails if the planner mixes up ids and indexes.
            nodes.push(Node {
                id: NodeId(3 * id),
                zone,
                weight,
                role,
                spare_bytes,
            });
        }
        nodes
    })
}

fn partitions() -> impl Strategy<Value = Vec<PartitionDraft>> {
    let bytes = prop_oneof![1 => Just(0_u64), 6 => MIB..2 * MIB, 1 => MIB..200 * MIB];
    let load = select(vec![0.0, 0.0, 10.0, 5_000.0]);
    let draft = (bytes, load, weighted(0.25), weighted(0.1), weighted(0.03)).prop_map(
        |(bytes, load, is_range, is_one_row, is_pinned)| PartitionDraft {
            bytes,
            load,
            is_range,
            is_one_row,
            is_pinned,
        },
    );
    vec(draft, 1..=8)
}

fn clusters(spares: Vec<u64>, unavailable_part: f64) -> impl Strategy<Value = Cluster> {
    let surplus = select(vec![0_isize, 0, 0, 0, -1, 1]);
    let group = (
        vec(any::<Index>(), 6),
        surplus,
        weighted(unavailable_part),
        partitions(),
    )
        .prop_map(|(picks, surplus, is_down, partitions)| GroupDraft {
            picks,
            surplus,
            is_available: !is_down,
            partitions,
        });
    (
        select(vec![3_usize, 3, 3, 1, 2, 5]),
        nodes(spares),
        vec(group, 1..=8),
        weighted(0.15),
    )
        .prop_map(|(replicas, nodes, drafts, is_nearly_empty)| {
            let last_group = GroupId::FIRST_DATA;
            let last_range = PartitionId::FIRST_RANGE;
            let mut cluster = Cluster {
                replicas,
                nodes,
                groups: Vec::new(),
                last_group,
                last_range,
            };
            for draft in &drafts {
                add_group(&mut cluster, draft, is_nearly_empty);
            }
            // As if the newest group and range had been dropped.
            cluster.last_group.0 += 1;
            cluster.last_range.0 += 1;
            cluster
        })
}

/// The nodes of a group's replicas. A majority of them is not lost, and neither is the first.
fn members(cluster: &Cluster, draft: &GroupDraft) -> Vec<NodeId> {
    let mut pool: Vec<&Node> = cluster
        .nodes
        .iter()
        .filter(|node| node.role != Role::Standby)
        .collect();
    let count = cluster
        .replicas
        .saturating_add_signed(draft.surplus)
        .clamp(1, pool.len());
    let mut members = Vec::new();
    let mut lost = Vec::new();
    for pick in &draft.picks[..count] {
        let node = pool.remove(pick.index(pool.len()));
        if node.role == Role::Lost {
            lost.push(node.id);
        } else {
            members.push(node.id);
        }
    }
    if members.is_empty() {
        members.push(cluster.nodes[0].id);
    }
    lost.truncate(members.len() - 1);
    members.extend(lost);
    members
}

fn add_group(cluster: &mut Cluster, draft: &GroupDraft, is_nearly_empty: bool) {
    let nodes = members(cluster, draft);
    let mut partitions = Vec::new();
    for (number, it) in (8 * cluster.groups.len() as u32..).zip(&draft.partitions) {
        cluster.last_range.0 += u32::from(it.is_range);
        let id = if it.is_range {
            cluster.last_range
        } else {
            PartitionId(number)
        };
        let plain = partition(
            id,
            if is_nearly_empty {
                it.bytes % 100
            } else {
                it.bytes
            },
        );
        let rows = if it.is_one_row {
            plain.rows.min(1)
        } else {
            plain.rows
        };
        let pin = nodes.last().copied().filter(|_| it.is_pinned);
        partitions.push(Partition {
            rows,
            load: it.load,
            pin,
            ..plain
        });
    }
    cluster.last_group.0 += 1;
    let id = cluster.last_group;
    let leader = nodes[0];
    cluster.groups.push(Group {
        id,
        nodes,
        leader,
        is_available: draft.is_available,
        partitions,
    });
}
