//! The simulator refuses what it should, and its shares agree with sums done by hand.

use withy_model::{GroupId, NodeId, PartitionId};
use withy_router::plan::{Cluster, Role, Step};

use super::{add_range, node};
use crate::simulator::growth::{add_nodes, founded, partition};
use crate::simulator::placement;
use crate::simulator::shares::{bytes_of, fair, minimum, worst_distance, zone_limit};
use crate::simulator::steps::apply;

const RANGE: u32 = 100_001;

/// Groups 3 to 8 each hold one hash partition of 100 bytes, 0 to 5, on nodes 1 to 3. Group 3 has a
/// range of 400 too.
fn small(nodes: usize) -> Cluster {
    let mut cluster = founded(6, 0, 0);
    for group in &mut cluster.groups {
        group.partitions[0] = partition(group.partitions[0].id, 100);
    }
    assert_eq!(add_range(&mut cluster, 0, 400), PartitionId(RANGE));
    add_nodes(&mut cluster, nodes - 3);
    cluster
}

fn cut(range: u32, lower_bytes: u64, new: u32) -> Step {
    Step::SplitRange {
        group: GroupId(3),
        range: PartitionId(range),
        lower_bytes,
        new: PartitionId(new),
    }
}

fn split(child: u64, partitions: &[u32]) -> Step {
    let partitions = partitions.iter().copied().map(PartitionId).collect();
    Step::SplitGroup {
        group: GroupId(3),
        child: GroupId(child),
        partitions,
    }
}

fn shift(group: u64, from: Option<u64>, to: Option<u64>, partition: u32, bytes: u64) -> Step {
    let from = from.map(NodeId);
    let to = to.map(NodeId);
    let partitions = vec![PartitionId(partition)];
    Step::Move {
        group: GroupId(group),
        from,
        to,
        partitions,
        bytes,
    }
}

fn lead(group: u64, node: u64) -> Step {
    Step::Lead {
        group: GroupId(group),
        node: NodeId(node),
    }
}

#[test]
fn legal_steps_change_the_cluster() {
    let new = RANGE + 1;
    let steps = [
        cut(RANGE, 100, new),
        split(9, &[new]),
        shift(9, Some(2), Some(4), new, 300),
        lead(9, 4),
    ];
    let outcome = apply(&small(4), &steps).unwrap();
    let after = &outcome.cluster;
    let child = &outcome.cluster.groups[6];
    assert_eq!(
        (outcome.moved_bytes, after.last_group, after.last_range),
        (300, GroupId(9), PartitionId(new))
    );
    assert_eq!(
        after.groups[0].partitions,
        [
            partition(PartitionId(0), 100),
            partition(PartitionId(RANGE), 100)
        ]
    );
    assert_eq!(child.partitions, [partition(PartitionId(new), 300)]);
    assert_eq!(child.nodes, [NodeId(1), NodeId(3), NodeId(4)]);
    assert_eq!(child.leader, NodeId(4));
}

#[test]
fn illegal_steps_are_refused() {
    let mut cluster = small(7);
    node(&mut cluster, 5).role = Role::Standby;
    node(&mut cluster, 6).spare_bytes = 0;
    node(&mut cluster, 7).spare_bytes = 99;
    cluster.groups[2].partitions[0].pin = Some(NodeId(1));
    cluster.groups[3].is_available = false;
    let dropping = |node: u64| shift(4, Some(node), None, 1, 0);
    for (steps, why) in [
        (vec![cut(RANGE, 100, RANGE)], "not fresh"),
        (
            vec![cut(RANGE, 200, RANGE + 1), cut(RANGE, 100, RANGE + 1)],
            "not fresh",
        ),
        (vec![cut(0, 50, RANGE + 1)], "no range"),
        (vec![cut(RANGE, 400, RANGE + 1)], "is empty"),
        (vec![split(8, &[0])], "not fresh"),
        (vec![split(9, &[1])], "not the group's"),
        (vec![split(9, &[0, RANGE])], "is empty"),
        (vec![shift(3, Some(1), Some(4), 0, 100)], "leaves out"),
        (vec![shift(4, Some(1), Some(4), 1, 99)], "the bytes"),
        (
            vec![shift(4, Some(1), Some(2), 1, 100)],
            "a replica already",
        ),
        (vec![shift(4, None, Some(5), 1, 100)], "not active"),
        (vec![shift(4, None, Some(6), 1, 100)], "no room"),
        (
            vec![shift(4, None, Some(7), 1, 100)],
            "more than it has room for",
        ),
        (vec![shift(5, Some(2), Some(4), 2, 100)], "pinned"),
        (vec![shift(5, Some(1), None, 2, 0)], "pinned"),
        (vec![dropping(4)], "no replica"),
        (vec![dropping(1), dropping(2), dropping(3)], "last copy"),
        (vec![lead(4, 4)], "no replica"),
        (vec![lead(6, 2)], "unavailable"),
        (vec![lead(9, 2)], "no such group"),
    ] {
        let refusal = apply(&cluster, &steps).unwrap_err();
        assert!(refusal.contains(why), "{refusal}");
    }
}

#[test]
fn bad_placements_are_found() {
    let problem = |change: fn(&mut Cluster)| {
        let mut cluster = small(4);
        change(&mut cluster);
        placement::check(&cluster).unwrap_err()
    };
    assert!(problem(|cluster| cluster.replicas = 2).contains("3 replicas, not 2"));
    assert!(problem(|cluster| node(cluster, 2).role = Role::Draining).contains("Draining"));
    assert!(problem(|cluster| node(cluster, 4).zone = "a".to_owned()).contains("over 2 replicas"));
}

#[test]
fn shares_follow_weights_up_to_the_caps() {
    for (zones, weights, limit, expected) in [
        (
            ["", "", "", "", ""],
            [1.0, 1.0, 1.0, 1.5, 0.5],
            3,
            [600.0, 600.0, 600.0, 900.0, 300.0],
        ),
        (
            ["", "", "", "", ""],
            [9.0, 1.0, 1.0, 1.0, 1.0],
            3,
            [1_000.0, 500.0, 500.0, 500.0, 500.0],
        ),
        (
            ["", "", "a", "a", "b"],
            [1.0, 3.0, 1.0, 1.0, 0.1],
            1,
            [250.0, 750.0, 500.0, 500.0, 1_000.0],
        ),
        (
            ["a", "a", "a", "a", ""],
            [9.0, 2.0, 1.0, 1.0, 0.1],
            2,
            [1_000.0, 500.0, 250.0, 250.0, 1_000.0],
        ),
    ] {
        let mut cluster = small(5);
        for (place, node) in cluster.nodes.iter_mut().enumerate() {
            node.zone = zones[place].to_owned();
            node.weight = weights[place];
        }
        assert_eq!(zone_limit(&cluster), limit, "{zones:?}");
        let shares: Vec<f64> = fair(&cluster, bytes_of)
            .into_values()
            .map(f64::round)
            .collect();
        assert_eq!(shares, expected, "{zones:?}, {weights:?}");
    }
    assert_eq!(
        (
            minimum(&small(5), bytes_of).round(),
            worst_distance(&small(5), bytes_of)
        ),
        (1_200.0, 1.0)
    );
}
