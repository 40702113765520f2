//! The policy that splits groups, and hands leaderships on, as size and load need.

use withy_model::{GroupId, NodeId};
use withy_router::plan::{Cluster, Group, MOST_GROUP_BYTES, NodePressure, Pressure, Step, relieve};

use crate::simulator::growth::founded_with;

/// Three nodes, and one group whose 256 partitions each get 100 requests a second.
fn loaded(partition_bytes: u64) -> Cluster {
    let mut cluster = founded_with(1, 256, partition_bytes, 1);
    for partition in &mut cluster.groups[0].partitions {
        partition.load = 100.0;
    }
    cluster
}

fn pressure(busy: [f64; 3], idle_cores: f64) -> Pressure {
    let node = |busy| NodePressure {
        cores: 4,
        busy,
        idle_cores,
    };
    Pressure {
        nodes: (1..).map(NodeId).zip(busy.map(node)).collect(),
        ..Pressure::default()
    }
}

/// Takes steps until none is due, and returns each group's leader and number of partitions.
fn settle(mut cluster: Cluster, pressure: impl Fn(&Cluster) -> Pressure) -> Vec<(u64, usize)> {
    for _ in 0..50 {
        match relieve(&cluster, &pressure(&cluster)) {
            None => {
                let shape = |it: &Group| (it.leader.0, it.partitions.len());
                return cluster.groups.iter().map(shape).collect();
            }
            Some(Step::Lead { group, node }) => find(&mut cluster, group).leader = node,
            Some(Step::SplitGroup {
                group,
                child,
                partitions,
            }) => {
                let parent = find(&mut cluster, group);
                let mut new = parent.clone();
                parent.partitions.retain(|it| !partitions.contains(&it.id));
                new.partitions.retain(|it| partitions.contains(&it.id));
                new.id = child;
                cluster.groups.push(new);
                cluster.last_group = child;
            }
            Some(step) => panic!("{step:?} copies data"),
        }
    }
    panic!("the policy never comes to rest");
}

fn find(cluster: &mut Cluster, group: GroupId) -> &mut Group {
    cluster.groups.iter_mut().find(|it| it.id == group).unwrap()
}

#[test]
fn one_group_stays_unless_its_leader_is_saturated_and_another_node_has_room() {
    for (busy, idle_cores) in [
        ([0.7, 0.1, 0.1], 3.0),
        ([1.0, 0.6, 0.6], 3.0),
        ([1.0, 0.1, 0.1], 0.1),
        ([0.1, 1.0, 0.1], 3.0),
    ] {
        let shape = settle(loaded(1), |_| pressure(busy, idle_cores));
        assert_eq!(shape, [(1, 256)], "{busy:?} {idle_cores}");
    }
}

#[test]
fn a_leader_that_stays_saturated_gives_work_to_every_node_and_then_stops() {
    let shape = settle(loaded(1), |_| pressure([1.0, 0.1, 0.1], 3.0));
    assert_eq!(shape, [(1, 64), (2, 128), (3, 64)]);
}

#[test]
fn one_hot_partition_is_no_reason_to_split() {
    let mut cluster = loaded(1);
    cluster.groups[0].partitions[9].load = 1e6;
    assert_eq!(relieve(&cluster, &pressure([1.0, 0.1, 0.1], 3.0)), None);
}

#[test]
fn the_leader_of_a_hot_partition_hands_its_other_groups_on() {
    let mut cluster = founded_with(2, 256, 1, 1);
    for group in &mut cluster.groups {
        group.leader = NodeId(1);
        group.partitions[0].load = 100.0;
    }
    cluster.groups[0].partitions[0].load = 1e6;
    let shape = settle(cluster, |_| pressure([1.0, 0.1, 0.1], 3.0));
    assert_eq!(shape, [(1, 128), (2, 128)]);
}

#[test]
fn groups_that_cannot_apply_faster_split_until_each_core_has_one() {
    let with_idle = |idle_cores| {
        move |cluster: &Cluster| Pressure {
            applying: cluster.groups.iter().map(|it| (it.id, 1.0)).collect(),
            ..pressure([0.3; 3], idle_cores)
        }
    };
    assert_eq!(settle(loaded(1), with_idle(0.5)).len(), 1);
    assert_eq!(settle(loaded(1), with_idle(2.0)).len(), 4);
}

#[test]
fn a_large_group_is_halved_until_its_parts_are_small_enough() {
    let partition_bytes = 3 * MOST_GROUP_BYTES / 256;
    let shape = settle(loaded(partition_bytes), |_| Pressure::default());
    assert_eq!(shape.len(), 4);
    assert!(
        shape.iter().all(|it| (62..=66).contains(&it.1)),
        "{shape:?}"
    );
}
