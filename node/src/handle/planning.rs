//! What a query is planned from: the tables, their sizes, and the nodes that can read each group.

use std::collections::HashMap;
use std::sync::Arc;

use withy_model::levels::Feature;
use withy_model::{GroupId, Index, NodeId, Result, Table, TableId, View};
use withy_router::Lookup;

use crate::cluster::{ClusterReport, TableRights, views};

/// The cluster as one query's planner sees it. Its catalog has every change that was committed
/// before it was taken. It holds no rows, and has nothing to do with a snapshot that rows are read
/// at.
pub struct PlanningSnapshot {
    report: ClusterReport,
    sizes: HashMap<TableId, Size>,
}

/// The size of a table or an index. It is for estimates only: while a group splits, rows may count
/// twice or not at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub rows: u64,
    pub bytes: u64,
}

impl PlanningSnapshot {
    pub(super) fn new(report: ClusterReport) -> Self {
        let mut sizes = HashMap::<TableId, Size>::new();
        for usage in report.most_advanced().flat_map(|it| &it.table_sizes) {
            let size = sizes.entry(TableId(usage.table)).or_default();
            size.rows += usage.rows;
            size.bytes += usage.bytes;
        }
        Self { report, sizes }
    }

    /// Whether the cluster's level allows a feature, which means that every node has it.
    pub fn has(&self, feature: Feature) -> bool {
        self.report.view.level >= feature.level
    }

    /// The tables that users made, in order of name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.report.view.tables.values()
    }

    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.report.view.table(name)
    }

    pub fn rights(&self) -> &TableRights {
        &self.report.view.rights
    }

    /// The view with this name, in any letter case.
    pub fn view(&self, name: &str) -> Option<View> {
        self.report.view.stored_view(name)?.clone().try_into().ok()
    }

    /// In order of name.
    pub fn views(&self) -> impl Iterator<Item = View> {
        self.report
            .view
            .stored_views()
            .cloned()
            .flat_map(View::try_from)
    }

    /// The names of the tables that a view reads, by way of other views too. None if `name` is no view's.
    pub fn tables_under(&self, name: &str) -> impl Iterator<Item = &str> {
        let view = &self.report.view;
        view.stored_view(name)
            .into_iter()
            .flat_map(|it| views::tables_under(&view.state, it))
    }

    pub fn table_with_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.report.view.table_with_id(id)
    }

    /// A table's indexes that may be read: those that are not being built or dropped.
    pub fn indexes<'a>(&self, table: &'a Table) -> impl Iterator<Item = &'a Index> {
        table
            .indexes()
            .iter()
            .filter(|index| !self.report.view.state.builds.contains_key(&index.id().0))
    }

    pub fn size(&self, table: TableId) -> Size {
        self.sizes.get(&table).copied().unwrap_or_default()
    }

    pub fn lookup(&self) -> &Lookup {
        &self.report.view.lookup
    }

    /// The nodes that vote in the group, and have just said that they run a replica of it.
    pub fn readers(&self, group: GroupId) -> Vec<NodeId> {
        let Some(descriptor) = self.lookup().group(group) else {
            return Vec::new();
        };
        let running: Vec<_> = self.report.replicas(group).map(|(node, _)| node).collect();
        let voters = descriptor.voters().map(|member| member.node);
        voters.filter(|node| running.contains(node)).collect()
    }
}
