//! What holds of the plan for any cluster.

use std::collections::BTreeMap;

use proptest::prelude::*;
use withy_model::PartitionId;
use withy_router::plan::{Cluster, Note, Role, Share, plan};

use super::arbitrary::{either, roomy, troubled};
use super::{MIB, carry_out, partitions_of, rebalanced, seeded};
use crate::simulator::placement;
use crate::simulator::shares::{bytes_of, copies, fair, held, is_active, minimum, total};
use crate::simulator::steps::apply;

/// For each partition, its replicas on nodes that are not lost.
fn live_copies(cluster: &Cluster) -> BTreeMap<PartitionId, usize> {
    let mut counts = BTreeMap::new();
    for group in &cluster.groups {
        let live = cluster
            .nodes
            .iter()
            .filter(|node| node.role != Role::Lost && group.nodes.contains(&node.id))
            .count();
        counts.extend(
            group
                .partitions
                .iter()
                .map(|partition| (partition.id, live)),
        );
    }
    counts
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_same_cluster_gives_the_same_plan(cluster in either()) {
        let first = plan(&cluster);
        let second = plan(&cluster);
        prop_assert_eq!(first, second);
    }

    /// The simulator refuses a step that ignores a role, a pin, a lack of room or a lost majority.
    #[test]
    fn every_step_is_legal_whatever_the_trouble(cluster in troubled()) {
        prop_assert_eq!(apply(&cluster, &plan(&cluster).steps).err(), None);
    }

    #[test]
    fn a_plan_leaves_nothing_to_do(cluster in roomy()) {
        prop_assert_eq!(plan(&rebalanced(&cluster)).steps, Vec::new());
    }

    #[test]
    fn a_plan_leaves_nothing_that_can_be_done_about_trouble(cluster in troubled()) {
        prop_assert_eq!(plan(&rebalanced(&cluster)).steps, Vec::new());
    }

    #[test]
    fn replicas_end_in_the_right_number_on_active_nodes_and_spread_over_zones(cluster in roomy()) {
        prop_assert_eq!(placement::check(&rebalanced(&cluster)), Ok(()));
    }

    #[test]
    fn the_nodes_end_with_every_copy_of_every_row_and_byte(cluster in roomy()) {
        let after = rebalanced(&cluster);
        let copies = copies(&cluster) as u64;
        let rows: u64 = cluster.groups.iter().flat_map(|group| &group.partitions).map(|it| it.rows).sum();
        prop_assert_eq!(total(&after, |group| group.partitions.iter().map(|it| it.rows).sum()), copies * rows);
        prop_assert_eq!(total(&after, bytes_of), copies * cluster.groups.iter().map(bytes_of).sum::<u64>());
    }

    #[test]
    fn no_partition_loses_a_copy_that_it_needs(cluster in troubled()) {
        let after = live_copies(&rebalanced(&cluster));
        for (id, before) in live_copies(&cluster) {
            prop_assert!(after[&id] >= before.min(copies(&cluster)), "partition {}", id);
        }
    }

    #[test]
    fn a_node_that_cannot_be_emptied_is_named(cluster in troubled()) {
        let plan = plan(&cluster);
        let movable = held(&carry_out(&cluster, &plan), |group| u64::from(group.is_available));
        for node in cluster.nodes.iter().filter(|node| !is_active(node) && movable[&node.id] > 0) {
            prop_assert!(plan.notes.contains(&Note::NoPlace(node.id)), "node {}: {:?}", node.id, plan.notes);
        }
    }

    #[test]
    fn a_plan_says_what_it_moves_and_what_each_node_holds(cluster in either()) {
        let plan = plan(&cluster);
        let outcome = apply(&cluster, &plan.steps).unwrap();
        prop_assert_eq!((plan.total_bytes, plan.moved_bytes), (total(&cluster, bytes_of), outcome.moved_bytes));
        prop_assert_eq!(plan.shares.len(), cluster.nodes.len());
        for (share, node) in plan.shares.iter().zip(&cluster.nodes) {
            let expected = Share {
                node: node.id,
                bytes_before: held(&cluster, bytes_of)[&node.id],
                bytes_after: held(&outcome.cluster, bytes_of)[&node.id],
                fair_bytes: share.fair_bytes,
                partitions_before: held(&cluster, partitions_of)[&node.id] as usize,
                partitions_after: held(&outcome.cluster, partitions_of)[&node.id] as usize,
            };
            prop_assert_eq!(*share, expected);
        }
    }

    #[test]
    fn a_plan_says_what_is_fair_and_the_least_that_must_move(cluster in roomy()) {
        prop_assume!(total(&cluster, bytes_of) >= MIB);
        let plan = plan(&cluster);
        let total = total(&cluster, bytes_of) as f64;
        let fair = fair(&cluster, bytes_of);
        let minimum = minimum(&cluster, bytes_of);
        let mut figures = vec![
            ("minimum bytes", plan.minimum_bytes as f64, minimum),
            ("minimum fraction", plan.minimum_fraction * total, minimum),
            ("moved fraction", plan.moved_fraction * total, plan.moved_bytes as f64),
        ];
        figures.extend(plan.shares.iter().map(|share| ("fair bytes", share.fair_bytes as f64, fair[&share.node])));
        for (name, claimed, expected) in figures {
            prop_assert!((claimed - expected).abs() < total * 1e-5, "{}: {} bytes, not {}", name, claimed, expected);
        }
    }
}
