//! The health of the cluster, its groups and its nodes, as `withy status` shows it.
//!
//! The cluster is healthy if each group has a leader and as many voters as there are nodes for, all
//! up and caught up.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{ClusterId, Descriptor, GroupId, NodeId};
use withy_proto::v1;

use crate::cluster::{ClusterReport, level, members, moves};
use crate::control::placement::{nodes, plans};

struct GroupHealth {
    /// How many more voters may fail. `None` if the group is unavailable.
    spare_voters: Option<usize>,
    /// Each is the start of a sentence that ends with the groups that have the problem.
    problems: Vec<String>,
}

pub(crate) fn status(report: &ClusterReport, cluster: ClusterId) -> v1::Status {
    let view = &report.view;
    let least_voters = attainable_voters(report);
    let mut spare_voters = Vec::new();
    let mut groups_by_problem = BTreeMap::<String, BTreeSet<GroupId>>::new();
    for group in view.lookup.groups() {
        let health = group_health(report, group, least_voters);
        spare_voters.push(health.spare_voters);
        for problem in health.problems {
            groups_by_problem
                .entry(problem)
                .or_default()
                .insert(group.group);
        }
    }

    let mut problems = Vec::new();
    for (problem, groups) in &groups_by_problem {
        problems.push(match groups.first() {
            Some(group) if groups.len() == 1 => format!("{problem} group {group}"),
            _ => format!("{problem} {} groups", groups.len()),
        });
    }
    // A full disk is listed, but does not make the cluster unhealthy.
    for (&node, node_report) in &report.nodes {
        if node_report.spare_bytes == 0 {
            problems.push(format!("the disk of {} is nearly full", view.name(node)));
        }
    }

    let can_lose = spare_voters.iter().map(|spare| spare.unwrap_or(0)).min();
    let unavailable = spare_voters.iter().filter(|spare| spare.is_none());
    let nodes = view.state.nodes.keys();
    v1::Status {
        cluster_id: cluster.to_string(),
        healthy: groups_by_problem.is_empty(),
        can_lose: can_lose.unwrap_or(0) as u32,
        unavailable_groups: unavailable.count() as u32,
        balanced: !plans::make(&view.state, report).moves_replicas(),
        nodes: nodes.map(|&id| node_status(report, NodeId(id))).collect(),
        problems,
        replicas: view.settings.replicas,
        hash_partitions: view.settings.hash_partitions,
        level: view.level,
    }
}

/// The replication factor, or the number of nodes that can take a replica if that is lower.
fn attainable_voters(report: &ClusterReport) -> usize {
    let state = &report.view.state;
    let usable = state
        .nodes
        .iter()
        .filter(|(id, node)| members::is_active(node) && report.room(NodeId(**id)) > 0);
    usable.count().min(members::replication_factor(state))
}

fn group_health(report: &ClusterReport, group: &Descriptor, least_voters: usize) -> GroupHealth {
    let view = &report.view;
    let answers = |node: NodeId| report.nodes.contains_key(&node);
    let voters = group.voters().count();
    let majority = voters / 2 + 1;
    let has_majority = group.voters().filter(|it| answers(it.node)).count() >= majority;
    let leader = report.leader(group.group).filter(|_| has_majority);
    // A move adds a replica before it removes one, so it takes nothing from the group's health.
    let is_moving = moves::running_moves(&view.state).any(|(id, _)| id == group.group.0);

    let mut problems = Vec::new();
    let mut sound_voters = 0usize;
    for member in &group.members {
        let is_up = answers(member.node);
        let is_behind = leader.is_some_and(|(_, it)| !it.caught_up.contains(&member.replica.0));
        if !is_up && member.voter {
            problems.push(format!("{} is down, and votes in", view.name(member.node)));
        } else if is_up && is_behind && (member.voter || !is_moving) {
            problems.push(format!("{} is catching up in", view.name(member.node)));
        } else if member.voter {
            sound_voters += 1;
        }
    }
    let has_wanted_members = view
        .group(group.group)
        .is_some_and(members::has_wanted_members);
    if !is_moving && !has_wanted_members {
        problems.push("the members are changing in".to_owned());
    } else if voters < least_voters {
        problems.push("there are too few voters in".to_owned());
    }
    if leader.is_none() {
        problems.push("there is no leader with a majority in".to_owned());
    }
    GroupHealth {
        spare_voters: leader.map(|_| sound_voters.saturating_sub(majority)),
        problems,
    }
}

fn node_status(report: &ClusterReport, node: NodeId) -> v1::NodeStatus {
    let view = &report.view;
    let known = view.state.nodes.get(&node.0).cloned().unwrap_or_default();
    let node_report = report.nodes.get(&node);
    let state = match node_report {
        None => "down",
        Some(_) if known.draining => "draining",
        Some(_) if known.standby => "standby",
        Some(_) => "up",
    };
    let (level, version) = node_report.map(level::of_node).unwrap_or_default();
    let mut status = v1::NodeStatus {
        id: node.0,
        name: known.name,
        address: known.address,
        zone: known.zone,
        weight: known.weight,
        state: state.to_owned(),
        drained: known.draining && nodes::is_empty(&view.state, node.0),
        level,
        version: version.to_owned(),
        bytes_received: node_report.map_or(0, |it| it.received_bytes),
        ..v1::NodeStatus::default()
    };
    for group in view.lookup.groups() {
        if !group.group.is_everywhere() && group.members.iter().any(|it| it.node == node) {
            status.partitions += group.partitions().count() as u32;
        }
    }
    for replica in node_report.into_iter().flat_map(|it| &it.replicas) {
        status.replicas += 1;
        status.intents += replica.unresolved;
        status.snapshots = status.snapshots.max(replica.pins);
        if !GroupId(replica.group).is_everywhere() {
            status.leaders += u32::from(replica.leads);
            status.bytes += replica.bytes;
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::{DATA, cluster, report};

    fn status_without(down: &[u64]) -> v1::Status {
        status(&report(&cluster(4), down), ClusterId::default())
    }

    #[test]
    fn each_voter_that_is_down_counts_and_a_learner_does_not() {
        let learner_down = status_without(&[4]);
        assert!(learner_down.healthy);
        assert_eq!(learner_down.can_lose, 1);
        assert_eq!(learner_down.nodes[3].state, "down");

        let one_down = status_without(&[3]);
        assert!(!one_down.healthy);
        assert_eq!(one_down.can_lose, 0);
        assert_eq!(one_down.unavailable_groups, 0);
        assert_eq!(one_down.problems, ["node3 is down, and votes in 3 groups"]);

        assert_eq!(status_without(&[2, 3]).unavailable_groups, 3);
    }

    #[test]
    fn a_voter_that_is_behind_is_no_spare() {
        let mut report = report(&cluster(3), &[]);
        let leaders = &mut report.nodes.get_mut(&NodeId(1)).unwrap().replicas;
        let leader = leaders.iter_mut().find(|it| it.group == DATA).unwrap();
        leader.caught_up.pop();
        let status = status(&report, ClusterId::default());
        assert_eq!(status.problems, ["node3 is catching up in group 3"]);
        assert_eq!(status.can_lose, 0);
    }

    #[test]
    fn a_full_disk_is_listed_in_a_healthy_cluster() {
        let mut report = report(&cluster(3), &[]);
        report.nodes.get_mut(&NodeId(2)).unwrap().spare_bytes = 0;
        let status = status(&report, ClusterId::default());
        assert!(status.healthy);
        assert_eq!(status.problems, ["the disk of node2 is nearly full"]);
    }
}
