//! What a query is planned from: the tables, their sizes, and the nodes that can read each group.

use std::collections::HashMap;
use std::sync::Arc;

use withy_model::levels::Feature;
use withy_model::{GroupId, Index, NodeId, Result, Table, TableId, View};
use withy_router::Lookup;

use super::KnownCatalog;
use crate::cluster::{ClusterReport, TableRights, views};

/// A node gets no part of a query if its work takes this many times as long as that of another which could do it.
const SLOWER: f32 = 3.0;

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

    pub fn catalog(&self) -> KnownCatalog {
        KnownCatalog::new(self.report.view.clone())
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

    /// The view or the external table with this name, in any letter case.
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

    /// The nodes that should read a group for `own`, of those that vote in it and have just said that they
    /// run a replica of it.
    pub fn readers(&self, group: GroupId, own: NodeId) -> Vec<NodeId> {
        let Some(descriptor) = self.lookup().group(group) else {
            return Vec::new();
        };
        let running: Vec<_> = self.report.replicas(group).map(|(node, _)| node).collect();
        let voters = descriptor.voters().map(|member| member.node);
        self.preferred(voters.filter(|node| running.contains(node)), own)
    }

    /// The nodes that should read files for `own`.
    pub fn file_readers(&self, own: NodeId) -> Vec<NodeId> {
        self.preferred(self.report.nodes.keys().copied(), own)
    }

    /// The nodes that are up and are not slow, in any zone.
    pub fn quick_nodes(&self) -> Vec<NodeId> {
        let nodes = self.report.nodes.iter();
        preferred(
            nodes
                .map(|(&node, it)| Candidate {
                    node,
                    slowdown: it.slowdown,
                    is_near: false,
                })
                .collect(),
        )
    }

    fn preferred(&self, nodes: impl Iterator<Item = NodeId>, own: NodeId) -> Vec<NodeId> {
        let zone = |node: NodeId| self.report.view.state.nodes.get(&node.0).map(|it| &it.zone);
        let candidate = |node| Candidate {
            node,
            slowdown: self.report.nodes.get(&node).map_or(0.0, |it| it.slowdown),
            is_near: zone(node) == zone(own),
        };
        preferred(nodes.map(candidate).collect())
    }
}

struct Candidate {
    node: NodeId,
    /// 0 if it is not known.
    slowdown: f32,
    is_near: bool,
}

/// Leaves out those that are slow, and then those in other zones, unless that leaves none.
fn preferred(mut candidates: Vec<Candidate>) -> Vec<NodeId> {
    let known = candidates
        .iter()
        .map(|it| it.slowdown)
        .filter(|&it| it > 0.0);
    let least = known.fold(f32::INFINITY, f32::min);
    candidates.retain(|it| it.slowdown < SLOWER * least);
    if candidates.iter().any(|it| it.is_near) {
        candidates.retain(|it| it.is_near);
    }
    candidates.into_iter().map(|it| it.node).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(nodes: [(f32, bool); 3]) -> Vec<u64> {
        let candidate = |(id, (slowdown, is_near))| Candidate {
            node: NodeId(id),
            slowdown,
            is_near,
        };
        let nodes = preferred((1..).zip(nodes).map(candidate).collect());
        nodes.into_iter().map(|it| it.0).collect()
    }

    #[test]
    fn a_node_is_slow_only_beside_one_that_is_known_to_be_quick() {
        assert_eq!(chosen([(1.5, true), (10.0, true), (0.0, true)]), [1, 3]);
        assert_eq!(chosen([(0.0, true), (10.0, true), (0.0, true)]), [1, 2, 3]);
        assert_eq!(chosen([(9.0, true), (10.0, true), (20.0, true)]), [1, 2, 3]);
    }

    #[test]
    fn the_own_zone_comes_first_unless_it_is_slow() {
        assert_eq!(chosen([(1.0, false), (2.0, true), (1.0, false)]), [2]);
        assert_eq!(chosen([(1.0, false), (9.0, true), (1.0, false)]), [1, 3]);
    }
}
