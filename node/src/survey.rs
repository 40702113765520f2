//! Asking every node how it is. It needs no majority.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, timeout_at};
use withy_model::{GroupId, NodeId, PartitionId, TableId};
use withy_proto::peer::{Call, Load, ReplicaReport, Report, ReportRequest, call, reply};
use withy_proto::store::{self, ClusterState, Usage};
use withy_router::plan::Partition;

use crate::gateway::Attempts;
use crate::host::Host;
use crate::steward::wanted;
use crate::view::View;

/// A node that takes longer to answer counts as down.
const REPORT_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    Brief,
    /// Also each table's size.
    Tables,
    /// Also each partition's size and load.
    Usage,
    /// Also what a recovery needs.
    Accounts,
}

/// The reports of the nodes that are up.
pub(crate) struct Survey {
    pub view: Arc<View>,
    pub reports: BTreeMap<NodeId, Report>,
    pub detail: Detail,
}

impl Host {
    pub fn report(&self, request: ReportRequest) -> Report {
        let replicas: Vec<_> = self.running().iter().map(|replica| replica.report(request)).collect();
        let spare_bytes = self.store.disk.spare_bytes();
        Report {
            level: crate::level::own(&self.folder),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            starting: replicas.len() != self.store.groups().len(),
            replicas,
            can_lead: !self.is_leaving() && spare_bytes > 0,
            spare_bytes,
            room_bytes: self.store.disk.room_bytes(),
            received_bytes: self.received_bytes.load(Ordering::Relaxed),
        }
    }

    pub async fn report_of(self: &Arc<Self>, node: NodeId, detail: Detail) -> Option<Report> {
        let request = ReportRequest {
            usage: detail == Detail::Usage,
            accounts: detail == Detail::Accounts,
            table_sizes: detail == Detail::Tables,
        };
        if node == self.id {
            return Some(self.report(request));
        }
        let call = Call { kind: Some(call::Kind::Report(request)), ..Call::default() };
        match self.call_peer(node, call, Instant::now() + REPORT_TIME).await {
            Ok(reply::Kind::Report(report)) => Some(report),
            _ => None,
        }
    }

    /// Asks every node, of the latest state if the meta group answers at once.
    pub async fn survey(self: &Arc<Self>, deadline: Instant, detail: Detail) -> Survey {
        let time = deadline.saturating_duration_since(Instant::now());
        let view =
            self.fresh_view(&mut Attempts::new((time / 4).min(REPORT_TIME / 4))).await.unwrap_or_else(|_| self.view());
        self.survey_of(view, deadline, detail).await
    }

    pub async fn survey_of(self: &Arc<Self>, view: Arc<View>, deadline: Instant, detail: Detail) -> Survey {
        let ask = |node| async move { Some((node, timeout_at(deadline, self.report_of(node, detail)).await.ok()??)) };
        let reports = join_all(view.state.nodes.keys().copied().map(NodeId).map(ask).collect::<Vec<_>>()).await;
        Survey { view, reports: reports.into_iter().flatten().collect(), detail }
    }
}

impl Survey {
    /// A node that joined after the survey is up.
    pub fn is_up(&self, node: NodeId) -> bool {
        self.reports.contains_key(&node) || node.0 > self.view.settings.last_node
    }

    /// The bytes that may be moved to a node. A snapshot lies on its disk twice while it is installed.
    pub fn room(&self, node: NodeId) -> u64 {
        match self.reports.get(&node) {
            Some(report) => report.spare_bytes / 2,
            None if self.is_up(node) => u64::MAX,
            None => 0,
        }
    }

    /// Whether most of a group's voters are up.
    pub fn has_majority(&self, group: &store::Group) -> bool {
        let voters = || wanted::present(group).iter().filter(|member| member.voter);
        voters().filter(|it| self.is_up(NodeId(it.node))).count() * 2 > voters().count()
    }

    /// Whether some replica has an id that `state` has yet to hand out.
    pub fn is_ahead_of(&self, state: &ClusterState) -> bool {
        let (group, replica) = state.settings.as_ref().map_or((0, 0), |it| (it.last_group, it.last_replica));
        self.reports.values().flat_map(|report| &report.replicas).any(|it| it.group > group || it.replica > replica)
    }

    pub fn replicas(&self, group: GroupId) -> impl Iterator<Item = (NodeId, &ReplicaReport)> {
        self.reports
            .iter()
            .filter_map(move |(&node, report)| Some((node, report.replicas.iter().find(|it| it.group == group.0)?)))
    }

    pub fn leader(&self, group: GroupId) -> Option<(NodeId, &ReplicaReport)> {
        self.replicas(group).filter(|(_, replica)| replica.leads).max_by_key(|(_, replica)| replica.applied)
    }

    pub fn bytes(&self, group: GroupId) -> u64 {
        self.replicas(group).max_by_key(|(_, replica)| replica.applied).map_or(0, |(_, replica)| replica.bytes)
    }

    /// The most advanced replica of each group, oldest group first.
    pub fn foremost(&self) -> impl Iterator<Item = &ReplicaReport> {
        let mut best = BTreeMap::<u64, &ReplicaReport>::new();
        for replica in self.reports.values().flat_map(|report| &report.replicas) {
            let known = best.entry(replica.group).or_insert(replica);
            if known.applied < replica.applied {
                *known = replica;
            }
        }
        best.into_values()
    }

    /// What each partition holds of each table, by the most advanced replica of its group.
    ///
    /// It does not go by the lookup table, which can be a split behind. Of two groups that claim a partition, the
    /// younger has it.
    pub fn usage(&self) -> impl Iterator<Item = &Usage> {
        let totals = self.foremost().flat_map(|replica| &replica.usage);
        let totals = totals.filter(|usage| {
            self.view.state.tables.contains_key(&usage.table) || self.view.index_with_id(TableId(usage.table)).is_some()
        });
        totals.map(|usage| ((usage.table, usage.partition), usage)).collect::<HashMap<_, _>>().into_values()
    }

    /// The loads that each node served.
    pub fn loads(&self) -> impl Iterator<Item = (TableId, &Load)> {
        let loads = self.reports.values().flat_map(|report| &report.replicas).flat_map(|replica| &replica.loads);
        loads.map(|load| (TableId(load.table), load))
    }

    /// The partitions that hold rows or have load, over all tables.
    pub fn partitions(&self) -> HashMap<PartitionId, Partition> {
        let mut partitions = HashMap::<PartitionId, Partition>::new();
        for usage in self.usage() {
            let total = partitions.entry(PartitionId(usage.partition)).or_default();
            (total.rows, total.bytes) = (total.rows + usage.rows, total.bytes + usage.bytes);
        }
        for (_, load) in self.loads() {
            partitions.entry(PartitionId(load.partition)).or_default().load += load.reads + load.writes;
        }
        partitions
    }
}
