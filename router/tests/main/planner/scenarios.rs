//! Plans for particular clusters.

use withy_model::{NodeId, PartitionId};
use withy_router::plan::{Cluster, Group, Note, Role, Step, plan};

use super::{MIB, add_range, carry_out, ends, grown, node, partitions_of, rebalanced};
use crate::simulator::growth::{add_nodes, founded, partition};
use crate::simulator::placement;
use crate::simulator::shares::{bytes_of, held, minimum, total, worst_distance};

fn with_a_fourth_node() -> Cluster {
    let mut cluster = grown(3);
    add_nodes(&mut cluster, 1);
    cluster
}

fn nodes_of(cluster: &Cluster, id: PartitionId) -> Vec<u64> {
    let group = cluster
        .groups
        .iter()
        .find(|group| group.partitions.iter().any(|it| it.id == id))
        .unwrap();
    let mut nodes: Vec<u64> = group.nodes.iter().map(|node| node.0).collect();
    nodes.sort_unstable();
    nodes
}

#[track_caller]
fn assert_fair(cluster: &Cluster) {
    assert_eq!(placement::check(cluster), Ok(()));
    assert!(
        worst_distance(cluster, bytes_of) <= 0.1,
        "{:?}",
        held(cluster, bytes_of)
    );
}

#[test]
fn a_founded_cluster_is_balanced() {
    let plan = plan(&grown(3));
    assert_eq!(
        (plan.steps, plan.notes, plan.moved_fraction),
        (Vec::new(), Vec::new(), 0.0)
    );
}

#[test]
fn a_fourth_node_takes_a_quarter_and_nothing_else_moves() {
    let plan = plan(&with_a_fourth_node());
    assert!(
        (plan.minimum_fraction - 0.25).abs() < 1e-6,
        "{}",
        plan.minimum_fraction
    );
    assert!(
        (plan.moved_fraction - 0.25).abs() < 0.025,
        "{}",
        plan.moved_fraction
    );
    assert!(
        ends(&plan).iter().all(|&(_, to)| to == Some(NodeId(4))),
        "{:?}",
        ends(&plan)
    );
}

#[test]
fn a_standby_node_gets_nothing() {
    let mut cluster = with_a_fourth_node();
    node(&mut cluster, 4).role = Role::Standby;
    assert_eq!(plan(&cluster).steps, Vec::new());
}

#[test]
fn a_node_takes_only_what_it_has_room_for() {
    let mut cluster = with_a_fourth_node();
    node(&mut cluster, 4).spare_bytes = 0;
    assert_eq!(plan(&cluster).steps, Vec::new());

    node(&mut cluster, 4).spare_bytes = 50 * MIB;
    let plan = plan(&cluster);
    let taken = held(&carry_out(&cluster, &plan), bytes_of)[&NodeId(4)];
    assert!((25 * MIB..=50 * MIB).contains(&taken), "{taken}");
    assert!(
        plan.notes.contains(&Note::NoRoom(NodeId(4))),
        "{:?}",
        plan.notes
    );
}

#[test]
fn draining_and_lost_nodes_are_emptied() {
    let mut cluster = grown(6);
    node(&mut cluster, 1).role = Role::Draining;
    node(&mut cluster, 5).role = Role::Lost;
    node(&mut cluster, 5).spare_bytes = 0;
    assert_fair(&rebalanced(&cluster));
}

#[test]
fn a_node_keeps_its_replicas_while_no_other_has_room() {
    let mut cluster = with_a_fourth_node();
    node(&mut cluster, 1).role = Role::Draining;
    node(&mut cluster, 4).spare_bytes = 0;
    let plan = plan(&cluster);
    assert_eq!(ends(&plan), Vec::new());
    assert!(
        plan.notes.contains(&Note::NoPlace(NodeId(1))),
        "{:?}",
        plan.notes
    );
}

#[test]
fn a_plan_follows_the_number_of_replicas() {
    let mut cluster = grown(6);
    for replicas in [5, 2, 7, 1, 3] {
        cluster.replicas = replicas;
        cluster = rebalanced(&cluster);
        assert_fair(&cluster);
    }
}

#[test]
fn a_heavy_node_holds_one_copy_of_everything() {
    let mut cluster = grown(5);
    node(&mut cluster, 2).weight = 100.0;
    assert_fair(&rebalanced(&cluster));
}

#[test]
fn copies_spread_over_zones_of_any_size() {
    for zones in ["aaabbccc", "abcccccc", "aaaaaabb", "aabbccdd"] {
        let mut cluster = grown(3);
        add_nodes(&mut cluster, 5);
        for (node, zone) in cluster.nodes.iter_mut().zip(zones.chars()) {
            node.zone = zone.to_string();
        }
        assert_fair(&rebalanced(&cluster));
    }
}

#[test]
fn pinned_partitions_stay_while_the_rest_of_their_groups_move() {
    let mut cluster = grown(3);
    add_nodes(&mut cluster, 3);
    let mut pinned = Vec::new();
    for group in &mut cluster.groups {
        group.partitions[7].pin = Some(NodeId(1));
        pinned.push(group.partitions[7].id);
    }
    cluster = rebalanced(&cluster);
    assert_fair(&cluster);
    for &id in &pinned {
        assert_eq!(nodes_of(&cluster, id), [1, 2, 3], "partition {id}");
    }

    node(&mut cluster, 1).role = Role::Draining;
    cluster = rebalanced(&cluster);
    assert_fair(&cluster);
    for &id in &pinned {
        assert_eq!(nodes_of(&cluster, id)[..2], [2, 3], "partition {id}");
    }
}

#[test]
fn an_unavailable_group_is_named_and_the_others_make_up_for_it() {
    let mut cluster = with_a_fourth_node();
    cluster.groups[2].is_available = false;
    let plan = plan(&cluster);
    assert!(
        plan.notes
            .contains(&Note::Unavailable(cluster.groups[2].id)),
        "{:?}",
        plan.notes
    );
    assert_fair(&carry_out(&cluster, &plan));
}

#[test]
fn equal_nodes_lead_about_as_many_groups() {
    for nodes in 3..=6 {
        let mut cluster = grown(nodes);
        for start in ["as it grew", "from crowded leaders"] {
            let led = |id: NodeId| {
                cluster
                    .groups
                    .iter()
                    .filter(|group| group.leader == id)
                    .count()
            };
            let mut leads: Vec<usize> = cluster.nodes.iter().map(|node| led(node.id)).collect();
            leads.sort_unstable();
            assert!(leads[nodes - 1] - leads[0] <= 2, "{start}: {leads:?}");
            for group in &mut cluster.groups {
                group.leader = *group.nodes.iter().min().unwrap();
            }
            let plan = plan(&cluster);
            assert_eq!(ends(&plan), Vec::new());
            cluster = carry_out(&cluster, &plan);
        }
    }
}

#[test]
fn a_nearly_empty_cluster_balances_by_partitions() {
    for bytes in [0, 10_000] {
        let mut cluster = founded(256, 0, 0);
        cluster.groups[0].partitions[0] = partition(PartitionId(0), bytes);
        while cluster.nodes.len() < 8 {
            add_nodes(&mut cluster, 1);
            let plan = plan(&cluster);
            let size = |step: &Step| {
                if let Step::Move { partitions, .. } = step {
                    partitions.len()
                } else {
                    0
                }
            };
            let moved = plan.steps.iter().map(size).sum::<usize>() as f64;
            let all = total(&cluster, partitions_of) as f64;
            let least = minimum(&cluster, partitions_of);
            assert!(moved <= 1.15 * least, "{moved} partitions for {least}");
            assert!(
                (plan.moved_fraction - moved / all).abs() < 1e-6,
                "{}",
                plan.moved_fraction
            );
            assert!(
                (plan.minimum_fraction - least / all).abs() < 0.005,
                "{}",
                plan.minimum_fraction
            );
            cluster = carry_out(&cluster, &plan);
            assert!(
                worst_distance(&cluster, partitions_of) <= 0.1,
                "{:?}",
                held(&cluster, partitions_of)
            );
        }
    }
}

#[test]
fn one_huge_range_is_cut_and_spread() {
    fn range_bytes(group: &Group) -> u64 {
        group
            .partitions
            .iter()
            .filter(|it| it.id >= PartitionId::FIRST_RANGE)
            .map(|it| it.bytes)
            .sum()
    }
    for joining in [1, 2, 5] {
        let mut cluster = founded(256, 1_000, 0);
        add_range(&mut cluster, 0, 1_024 * MIB);
        add_nodes(&mut cluster, joining);
        let after = rebalanced(&cluster);
        assert_eq!(placement::check(&after), Ok(()));
        assert!(
            worst_distance(&after, range_bytes) <= 0.1,
            "{:?}",
            held(&after, range_bytes)
        );
    }
}

#[test]
fn a_huge_hash_partition_is_not_cut_and_the_plan_says_that_nodes_stay_uneven() {
    let mut cluster = with_a_fourth_node();
    cluster.groups[0].partitions[0] = partition(PartitionId(0), 10_240 * MIB);
    let plan = plan(&cluster);
    assert_eq!(placement::check(&carry_out(&cluster, &plan)), Ok(()));
    assert!(
        plan.notes
            .iter()
            .any(|note| matches!(note, Note::Uneven(_))),
        "{:?}",
        plan.notes
    );
}
