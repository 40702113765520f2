//! What a cluster report says of the dead nodes and of the replicas that outlived them. It is pure.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{Descriptor, Error, GroupId, NodeId, Reason, Result};
use withy_proto::peer::{Force, RecoveryInfo, ReplicaReport};
use withy_proto::v1;

use crate::cluster::ClusterReport;
use crate::control::placement::nodes;

/// How far a forced term lies above every known one. The dead may have held elections that no
/// survivor heard of.
const TERM_MARGIN: u64 = 1_000;

/// The ids of the nodes with these names, if they, and only they, do not answer.
pub(super) fn check_dead(report: &ClusterReport, names: &[String]) -> Result<BTreeSet<u64>> {
    let state = &report.view.state;
    let mut dead = BTreeSet::new();
    for name in names {
        dead.insert(nodes::find(state, name.trim())?);
    }
    for (id, node) in &state.nodes {
        let why = match (dead.contains(id), report.is_up(NodeId(*id))) {
            (true, true) => "answers, so it is not dead; stop it first, or leave it out",
            (false, false) => "does not answer; start it, or name it in --dead too",
            _ => continue,
        };
        let message = format!("cannot recover: {} {why}", node.name);
        return Err(Error::new(Reason::Refused, message));
    }
    Ok(dead)
}

/// The most advanced replica of a group, among those that answered.
pub(super) struct Survivor<'a> {
    pub node: NodeId,
    pub replica: &'a ReplicaReport,
    pub info: &'a RecoveryInfo,
}

/// The survivor of each group that has one, oldest group first.
pub(super) fn survivors(report: &ClusterReport) -> Vec<Survivor<'_>> {
    let mut best = BTreeMap::<u64, Survivor>::new();
    for (&node, node_report) in &report.nodes {
        for replica in &node_report.replicas {
            let Some(info) = &replica.recovery_info else {
                continue;
            };
            let candidate = Survivor {
                node,
                replica,
                info,
            };
            let known = best.get(&replica.group);
            if !known.is_some_and(|known| known.is_ahead_of(&candidate)) {
                best.insert(replica.group, candidate);
            }
        }
    }
    best.into_values().collect()
}

impl Survivor<'_> {
    pub fn group(&self) -> GroupId {
        GroupId(self.replica.group)
    }

    pub fn descriptor(&self) -> Descriptor {
        self.info.descriptor.clone().unwrap_or_default().into()
    }

    /// Compares the logs by their last entries, as a Raft election does, and then what was applied.
    fn is_ahead_of(&self, other: &Self) -> bool {
        let progress = |it: &Self| {
            let last = it.info.last.map(|id| (id.term, id.replica, id.index));
            (last, it.replica.applied)
        };
        progress(self) > progress(other)
    }

    /// The members that are up: node ids by replica id.
    fn living_members(&self, report: &ClusterReport) -> BTreeMap<u64, u64> {
        let membership = self.info.membership.as_ref();
        let mut members = membership.map(|it| it.nodes.clone()).unwrap_or_default();
        members.retain(|_, node| report.nodes.contains_key(&NodeId(*node)));
        members
    }

    /// Whether the group lacks a majority. In joint consensus it needs one in both sets of voters.
    pub fn is_stranded(&self, report: &ClusterReport) -> bool {
        let living = self.living_members(report);
        let mut configs = self.info.membership.iter().flat_map(|it| &it.configs);
        configs.any(|voters| {
            let up = voters.replicas.iter().filter(|id| living.contains_key(id));
            up.count() * 2 <= voters.replicas.len()
        })
    }

    /// Whether the group has a leader, this replica has an entry of the present term, and no living
    /// member lacks a change of the descriptor.
    pub fn is_steady(&self, report: &ClusterReport) -> bool {
        let living = self.living_members(report);
        let epoch = |info: &RecoveryInfo| info.descriptor.as_ref().map(|it| it.epoch);
        let members_agree = report
            .replicas(self.group())
            .filter(|(_, it)| living.contains_key(&it.replica))
            .filter_map(|(_, it)| it.recovery_info.as_ref())
            .all(|info| epoch(info) == epoch(self.info));
        let is_current = self.info.last.is_some_and(|id| id.term == self.info.term);
        report.leader(self.group()).is_some()
            && is_current
            && self.replica.applied > 0
            && members_agree
    }

    /// The call that makes this replica the only voter, with the other living members as learners.
    pub fn force(&self, report: &ClusterReport) -> Force {
        let replicas = report.replicas(self.group());
        let terms = replicas.filter_map(|(_, it)| it.recovery_info.as_ref().map(|info| info.term));
        let mut members = self.living_members(report);
        // A node holds one replica of a group, and its log may still name an earlier one there.
        members.retain(|_, node| *node != self.node.0);
        members.insert(self.replica.replica, self.node.0);
        Force {
            term: terms.max().unwrap_or(0) + TERM_MARGIN,
            members,
        }
    }

    /// The group as the operator is shown it, if it is stranded.
    pub fn describe(&self, report: &ClusterReport) -> v1::StrandedGroup {
        v1::StrandedGroup {
            group: self.replica.group,
            partitions: self.descriptor().partitions().map(|id| id.0).collect(),
            survivor: report.view.name(self.node),
            last_write_micros: self.info.clock as i64,
        }
    }
}

#[cfg(test)]
mod tests {
    use withy_proto::store::{LogId, Membership, membership::Voters};

    use super::*;
    use crate::cluster::testing::{cluster, report};

    #[test]
    fn exactly_the_nodes_that_do_not_answer_must_be_named() {
        let report = report(&cluster(3), &[2, 3]);
        let check = |names: &str| {
            let names: Vec<_> = names.split(',').map(str::to_owned).collect();
            check_dead(&report, &names)
        };
        assert_eq!(check("node2, node3"), Ok(BTreeSet::from([2, 3])));
        let too_few = check("node2").unwrap_err();
        assert!(too_few.message.contains("node3 does not answer"));
        let too_many = check("node1,node2,node3").unwrap_err();
        assert!(too_many.message.contains("node1 answers"));
    }

    /// A replica's state in a group of five voters, of which replica `n` lies on node `n`.
    fn info(term: u64, index: u64) -> RecoveryInfo {
        let membership = Membership {
            configs: vec![Voters {
                replicas: (1..=5).collect(),
            }],
            nodes: (1..=5).map(|id| (id, id)).collect(),
        };
        RecoveryInfo {
            last: Some(LogId {
                term,
                replica: 5,
                index,
            }),
            term,
            membership: Some(membership),
            ..RecoveryInfo::default()
        }
    }

    #[test]
    fn a_stranded_group_goes_on_from_the_log_with_the_latest_term() {
        let mut report = report(&cluster(5), &[3, 4, 5]);
        for (node, info) in [(1, info(7, 10)), (2, info(6, 20))] {
            let replicas = &mut report.nodes.get_mut(&NodeId(node)).unwrap().replicas;
            replicas[0].recovery_info = Some(info);
        }
        let survivors = survivors(&report);
        assert_eq!(survivors.len(), 1);
        assert_eq!(survivors[0].node, NodeId(1));
        assert!(survivors[0].is_stranded(&report));
        let force = survivors[0].force(&report);
        assert_eq!(force.term, 7 + TERM_MARGIN);
        assert_eq!(force.members, BTreeMap::from([(1, 1), (2, 2)]));
    }
}
