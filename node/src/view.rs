//! One version of the meta group's state, in the forms that requests need.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use withy_model::{Error, GroupId, Index, NodeId, Reason, Result, Role, Table, TableId};
use withy_proto::store::{self, ClusterState, Settings};
use withy_router::Lookup;

use crate::access::tokens::{self, Hash};

#[derive(Default)]
pub(crate) struct View {
    pub state: Arc<ClusterState>,
    pub settings: Settings,
    pub level: u32,
    pub lookup: Lookup,
    /// By name.
    pub tables: BTreeMap<String, Arc<Table>>,
    /// The tables of global indexes too.
    pub by_id: BTreeMap<TableId, Arc<Table>>,
    pub index_ids: BTreeMap<String, TableId>,
    /// Of the tokens.
    pub roles: HashMap<Hash, Role>,
    /// The table of each index.
    indexed: BTreeMap<TableId, Arc<Table>>,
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
        let table = |message: &withy_proto::v1::Table| {
            let known = old.by_id.get(&TableId(message.id)).filter(|it| it.version() == message.version);
            known.cloned().or_else(|| Table::try_from(message.clone()).ok().map(Arc::new))
        };
        let by_id: BTreeMap<_, _> = state.tables.values().filter_map(table).map(|table| (table.id(), table)).collect();
        let own = || by_id.values().filter(|table| table.index_of().is_none());
        let tables = own().map(|table| (table.name().to_owned(), table.clone())).collect();
        let indexes = own().flat_map(|table| table.indexes().iter().map(move |index| (index, table)));
        let index_ids = indexes.clone().map(|(index, _)| (index.spec().name.clone(), index.id())).collect();
        let indexed = indexes.map(|(index, table)| (index.id(), table.clone())).collect();
        Self {
            lookup: Lookup::new(settings.hash_partitions, descriptors),
            tables,
            by_id,
            index_ids,
            indexed,
            roles: tokens::roles(&state),
            settings,
            level: withy_store::meta::level(&state),
            state,
        }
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
        self.by_id.get(&id)
    }

    pub fn index_with_id(&self, id: TableId) -> Option<(&Arc<Table>, &Index)> {
        self.indexed.get(&id).and_then(|table| Some((table, table.index(id)?)))
    }

    pub fn index(&self, name: &str) -> Result<(&Arc<Table>, &Index)> {
        self.index_ids.get(name).and_then(|&id| self.index_with_id(id)).ok_or_else(|| crate::indexes::missing(name))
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
