//! One version of the meta group's state, in the forms that requests need.

use std::collections::BTreeMap;
use std::sync::Arc;

use withy_model::{Error, GroupId, NodeId, Reason, Result, Table, TableId};
use withy_proto::store::{self, ClusterState, Settings};
use withy_router::Lookup;

#[derive(Default)]
pub(crate) struct View {
    pub state: Arc<ClusterState>,
    pub settings: Settings,
    pub lookup: Lookup,
    /// By name.
    pub tables: BTreeMap<String, Arc<Table>>,
}

/// What to call a node in a message.
pub(crate) fn name(state: &ClusterState, node: NodeId) -> String {
    state.nodes.get(&node.0).map_or_else(|| format!("node #{node}"), |known| known.name.clone())
}

impl View {
    /// Takes from `old` the tables that did not change.
    pub fn new(state: Arc<ClusterState>, old: &Self) -> Self {
        let settings = state.settings.clone().unwrap_or_default();
        let descriptors = state.groups.values().filter_map(|group| group.descriptor.clone()).map(Into::into);
        let tables = state.tables.values().filter_map(|message| {
            let known =
                old.tables.get(&message.name).filter(|it| (it.id().0, it.version()) == (message.id, message.version));
            Some((
                message.name.clone(),
                known.cloned().or_else(|| Table::try_from(message.clone()).ok().map(Arc::new))?,
            ))
        });
        Self { lookup: Lookup::new(settings.hash_partitions, descriptors), tables: tables.collect(), settings, state }
    }

    /// No name means `kv`.
    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.tables.get(if name.is_empty() { "kv" } else { name }).cloned().ok_or_else(|| {
            let like = self.tables.keys().find(|known| known.eq_ignore_ascii_case(name));
            let hint = like.map(|known| format!("; there is one named {known}")).unwrap_or_default();
            Error::new(Reason::TableNotFound, format!("there is no table {name}{hint}"))
        })
    }

    pub fn table_with_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&self.state.tables.get(&id.0)?.name)
    }

    pub fn group(&self, group: GroupId) -> Option<&store::Group> {
        self.state.groups.get(&group.0)
    }

    pub fn name(&self, node: NodeId) -> String {
        name(&self.state, node)
    }

    /// Whether the node was once part of the cluster, and no longer is.
    pub fn was_removed(&self, node: NodeId) -> bool {
        node.0 <= self.settings.last_node && !self.state.nodes.contains_key(&node.0)
    }
}
