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
    if state.tables.values().any(|table| table.name == spec.name) {
        return Err(Error::new(Reason::AlreadyExists, format!("there is already a table {}", spec.name)));
    }
    if state.tables.len() >= MOST_TABLES {
        return Err(Error::limit(format!("the cluster is at the limit of {MOST_TABLES} tables")));
    }
    let settings = state.settings.get_or_insert_default();
    settings.last_table += 1;
    let table = Table::new(TableId(settings.last_table), 1, spec)?;
    let (cuts, homes) = match table.partitioning() {
        Partitioning::Hash(_) | Partitioning::RoundRobin => return define(state, &table, Vec::new()),
        Partitioning::Replicated => (Vec::new(), vec![None]),
        Partitioning::Range(points) => {
            let cuts = points.iter().map(|point| table.encode_key_prefix([point.clone()])).collect::<Result<_>>()?;
            let first_buckets = state.groups.values().filter_map(|group| group.descriptor.as_ref()?.buckets.first());
            (cuts, first_buckets.copied().map(Some).collect())
        }
    };
    let starts = std::iter::once(Vec::new()).chain(cuts.clone());
    let ranges = starts.zip(cuts.into_iter().map(Some).chain([None])).map(|(start, end)| {
        settings.last_range += 1;
        let range = v1::RangePartition { id: settings.last_range, table: table.id().0, start, end };
        NewRange { bucket: homes[range.id as usize % homes.len()], range: Some(range) }
    });
    let ranges = ranges.collect();
    define(state, &table, ranges)
}

pub(crate) fn add_column(state: &mut ClusterState, name: &str, column: Column, now_micros: i64) -> Result<()> {
    define(state, &changeable(state, name)?.with_column(column, now_micros)?, Vec::new())
}

pub(crate) fn drop_table(state: &mut ClusterState, name: &str) -> Result<()> {
    let id = changeable(state, name)?.id().0;
    state.tables.remove(&id);
    announce(state, Kind::Drop(id), Vec::new());
    Ok(())
}

fn changeable(state: &ClusterState, name: &str) -> Result<Table> {
    if name.is_empty() || name == "kv" {
        return Err(Error::invalid("the table kv is built in, and cannot be changed or dropped"));
    }
    let table = state.tables.values().find(|table| table.name == name).cloned();
    table.ok_or_else(|| Error::new(Reason::TableNotFound, format!("there is no table {name}")))?.try_into()
}

fn define(state: &mut ClusterState, table: &Table, ranges: Vec<NewRange>) -> Result<()> {
    state.tables.insert(table.id().0, table.into());
    announce(state, Kind::Define(table.into()), ranges);
    Ok(())
}

fn announce(state: &mut ClusterState, kind: Kind, ranges: Vec<NewRange>) {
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
