//! One version of the cluster's state, decoded and indexed for requests.
//!
//! A view never changes. Requests share it, and `ViewCache` builds a new one for each version.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use withy_model::{
    Error, GroupId, Index, NodeId, Reason, Result, Stage, Table, TableId, table_changed,
};
use withy_proto::store::{self, ClusterState, Settings};
use withy_proto::v1;
use withy_router::Lookup;

use super::tokens::{self, Grant, Hash};
use super::{TableRights, indexes, views};

#[derive(Default)]
pub(crate) struct View {
    pub state: Arc<ClusterState>,
    pub settings: Settings,
    pub level: u32,
    pub lookup: Lookup,
    /// The tables that users made, by name.
    pub tables: BTreeMap<String, Arc<Table>>,
    /// Those, the tables that hold the entries of global indexes, and shadow and retired ones.
    pub by_id: BTreeMap<TableId, Arc<Table>>,
    /// The id of each index, by name.
    pub index_ids: BTreeMap<String, TableId>,
    /// What each token allows, by the hash of its secret.
    pub grants: HashMap<Hash, Grant>,
    /// Whose view this is. It lacks all that those rights do not cover.
    pub rights: TableRights,
    /// The tables that copies have replaced lately, oldest first.
    pub retired: Vec<Arc<Table>>,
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
        Self::with_rights(state, old, TableRights::default())
    }

    /// The same state, as a caller with these rights may see it.
    pub fn limited_to(self: &Arc<Self>, rights: &TableRights) -> Arc<Self> {
        if !rights.is_limited() {
            return self.clone();
        }
        Arc::new(Self::with_rights(self.state.clone(), self, rights.clone()))
    }

    fn with_rights(state: Arc<ClusterState>, old: &Self, rights: TableRights) -> Self {
        let settings = state.settings.clone().unwrap_or_default();
        let groups = state.groups.values();
        let descriptors = groups.filter_map(|group| group.descriptor.clone());
        let lookup = Lookup::new(settings.hash_partitions, descriptors.map(Into::into));
        let mut by_id = decode_tables(&state, old);
        by_id.retain(|_, table| table.index_of().is_some() || rights.allows(table));
        let mut tables = BTreeMap::new();
        let mut index_ids = BTreeMap::new();
        let mut indexed = BTreeMap::new();
        for table in by_id.values().filter(|table| table.index_of().is_none()) {
            indexed.extend(table.indexes().iter().map(|it| (it.id(), table.clone())));
            if table.stage().has_name() {
                tables.insert(table.name().to_owned(), table.clone());
                let indexes = table.indexes().iter();
                index_ids.extend(indexes.map(|it| (it.spec().name.clone(), it.id())));
            }
        }
        if rights.is_limited() {
            by_id.retain(|id, table| table.index_of().is_none() || indexed.contains_key(id));
        }
        let retired = by_id.values().filter(|it| it.stage() == Stage::Retired);
        Self {
            lookup,
            tables,
            retired: retired.cloned().collect(),
            by_id,
            index_ids,
            indexed,
            grants: tokens::grants(&state),
            rights,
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
        let hint = if let Some(known) = names.find(|known| known.eq_ignore_ascii_case(name)) {
            format!("; there is one named {known}")
        } else if let Some(view) = self.stored_view(name) {
            let kind = view
                .files
                .as_ref()
                .map_or("a view", |_| "an external table");
            format!("; that is {kind}, and only queries, joins, scans and exports take one")
        } else if let Some(table) = self.renamed_from(name) {
            format!("; it was renamed to {}", table.name())
        } else {
            let error = Error::new(Reason::TableNotFound, format!("there is no table {name}"));
            return Err(self.rights.missing(name, error));
        };
        let message = format!("there is no table {name}{hint}");
        Err(Error::new(Reason::TableNotFound, message))
    }

    pub(super) fn renamed_from(&self, name: &str) -> Option<&Arc<Table>> {
        let had_it = |table: &&Arc<Table>| {
            let former = table.spec().lineage.former_name.as_ref();
            former.is_some_and(|it| it.eq_ignore_ascii_case(name))
        };
        self.tables.values().find(had_it)
    }

    /// The SQL view with this name, in any letter case.
    pub fn stored_view(&self, name: &str) -> Option<&v1::View> {
        let found = self.state.views.get(&name.to_lowercase());
        found.filter(|it| self.has_sources_of(it))
    }

    /// In order of name.
    pub fn stored_views(&self) -> impl Iterator<Item = &v1::View> {
        self.state
            .views
            .values()
            .filter(|it| self.has_sources_of(it))
    }

    /// A view opens nothing that its reader's own rights do not, and no token for some tables has a right to files.
    fn has_sources_of(&self, view: &v1::View) -> bool {
        if !self.rights.is_limited() {
            return true;
        }
        let mut tables = views::tables_under(&self.state, view).into_iter();
        tables.all(|name| self.tables.contains_key(name)) && !views::reads_files(&self.state, view)
    }

    /// The table that a copy has replaced, if `table` is such a copy and that was lately.
    pub fn predecessor(&self, table: &Table) -> Option<&Arc<Table>> {
        self.retired
            .iter()
            .rfind(|it| it.origin() == table.origin())
    }

    /// `table` for a reader that began when the catalog had the number `since`. Fails if that shape is gone.
    pub fn as_of(&self, table: Arc<Table>, since: u64) -> Result<Arc<Table>> {
        let earlier = self
            .retired
            .iter()
            .filter(|it| it.origin() == table.origin());
        let mut shapes = earlier.chain([&table]);
        let found = shapes
            .rfind(|it| it.spec().lineage.copied_at <= since)
            .filter(|it| it.spec().lineage.changed_at <= since);
        let what =
            "has had a name changed, a column dropped or its rows copied since the read began";
        found
            .cloned()
            .ok_or_else(|| table_changed(table.name(), what))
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
            .ok_or_else(|| self.rights.missing(name, indexes::missing(name)))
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
