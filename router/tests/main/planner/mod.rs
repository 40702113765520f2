//! The planner, judged by the simulator. Every plan here is carried out, so every step of it must
//! be legal.

mod arbitrary;
mod checker;
mod closeness;
mod repairs;
mod rules;
mod scenarios;

use proptest::test_runner::Config;
use withy_model::{NodeId, PartitionId};
use withy_router::plan::{Cluster, Group, Node, Plan, Step, plan};

use crate::simulator::growth::{add_nodes, founded, partition};
use crate::simulator::steps::apply;

const MIB: u64 = 1 << 20;

fn seeded() -> Config {
    Config {
        cases: 200,
        ..crate::seeded()
    }
}

fn partitions_of(group: &Group) -> u64 {
    group.partitions.len() as u64
}

#[track_caller]
fn carry_out(cluster: &Cluster, plan: &Plan) -> Cluster {
    apply(cluster, &plan.steps).unwrap().cluster
}

#[track_caller]
fn rebalanced(cluster: &Cluster) -> Cluster {
    carry_out(cluster, &plan(cluster))
}

/// 256 partitions of about 1 MiB, rebalanced after each node that joined.
fn grown(nodes: usize) -> Cluster {
    let mut cluster = founded(256, MIB, 0);
    while cluster.nodes.len() < nodes {
        add_nodes(&mut cluster, 1);
        cluster = rebalanced(&cluster);
    }
    cluster
}

fn node(cluster: &mut Cluster, id: u64) -> &mut Node {
    cluster
        .nodes
        .iter_mut()
        .find(|node| node.id == NodeId(id))
        .unwrap()
}

/// Gives a new range to the group at `place`.
fn add_range(cluster: &mut Cluster, place: usize, bytes: u64) -> PartitionId {
    cluster.last_range.0 += 1;
    cluster.groups[place]
        .partitions
        .push(partition(cluster.last_range, bytes));
    cluster.last_range
}

/// The source and the target of each move.
fn ends(plan: &Plan) -> Vec<(Option<NodeId>, Option<NodeId>)> {
    let of = |step: &Step| {
        if let Step::Move { from, to, .. } = *step {
            Some((from, to))
        } else {
            None
        }
    };
    plan.steps.iter().filter_map(of).collect()
}
