//! One version of the cluster's state, decoded and indexed for requests.
//!
//! A view never changes. Requests share it, and `ViewCache` builds a new one for each version.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use withy_model::{Error, GroupId, Index, NodeId, Reason, Result, Role, Table, TableId};
use withy_proto::store::{self, ClusterState, Settings};
use withy_router::Lookup;

use super::indexes;
use super::tokens::{self, Hash};

#[derive(Default)]
pub(crate) struct View {
    pub state: Arc<ClusterState>,
    pub settings: Settings,
    pub level: u32,
    pub lookup: Lookup,
    /// The tables that users made, by name.
    pub tables: BTreeMap<String, Arc<Table>>,
    /// Those, and the hidden tables that hold the entries of global indexes.
    pub by_id: BTreeMap<TableId, Arc<Table>>,
    /// The id of each index, by name.
    pub index_ids: BTreeMap<String, TableId>,
    /// The role of each token, by the hash of its secret.
    pub roles: HashMap<Hash, Role>,
    /// The table that each index is on, by the index's id.
    indexed: BTreeMap<TableId, Arc<Table>>,
}

/// What to call a node in a message.
pub(crate) fn node_name(state: &ClusterState, node: NodeId) -> String {
    match state.nodes.get(&node.0) {
        Some(known) => known.name.clone(),
        None => format!("node #{node}"),
    }
}

/// Decodes the definitions of the tables. Those that did not change are shared with `old`.
fn decode_tables(state: &ClusterState, old: &View) -> BTreeMap<TableId, Arc<Table>> {
    let mut tables = BTreeMap::new();
    for message in state.tables.values() {
        let id = TableId(message.id);
        if let Some(known) = old.by_id.get(&id)
            && known.version() == message.version
        {
            tables.insert(id, known.clone());
        } else if let Ok(table) = Table::try_from(message.clone()) {
            tables.insert(id, Arc::new(table));
        }
    }
    tables
}

impl View {
    /// `old` is any earlier view, whose decoded tables are used again.
    pub fn new(state: Arc<ClusterState>, old: &Self) -> Self {
        let settings = state.settings.clone().unwrap_or_default();
        let groups = state.groups.values();
        let descriptors = groups.filter_map(|group| group.descriptor.clone());
        let lookup = Lookup::new(settings.hash_partitions, descriptors.map(Into::into));
        let by_id = decode_tables(&state, old);
        let mut tables = BTreeMap::new();
        let mut index_ids = BTreeMap::new();
        let mut indexed = BTreeMap::new();
        for table in by_id.values().filter(|table| table.index_of().is_none()) {
            tables.insert(table.name().to_owned(), table.clone());
            for index in table.indexes() {
                index_ids.insert(index.spec().name.clone(), index.id());
                indexed.insert(index.id(), table.clone());
            }
        }
        Self {
            lookup,
            tables,
            by_id,
            index_ids,
            indexed,
            roles: tokens::roles(&state),
            settings,
            level: withy_store::cluster_state::level(&state),
            state,
        }
    }

    /// An empty name means `kv`.
    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        if let Some(table) = self.tables.get(if name.is_empty() { "kv" } else { name }) {
            return Ok(table.clone());
        }
        let mut names = self.tables.keys();
        let hint = match names.find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => format!("; there is one named {known}"),
            None => String::new(),
        };
        let message = format!("there is no table {name}{hint}");
        Err(Error::new(Reason::TableNotFound, message))
    }

    pub fn table_with_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.by_id.get(&id)
    }

    /// An index, with the table that it is on.
    pub fn index_with_id(&self, id: TableId) -> Option<(&Arc<Table>, &Index)> {
        let table = self.indexed.get(&id)?;
        Some((table, table.index(id)?))
    }

    pub fn index(&self, name: &str) -> Result<(&Arc<Table>, &Index)> {
        self.index_ids
            .get(name)
            .and_then(|&id| self.index_with_id(id))
            .ok_or_else(|| indexes::missing(name))
    }

    pub fn group(&self, group: GroupId) -> Option<&store::Group> {
        self.state.groups.get(&group.0)
    }

    pub fn name(&self, node: NodeId) -> String {
        node_name(&self.state, node)
    }

    /// Whether a table or index once had this id, and is gone. An id that is merely unknown here
    /// may belong to one that is newer than this view.
    pub fn was_dropped(&self, id: TableId) -> bool {
        id.0 <= self.settings.last_table && !self.by_id.contains_key(&id)
    }

    /// Whether the node was once part of the cluster, and no longer is.
    pub fn was_removed(&self, node: NodeId) -> bool {
        node.0 <= self.settings.last_node && !self.state.nodes.contains_key(&node.0)
    }
}
