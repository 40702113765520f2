//! A repair restores copies, and does nothing else.

use proptest::prelude::*;
use withy_model::NodeId;
use withy_router::plan::{Cluster, Role, Step, repair};

use super::arbitrary::{either, roomy};
use super::{carry_out, ends, grown, node, seeded};
use crate::simulator::growth::add_nodes;
use crate::simulator::placement;
use crate::simulator::shares::{bytes_of, copies, held};

fn has_role(cluster: &Cluster, id: NodeId, role: Role) -> bool {
    cluster
        .nodes
        .iter()
        .any(|node| node.id == id && node.role == role)
}

fn lose(cluster: &mut Cluster, id: u64) {
    let lost = node(cluster, id);
    lost.role = Role::Lost;
    lost.spare_bytes = 0;
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_repair_splits_nothing_and_replaces_only_lost_replicas(cluster in either()) {
        let plan = repair(&cluster);
        carry_out(&cluster, &plan);
        let splits = plan.steps.iter().filter(|step| matches!(step, Step::SplitRange { .. } | Step::SplitGroup { .. }));
        prop_assert_eq!(splits.count(), 0);
        for from in ends(&plan).into_iter().filter_map(|(from, to)| to.and(from)) {
            prop_assert!(has_role(&cluster, from, Role::Lost), "node {}", from);
        }
    }

    #[test]
    fn a_repair_restores_every_copy_and_leaves_nothing_to_repair(cluster in roomy()) {
        let after = carry_out(&cluster, &repair(&cluster));
        for group in &after.groups {
            let count = |role: Role| group.nodes.iter().filter(|&&id| has_role(&after, id, role)).count();
            prop_assert_eq!(count(Role::Lost), 0, "group {}", group.id);
            let allowed = copies(&after)..=copies(&after) + count(Role::Draining);
            prop_assert!(allowed.contains(&group.nodes.len()), "group {} is on {:?}", group.id, group.nodes);
        }
        prop_assert_eq!(repair(&after).steps, Vec::new());
    }
}

#[test]
fn an_uneven_cluster_needs_no_repair() {
    let mut cluster = grown(4);
    add_nodes(&mut cluster, 2);
    node(&mut cluster, 1).role = Role::Draining;
    for group in &mut cluster.groups {
        group.leader = group.nodes[0];
    }
    assert_eq!(repair(&cluster).steps, Vec::new());
}

#[test]
fn a_repair_leaves_a_draining_node_as_it_is() {
    let mut cluster = grown(5);
    lose(&mut cluster, 1);
    node(&mut cluster, 2).role = Role::Draining;
    let after = held(&carry_out(&cluster, &repair(&cluster)), bytes_of);
    assert_eq!(
        (after[&NodeId(1)], after[&NodeId(2)]),
        (0, held(&cluster, bytes_of)[&NodeId(2)])
    );
}

#[test]
fn a_relief_node_takes_every_lost_replica_though_others_are_as_empty() {
    let mut cluster = grown(5);
    add_nodes(&mut cluster, 3);
    node(&mut cluster, 7).role = Role::Relief;
    lose(&mut cluster, 2);
    let plan = repair(&cluster);
    let lost_groups = held(&cluster, |_| 1)[&NodeId(2)] as usize;
    assert_eq!(
        ends(&plan),
        vec![(Some(NodeId(2)), Some(NodeId(7))); lost_groups]
    );
    assert_eq!(placement::check(&carry_out(&cluster, &plan)), Ok(()));
}

#[test]
fn a_repair_follows_the_number_of_replicas() {
    let mut cluster = grown(5);
    for replicas in [5, 2, 7, 1, 3] {
        cluster.replicas = replicas;
        cluster = carry_out(&cluster, &repair(&cluster));
        assert_eq!(placement::check(&cluster), Ok(()), "{replicas} replicas");
    }
}
