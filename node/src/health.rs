//! How the cluster is, from a survey.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{ClusterId, Descriptor, GroupId, NodeId};
use withy_proto::v1;

use crate::level;
use crate::steward::{job, nodes, plans, wanted};
use crate::survey::Survey;

impl Survey {
    /// How many voters of a group may still fail, or `None` if it is unavailable. Notes what is amiss.
    fn spare_voters(
        &self,
        group: &Descriptor,
        copies: usize,
        problems: &mut BTreeMap<String, BTreeSet<GroupId>>,
    ) -> Option<usize> {
        let mut note = |problem: String| problems.entry(problem).or_default().extend([group.group]);
        let voters = group.voters().count();
        let answering = group.voters().filter(|member| self.reports.contains_key(&member.node)).count();
        let leader = self.leader(group.group).filter(|_| answering * 2 > voters);
        // A move adds a replica before it removes one, so it takes nothing from the group's health.
        let is_moving = job::running_moves(&self.view.state).any(|(id, _)| id == group.group.0);
        let mut sound = 0usize;
        for member in &group.members {
            let is_caught_up = leader.is_none_or(|(_, leader)| leader.caught_up.contains(&member.replica.0));
            match self.reports.contains_key(&member.node) {
                false if member.voter => note(format!("{} is down, and votes in", self.view.name(member.node))),
                true if !is_caught_up && (member.voter || !is_moving) => {
                    note(format!("{} is catching up in", self.view.name(member.node)))
                }
                is_up => sound += usize::from(is_up && member.voter),
            }
        }
        if !is_moving && !self.view.group(group.group).is_some_and(wanted::has_its_members) {
            note("the members are changing in".to_owned());
        } else if voters < copies {
            note("there are too few voters in".to_owned());
        }
        if leader.is_none() {
            note("there is no leader with a majority in".to_owned());
        }
        leader.map(|_| sound.saturating_sub(voters / 2 + 1))
    }

    pub fn status(&self, cluster: ClusterId) -> v1::Status {
        let mut problems = BTreeMap::new();
        let state = &self.view.state;
        let usable = state.nodes.iter().filter(|(id, node)| wanted::is_active(node) && self.room(NodeId(**id)) > 0);
        let copies = usable.count().min(wanted::replicas(state));
        let groups = self.view.lookup.groups();
        let spare: Vec<_> = groups.map(|group| self.spare_voters(group, copies, &mut problems)).collect();
        let describe = |(problem, groups): (String, BTreeSet<GroupId>)| match groups.first() {
            Some(group) if groups.len() == 1 => format!("{problem} group {group}"),
            _ => format!("{problem} {} groups", groups.len()),
        };
        let healthy = problems.is_empty();
        let full = self.reports.iter().filter(|(_, report)| report.spare_bytes == 0);
        let full = full.map(|(&node, _)| format!("the disk of {} is nearly full", self.view.name(node)));
        let nodes: Vec<_> = self.view.state.nodes.keys().map(|&id| self.node_status(NodeId(id))).collect();
        v1::Status {
            cluster_id: cluster.to_string(),
            healthy,
            can_lose: spare.iter().map(|spare| spare.unwrap_or(0)).min().unwrap_or(0) as u32,
            unavailable_groups: spare.iter().filter(|spare| spare.is_none()).count() as u32,
            balanced: !plans::make(state, self).moves_replicas(),
            nodes,
            problems: problems.into_iter().map(describe).chain(full).collect(),
            replicas: self.view.settings.replicas,
            hash_partitions: self.view.settings.hash_partitions,
            level: self.view.level,
        }
    }

    fn node_status(&self, node: NodeId) -> v1::NodeStatus {
        let known = self.view.state.nodes.get(&node.0).cloned().unwrap_or_default();
        let held = self
            .view
            .lookup
            .groups()
            .filter(|it| !it.group.is_everywhere() && it.members.iter().any(|member| member.node == node));
        let report = self.reports.get(&node);
        let replicas = report.map_or(&[][..], |report| &report.replicas);
        let of_partitions = || replicas.iter().filter(|replica| !GroupId(replica.group).is_everywhere());
        let state = match report {
            None => "down",
            Some(_) if known.draining => "draining",
            Some(_) if known.standby => "standby",
            Some(_) => "up",
        };
        let (level, version) = report.map(level::of_node).unwrap_or_default();
        v1::NodeStatus {
            level,
            version: version.to_owned(),
            id: node.0,
            name: known.name,
            address: known.address,
            state: state.to_owned(),
            partitions: held.map(|group| group.partitions().count() as u32).sum(),
            leaders: of_partitions().filter(|replica| replica.leads).count() as u32,
            bytes: of_partitions().map(|replica| replica.bytes).sum(),
            zone: known.zone,
            weight: known.weight,
            drained: known.draining && nodes::is_empty(&self.view.state, node.0),
            bytes_received: report.map_or(0, |report| report.received_bytes),
            replicas: replicas.len() as u32,
            intents: replicas.iter().map(|replica| replica.unsettled).sum(),
            snapshots: replicas.iter().map(|replica| replica.pins).max().unwrap_or(0),
        }
    }
}
