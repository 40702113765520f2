//! How the cluster is, from what each node says of itself. It needs no majority.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{ClusterId, Descriptor, GroupId, NodeId};
use withy_proto::peer::{Call, ReplicaReport, Report, ReportRequest, call, reply};
use withy_proto::store::Usage;
use withy_proto::v1;

use crate::gateway::Attempts;
use crate::host::Host;
use crate::view::View;

/// A node that takes longer to answer counts as down.
const REPORT_TIME: Duration = Duration::from_secs(1);

/// The reports of the nodes that are up.
pub(crate) struct Survey {
    pub view: Arc<View>,
    pub reports: BTreeMap<NodeId, Report>,
}

impl Host {
    pub fn is_disk_full(&self) -> bool {
        self.spare_bytes.load(Ordering::Relaxed) == 0
    }

    pub fn report(&self, with_usage: bool) -> Report {
        let replicas = self.running().iter().map(|replica| replica.report(with_usage)).collect();
        Report { replicas, can_lead: !self.is_leaving() && !self.is_disk_full(), disk_full: self.is_disk_full() }
    }

    pub async fn report_of(self: &Arc<Self>, node: NodeId, usage: bool) -> Option<Report> {
        if node == self.id {
            return Some(self.report(usage));
        }
        let call = Call { kind: Some(call::Kind::Report(ReportRequest { usage })), ..Call::default() };
        match self.call_peer(node, call, Instant::now() + REPORT_TIME).await {
            Ok(reply::Kind::Report(report)) => Some(report),
            _ => None,
        }
    }

    /// Asks every node, of the latest state if the meta group answers at once.
    pub async fn survey(self: &Arc<Self>, deadline: Instant, with_usage: bool) -> Survey {
        let time = deadline.saturating_duration_since(Instant::now());
        let view =
            self.fresh_view(&mut Attempts::new((time / 4).min(REPORT_TIME / 4))).await.unwrap_or_else(|_| self.view());
        let ask = |node| async move {
            Some((node, tokio::time::timeout_at(deadline, self.report_of(node, with_usage)).await.ok()??))
        };
        let reports = join_all(view.state.nodes.keys().copied().map(NodeId).map(ask).collect::<Vec<_>>()).await;
        Survey { view, reports: reports.into_iter().flatten().collect() }
    }
}

impl Survey {
    pub fn replicas(&self, group: GroupId) -> impl Iterator<Item = (NodeId, &ReplicaReport)> {
        self.reports
            .iter()
            .filter_map(move |(&node, report)| Some((node, report.replicas.iter().find(|it| it.group == group.0)?)))
    }

    pub fn leader(&self, group: GroupId) -> Option<(NodeId, &ReplicaReport)> {
        self.replicas(group).filter(|(_, replica)| replica.leads).max_by_key(|(_, replica)| replica.applied)
    }

    /// What each partition holds, by the most advanced replica of the group that the lookup table gives it to.
    pub fn usage(&self) -> impl Iterator<Item = &Usage> {
        self.view.lookup.groups().flat_map(|group| {
            let best = self.replicas(group.group).map(|(_, replica)| replica).max_by_key(|replica| replica.applied);
            let owns = |usage: &&Usage| {
                group.owns_bucket(usage.partition.into())
                    || group.ranges_of(usage.table.into()).iter().any(|it| it.id.0 == usage.partition)
            };
            best.into_iter().flat_map(|replica| &replica.usage).filter(owns)
        })
    }

    /// How many voters of a group may still fail, or `None` if it is unavailable. Notes what is amiss.
    fn spare_voters(&self, group: &Descriptor, problems: &mut BTreeMap<String, BTreeSet<GroupId>>) -> Option<usize> {
        let mut note = |problem: String| problems.entry(problem).or_default().extend([group.group]);
        let voters = group.voters().count();
        let answering = group.voters().filter(|member| self.reports.contains_key(&member.node)).count();
        let leader = self.leader(group.group).filter(|_| answering * 2 > voters);
        let mut sound = 0usize;
        for member in &group.members {
            let is_caught_up = leader.is_none_or(|(_, leader)| leader.caught_up.contains(&member.replica.0));
            match self.reports.contains_key(&member.node) {
                false if member.voter => note(format!("{} is down, and votes in", self.view.name(member.node))),
                true if !is_caught_up => note(format!("{} is catching up in", self.view.name(member.node))),
                is_up => sound += usize::from(is_up && member.voter),
            }
        }
        let mut wanted = self
            .view
            .group(group.group)
            .iter()
            .flat_map(|known| &known.wanted)
            .map(|&it| it.into())
            .collect::<Vec<withy_model::Member>>();
        wanted.sort_by_key(|member| member.replica);
        if wanted != group.members {
            note("the members are changing in".to_owned());
        }
        if leader.is_none() {
            note("there is no leader with a majority in".to_owned());
        }
        leader.map(|_| sound.saturating_sub(voters / 2 + 1))
    }

    pub fn status(&self, cluster: ClusterId) -> v1::Status {
        let mut problems = BTreeMap::new();
        let spare: Vec<_> = self.view.lookup.groups().map(|group| self.spare_voters(group, &mut problems)).collect();
        let describe = |(problem, groups): (String, BTreeSet<GroupId>)| match groups.first() {
            Some(group) if groups.len() == 1 => format!("{problem} group {group}"),
            _ => format!("{problem} {} groups", groups.len()),
        };
        let healthy = problems.is_empty();
        let full = self.reports.iter().filter(|(_, report)| report.disk_full);
        let full = full.map(|(&node, _)| format!("the disk of {} is nearly full", self.view.name(node)));
        let nodes: Vec<_> = self.view.state.nodes.keys().map(|&id| self.node_status(NodeId(id))).collect();
        let (least, most) =
            nodes.iter().fold((u32::MAX, 0), |(least, most), it| (it.partitions.min(least), it.partitions.max(most)));
        v1::Status {
            cluster_id: cluster.to_string(),
            healthy,
            can_lose: spare.iter().map(|spare| spare.unwrap_or(0)).min().unwrap_or(0) as u32,
            unavailable_groups: spare.iter().filter(|spare| spare.is_none()).count() as u32,
            balanced: most - least <= most / 10 + 1,
            nodes,
            problems: problems.into_iter().map(describe).chain(full).collect(),
            replicas: self.view.settings.replicas,
            hash_partitions: self.view.settings.hash_partitions,
        }
    }

    fn node_status(&self, node: NodeId) -> v1::NodeStatus {
        let known = self.view.state.nodes.get(&node.0).cloned().unwrap_or_default();
        let held = self
            .view
            .lookup
            .groups()
            .filter(|it| !it.group.is_everywhere() && it.members.iter().any(|member| member.node == node));
        let replicas = self.reports.get(&node).map_or(&[][..], |report| &report.replicas);
        v1::NodeStatus {
            id: node.0,
            name: known.name,
            address: known.address,
            state: if self.reports.contains_key(&node) { "up" } else { "down" }.to_owned(),
            partitions: held.map(|group| (group.buckets.len() + group.ranges.len()) as u32).sum(),
            leaders: replicas.iter().filter(|replica| replica.leads).count() as u32,
            bytes: replicas.iter().map(|replica| replica.bytes).sum(),
        }
    }
}
