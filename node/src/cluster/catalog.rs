//! Creating, changing and dropping tables, as pure edits of the cluster's state.
//!
//! An edit updates the definitions, and adds a numbered *catalog change*. The leader of each group
//! logs those changes in order. A change is kept until every group has reported it.

use std::sync::Arc;

use withy_model::{
    Error, GroupId, LoadKind, Partitioning, Reason, Result, Table, TableId, TableSpec,
};
use withy_proto::store::catalog_change::{Kind, NewRange};
use withy_proto::store::{CatalogChange, ClusterState};
use withy_proto::v1;
use withy_proto::v1::lineage::Stage;

use super::{reshapes, serials, views};

/// There is a limit because every node and every group holds every definition.
const MOST_TABLES: usize = 1_000;

/// The tables that users made: all but those that hold global indexes, and shadow and retired ones.
pub(super) fn user_tables(state: &ClusterState) -> impl Iterator<Item = &v1::Table> {
    let has_name = |it: &v1::Lineage| !matches!(it.stage(), Stage::Shadow | Stage::Retired);
    let tables = state.tables.values().filter(|table| table.index_of == 0);
    tables.filter(move |table| table.lineage.as_ref().is_none_or(has_name))
}

/// The hidden tables that imports are filling, or were when they were cut off.
pub(crate) fn imports(state: &ClusterState) -> impl Iterator<Item = &v1::Table> {
    let is_import = |load: &v1::Load| load.kind() == v1::load::Kind::Import;
    user_tables(state).filter(move |table| table.load.as_ref().is_some_and(is_import))
}

pub(crate) fn create(state: &mut ClusterState, spec: TableSpec) -> Result<()> {
    let table = make_room(state, spec)?;
    define_new(state, &table)
}

/// Makes sure that a table may be created, and gives it its id.
pub(super) fn make_room(state: &mut ClusterState, spec: TableSpec) -> Result<Table> {
    // Whether the earlier import still runs cannot be told. If it does, it fails and leaves nothing.
    if spec
        .load
        .as_ref()
        .is_some_and(|it| it.kind == LoadKind::Import)
    {
        let earlier = imports(state).find(|table| table.name == spec.name);
        if earlier.is_some() {
            drop_table(state, &spec.name, None)?;
        }
    }
    check_name_is_free(state, &spec.name)?;
    if user_tables(state).count() >= MOST_TABLES {
        return Err(Error::limit(format!(
            "the cluster is at the limit of {MOST_TABLES} tables"
        )));
    }
    Table::new(new_id(state), 1, spec)
}

/// The answer to a request to create `spec`, given the table that has its name afterwards. That
/// may be another load's, above all when the request is a retry, and must not be handed to this one.
pub(crate) fn created(table: Arc<Table>, spec: &TableSpec) -> Result<Arc<Table>> {
    if spec.load.is_some() && table.spec().load != spec.load {
        let message = format!("another load has taken the name of table {}", spec.name);
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    Ok(table)
}

/// Letter case does not count, since SQL finds a table in any.
pub(super) fn check_name_is_free(state: &ClusterState, wanted: &str) -> Result<()> {
    let lower = wanted.to_lowercase();
    if let Some(view) = state.views.get(&lower) {
        let kind = view
            .files
            .as_ref()
            .map_or("a view", |_| "an external table");
        let message = format!("there is already {kind} {}", view.name);
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    let Some(table) = user_tables(state).find(|table| table.name.to_lowercase() == lower) else {
        return Ok(());
    };
    let name = &table.name;
    let why = if name != wanted {
        ", and names must differ in more than letter case"
    } else if table.load.is_some() {
        ", which is being loaded; `withy table drop` gives that up"
    } else {
        ""
    };
    let message = format!("there is already a table {name}{why}");
    Err(Error::new(Reason::AlreadyExists, message))
}

/// Hands out an id for a table or an index, which share one counter.
pub(super) fn new_id(state: &mut ClusterState) -> TableId {
    let settings = state.settings.get_or_insert_default();
    settings.last_table += 1;
    TableId(settings.last_table)
}

/// Defines a new table, and gives its ranges to the groups.
pub(super) fn define_new(state: &mut ClusterState, table: &Table) -> Result<()> {
    let ranges = first_ranges(state, table)?;
    define(state, table, ranges);
    Ok(())
}

/// The ranges of a new table, spread round-robin over the groups.
///
/// A range names its group by one of that group's hash partitions, so that it has exactly one owner
/// even if the group splits before it logs the change.
fn first_ranges(state: &mut ClusterState, table: &Table) -> Result<Vec<NewRange>> {
    let mut cuts = Vec::new();
    let mut owners = Vec::new();
    match table.partitioning() {
        Partitioning::Hash(_) | Partitioning::RoundRobin => {}
        // One range, for the group of replicated tables.
        Partitioning::Replicated => owners.push(None),
        Partitioning::Range(points) => {
            for point in points {
                cuts.push(table.encode_key_prefix([point.clone()])?);
            }
            let groups = state.groups.values();
            let buckets = groups.filter_map(|group| group.descriptor.as_ref()?.buckets.first());
            owners.extend(buckets.copied().map(Some));
        }
    }
    if owners.is_empty() {
        return Ok(Vec::new());
    }
    let starts = std::iter::once(Vec::new()).chain(cuts.clone());
    let ends = cuts.into_iter().map(Some).chain([None]);
    let settings = state.settings.get_or_insert_default();
    let mut ranges = Vec::new();
    for (start, end) in starts.zip(ends) {
        settings.last_range += 1;
        let range = v1::RangePartition {
            id: settings.last_range,
            table: table.id().0,
            start,
            end,
        };
        ranges.push(NewRange {
            bucket: owners[range.id as usize % owners.len()],
            range: Some(range),
        });
    }
    Ok(ranges)
}

pub(crate) fn cache_table(state: &mut ClusterState, name: &str, cached: bool) -> Result<()> {
    let table = table_to_change(state, name)?;
    table.check_published()?;
    if table.spec().cached != cached {
        define(state, &table.with_cached(cached), Vec::new());
    }
    Ok(())
}

/// Makes tables visible that were hidden while they were loaded. They are named by id, so that a
/// load cannot publish someone else's table that has taken the name of its own.
pub(crate) fn publish(state: &mut ClusterState, ids: &[u32]) -> Result<()> {
    for id in ids {
        let table = table_with_id(state, *id)?;
        if table.is_hidden() {
            define(state, &table.published(), Vec::new());
            state.settings.get_or_insert_default().load_beats.remove(id);
        }
    }
    Ok(())
}

/// Drops a table with its indexes and their builds. A load that gives up names its `hidden` table,
/// so that it can drop no other, nor its own once that is published.
pub(crate) fn drop_table(
    state: &mut ClusterState,
    name: &str,
    hidden: Option<TableId>,
) -> Result<()> {
    if hidden.is_none() && views::is_external(state, name) {
        return views::drop_all(state, &[name.to_owned()], false);
    }
    let table = table_to_change(state, name)?;
    if let Some(id) = hidden {
        table.check_still_loading(id)?;
    }
    views::check_unread(state, "table", name)?;
    reshapes::cancel(state, table.id())?;
    remove(state, table.id());
    Ok(())
}

/// Drops all of some tables, or none.
pub(crate) fn drop_tables(
    state: &mut ClusterState,
    names: &[String],
    if_exists: bool,
) -> Result<()> {
    for name in names {
        match drop_table(state, name, None) {
            Err(error) if if_exists && error.reason == Reason::TableNotFound => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

/// Takes a table out of the catalog, with its indexes, their builds and its counters.
pub(super) fn remove(state: &mut ClusterState, table: TableId) {
    let id = table.0;
    state.builds.retain(|_, build| build.table != id);
    state.trims.remove(&id);
    state
        .settings
        .get_or_insert_default()
        .load_beats
        .remove(&id);
    serials::take(state, table);
    let tables = state.tables.values();
    let doomed = tables.filter(|table| table.id == id || table.index_of == id);
    let doomed: Vec<_> = doomed.map(|table| TableId(table.id)).collect();
    for table in doomed {
        undefine(state, table);
    }
}

/// Shows that the query which fills a hidden table still runs, though it may have no rows yet.
pub(crate) fn beat(state: &mut ClusterState, table: TableId) {
    if imports(state).any(|it| it.id == table.0) {
        let beats = &mut state.settings.get_or_insert_default().load_beats;
        *beats.entry(table.0).or_default() += 1;
    }
}

pub(super) fn table_with_id(state: &ClusterState, id: u32) -> Result<Table> {
    match state.tables.get(&id) {
        Some(table) => Table::try_from(table.clone()),
        None => Err(Error::new(
            Reason::TableNotFound,
            format!("there is no table with the id {id}"),
        )),
    }
}

/// Finds a user's table by name. It refuses the built-in ones.
pub(super) fn table_to_change(state: &ClusterState, name: &str) -> Result<Table> {
    if name.is_empty() || name == "kv" {
        return Err(Error::invalid(
            "the table kv is built in, and cannot be changed, indexed or dropped",
        ));
    }
    let table = any_table(state, name)?;
    check_not_locks(&table)?;
    Ok(table)
}

/// Without the table of locks as it is, a lock could get a second holder or a lower fence.
pub(super) fn check_not_locks(table: &Table) -> Result<()> {
    if table.holds_locks() {
        let name = table.name();
        return Err(Error::invalid(format!(
            "the table {name} holds the locks, and cannot be changed, indexed or dropped"
        )));
    }
    Ok(())
}

/// Finds a user's table by name. An empty one means `kv`.
pub(super) fn any_table(state: &ClusterState, name: &str) -> Result<Table> {
    let name = if name.is_empty() { "kv" } else { name };
    match user_tables(state).find(|table| table.name == name) {
        Some(table) => Table::try_from(table.clone()),
        None if views::is_external(state, name) => Err(Error::invalid(format!(
            "{name} is an external table, which can only be read, replaced or dropped"
        ))),
        None if state.views.contains_key(&name.to_lowercase()) => Err(Error::invalid(format!(
            "{name} is a view, and not a table; SQL has DROP VIEW and CREATE OR REPLACE VIEW"
        ))),
        None => Err(Error::new(
            Reason::TableNotFound,
            format!("there is no table {name}"),
        )),
    }
}

/// Sets a table's definition. Only a new table has `ranges`.
pub(super) fn define(state: &mut ClusterState, table: &Table, ranges: Vec<NewRange>) {
    state.tables.insert(table.id().0, table.into());
    add_change(state, Kind::Define(table.into()), ranges);
}

/// Drops one definition. Returns whether there was one.
pub(super) fn undefine(state: &mut ClusterState, table: TableId) -> bool {
    let was_defined = state.tables.remove(&table.0).is_some();
    if was_defined {
        add_change(state, Kind::Drop(table.0), Vec::new());
    }
    was_defined
}

fn add_change(state: &mut ClusterState, kind: Kind, ranges: Vec<NewRange>) {
    let settings = state.settings.get_or_insert_default();
    settings.last_catalog_change += 1;
    let change = CatalogChange {
        number: settings.last_catalog_change,
        kind: Some(kind),
        ranges,
        ..CatalogChange::default()
    };
    state.catalog_changes.insert(change.number, change);
}

/// The number of the newest catalog change.
pub(crate) fn last_number(state: &ClusterState) -> u64 {
    let settings = state.settings.as_ref();
    settings.map_or(0, |settings| settings.last_catalog_change)
}

/// The number of the newest catalog change that every group with rows has reported.
pub(crate) fn number_everywhere(state: &ClusterState) -> u64 {
    let groups = state.groups.range(GroupId::REPLICATED.0..);
    let descriptors = groups.filter_map(|(_, group)| group.descriptor.as_ref());
    descriptors.map(|it| it.catalog_number).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use withy_model::{Column, Load, Type};

    use super::*;

    fn plain(name: &str) -> TableSpec {
        TableSpec::new(name, vec![Column::new("id", Type::Int)], &["id"])
    }

    fn hidden(name: &str) -> TableSpec {
        let mut spec = plain(name);
        spec.load = Some(Load {
            kind: LoadKind::Restore,
            id: "b1".to_owned(),
        });
        spec
    }

    fn imported(name: &str) -> TableSpec {
        let mut spec = plain(name);
        spec.load = Some(Load {
            kind: LoadKind::Import,
            id: "i1".to_owned(),
        });
        spec
    }

    fn with_kv() -> ClusterState {
        let mut state = ClusterState::default();
        state.settings.get_or_insert_default().last_table = TableId::KV.0;
        state
    }

    #[test]
    fn an_import_takes_its_name_from_an_earlier_import_and_from_nothing_else() {
        let mut state = with_kv();
        for spec in [imported("a"), hidden("b"), plain("c"), imported("a")] {
            create(&mut state, spec).unwrap();
        }
        assert_eq!(state.tables.keys().collect::<Vec<_>>(), [&3, &4, &5]);
        for spec in [plain("a"), hidden("a"), imported("b"), imported("c")] {
            let refusal = create(&mut state, spec).unwrap_err();
            assert_eq!(refusal.reason, Reason::AlreadyExists);
        }
    }

    #[test]
    fn an_import_is_never_answered_with_the_table_of_another() {
        let mut other = imported("a");
        other.load.as_mut().unwrap().id = "i2".to_owned();
        let answer = |found| {
            let table = Arc::new(Table::new(TableId(2), 1, found).unwrap());
            created(table, &imported("a"))
                .map_err(|error| error.reason)
                .err()
        };
        assert_eq!(answer(imported("a")), None);
        assert_eq!(answer(other), Some(Reason::AlreadyExists));
        assert_eq!(answer(plain("a")), Some(Reason::AlreadyExists));
    }

    #[test]
    fn a_load_drops_only_its_own_table_and_only_while_that_is_hidden() {
        let mut state = with_kv();
        for name in ["a", "a", "b"] {
            create(&mut state, imported(name)).unwrap();
        }
        publish(&mut state, &[4]).unwrap();
        for (name, id) in [("a", 2), ("b", 4)] {
            let refusal = drop_table(&mut state, name, Some(TableId(id))).unwrap_err();
            assert_eq!(refusal.reason, Reason::Refused);
        }
        drop_table(&mut state, "a", Some(TableId(3))).unwrap();
        assert_eq!(state.tables.keys().collect::<Vec<_>>(), [&4]);
    }

    #[test]
    fn publishing_gives_each_hidden_table_one_new_version() {
        let mut state = ClusterState::default();
        for (id, spec) in [(2, hidden("a")), (3, hidden("b")), (4, plain("c"))] {
            let table = Table::new(TableId(id), 1, spec).unwrap();
            define(&mut state, &table, Vec::new());
        }
        let refusal = publish(&mut state.clone(), &[2, 9]).unwrap_err();
        assert_eq!(refusal.reason, Reason::TableNotFound);
        publish(&mut state, &[2, 3, 4, 2]).unwrap();
        let tables: Vec<_> = state
            .tables
            .values()
            .map(|table| (table.version, table.load.is_some()))
            .collect();
        assert_eq!(tables, [(2, false), (2, false), (1, false)]);
    }
}
