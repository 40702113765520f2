//! Creating, changing and dropping tables, as edits of the cluster's state. Everything here is pure.
//!
//! An edit adds a numbered change, which the leader of each group then logs. It is kept until all have reported it.

use withy_model::{Column, Error, GroupId, Partitioning, Reason, Result, Table, TableId, TableSpec};
use withy_proto::store::catalog_change::{Kind, NewRange};
use withy_proto::store::{CatalogChange, ClusterState};
use withy_proto::v1;

/// Every node and every group holds every definition.
const MOST_TABLES: usize = 1_000;

pub(crate) fn create(state: &mut ClusterState, spec: TableSpec) -> Result<()> {
    let own = || state.tables.values().filter(|table| table.index_of == 0);
    // SQL finds a table in any letter case.
    let lower = spec.name.to_lowercase();
    if let Some(name) = own().map(|table| &table.name).find(|name| name.to_lowercase() == lower) {
        let why = if *name == spec.name { "" } else { ", and names must differ in more than letter case" };
        return Err(Error::new(Reason::AlreadyExists, format!("there is already a table {name}{why}")));
    }
    if own().count() >= MOST_TABLES {
        return Err(Error::limit(format!("the cluster is at the limit of {MOST_TABLES} tables")));
    }
    let table = Table::new(new_id(state), 1, spec)?;
    place(state, &table)
}

/// Tables and indexes share their ids.
pub(crate) fn new_id(state: &mut ClusterState) -> TableId {
    let settings = state.settings.get_or_insert_default();
    settings.last_table += 1;
    TableId(settings.last_table)
}

/// Defines a new table, and deals its ranges over the groups.
pub(crate) fn place(state: &mut ClusterState, table: &Table) -> Result<()> {
    let settings = state.settings.get_or_insert_default();
    let (cuts, homes) = match table.partitioning() {
        Partitioning::Hash(_) | Partitioning::RoundRobin => (Vec::new(), Vec::new()),
        Partitioning::Replicated => (Vec::new(), vec![None]),
        Partitioning::Range(points) => {
            let cuts = points.iter().map(|point| table.encode_key_prefix([point.clone()])).collect::<Result<_>>()?;
            let first_buckets = state.groups.values().filter_map(|group| group.descriptor.as_ref()?.buckets.first());
            (cuts, first_buckets.copied().map(Some).collect())
        }
    };
    let starts = std::iter::once(Vec::new()).chain(cuts.clone());
    let ranges =
        starts.zip(cuts.into_iter().map(Some).chain([None])).filter(|_| !homes.is_empty()).map(|(start, end)| {
            settings.last_range += 1;
            let range = v1::RangePartition { id: settings.last_range, table: table.id().0, start, end };
            NewRange { bucket: homes[range.id as usize % homes.len()], range: Some(range) }
        });
    let ranges = ranges.collect();
    define(state, table, ranges);
    Ok(())
}

pub(crate) fn add_column(state: &mut ClusterState, name: &str, column: Column, now_micros: i64) -> Result<()> {
    let table = changeable(state, name)?;
    table.check_published()?;
    define(state, &table.with_column(column, now_micros)?, Vec::new());
    Ok(())
}

pub(crate) fn cache_table(state: &mut ClusterState, name: &str, cached: bool) -> Result<()> {
    let table = changeable(state, name)?;
    table.check_published()?;
    if table.spec().cached != cached {
        define(state, &table.with_cached(cached), Vec::new());
    }
    Ok(())
}

/// The tables are named by id, so that a load cannot publish another's table that has taken the name of its own.
pub(crate) fn publish(state: &mut ClusterState, ids: &[u32]) -> Result<()> {
    for id in ids {
        let Some(message) = state.tables.get(id) else {
            return Err(Error::new(Reason::TableNotFound, format!("there is no table with the id {id}")));
        };
        if message.load.is_some() {
            let table = Table::try_from(message.clone())?;
            define(state, &table.published(), Vec::new());
        }
    }
    Ok(())
}

pub(crate) fn drop_table(state: &mut ClusterState, name: &str) -> Result<()> {
    let id = changeable(state, name)?.id().0;
    state.builds.retain(|_, build| build.table != id);
    for (dropped, _) in
        state.tables.extract_if(.., |_, table| id == table.id || id == table.index_of).collect::<Vec<_>>()
    {
        announce(state, Kind::Drop(dropped), Vec::new());
    }
    Ok(())
}

pub(crate) fn changeable(state: &ClusterState, name: &str) -> Result<Table> {
    if name.is_empty() || name == "kv" {
        return Err(Error::invalid("the table kv is built in, and cannot be changed, indexed or dropped"));
    }
    let table = state.tables.values().find(|table| table.name == name && table.index_of == 0).cloned();
    table.ok_or_else(|| Error::new(Reason::TableNotFound, format!("there is no table {name}")))?.try_into()
}

pub(crate) fn define(state: &mut ClusterState, table: &Table, ranges: Vec<NewRange>) {
    state.tables.insert(table.id().0, table.into());
    announce(state, Kind::Define(table.into()), ranges);
}

pub(crate) fn announce(state: &mut ClusterState, kind: Kind, ranges: Vec<NewRange>) {
    let settings = state.settings.get_or_insert_default();
    settings.last_catalog_change += 1;
    let number = settings.last_catalog_change;
    state.catalog_changes.insert(number, CatalogChange { number, kind: Some(kind), ranges });
}

/// The last change that every group has reported.
pub(crate) fn number_everywhere(state: &ClusterState) -> u64 {
    let groups = state.groups.range(GroupId::REPLICATED.0..).filter_map(|(_, group)| group.descriptor.as_ref());
    groups.map(|descriptor| descriptor.catalog_number).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use withy_model::{Load, LoadKind, Type};

    use super::*;

    fn plain(name: &str) -> TableSpec {
        TableSpec::new(name, vec![Column::new("id", Type::Int)], &["id"])
    }

    fn hidden(name: &str) -> TableSpec {
        let mut spec = plain(name);
        spec.load = Some(Load { kind: LoadKind::Restore, id: "b1".to_owned() });
        spec
    }

    #[test]
    fn publishing_gives_each_hidden_table_one_new_version() {
        let mut state = ClusterState::default();
        for (id, spec) in [(2, hidden("a")), (3, hidden("b")), (4, plain("c"))] {
            define(&mut state, &Table::new(TableId(id), 1, spec).unwrap(), Vec::new());
        }
        assert_eq!(publish(&mut state.clone(), &[2, 9]).unwrap_err().reason, Reason::TableNotFound);
        publish(&mut state, &[2, 3, 4, 2]).unwrap();
        let tables: Vec<_> = state.tables.values().map(|table| (table.version, table.load.is_some())).collect();
        assert_eq!(tables, [(2, false), (2, false), (1, false)]);
    }
}
