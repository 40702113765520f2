//! Creating and dropping indexes, as edits of the cluster's state, and the job that does the rest.
//!
//! Every group first logs the new definition, and from then on writes keep the index exact. The job then puts the
//! entry of each row, in the same way as a write does, and only after that is the index read.

pub(crate) mod builder;

use withy_model::{Error, Index, IndexSpec, Reason, Result, Table, TableId};
use withy_proto::store::catalog_change::Kind;
use withy_proto::store::{Build, ClusterState};
use withy_proto::v1;

use crate::catalog;

pub(crate) const DEFAULT_RATE_ROWS: u32 = 50_000;
const KEPT_FAILURES: usize = 16;

pub(crate) fn missing(name: &str) -> Error {
    let name: String = name.chars().take(60).collect();
    Error::new(Reason::IndexNotFound, format!("there is no index {name}"))
}

/// The table of an index, and the index's id.
fn find(state: &ClusterState, name: &str) -> Result<(Table, TableId)> {
    let mut all = state.tables.values().flat_map(|table| table.indexes.iter().map(move |index| (table, index)));
    let (table, index) = all.find(|(_, index)| index.name == name).ok_or_else(|| missing(name))?;
    Ok((table.clone().try_into()?, TableId(index.id)))
}

fn last_change(state: &ClusterState) -> u64 {
    state.settings.as_ref().map_or(0, |settings| settings.last_catalog_change)
}

pub(crate) fn create(state: &mut ClusterState, spec: IndexSpec, rate_rows: u32) -> Result<()> {
    if find(state, &spec.name).is_ok() {
        return Err(Error::new(Reason::AlreadyExists, format!("there is already an index {}", spec.name)));
    }
    let (table, name) = (catalog::changeable(state, &spec.table)?, spec.name.clone());
    let id = catalog::new_id(state);
    let table = table.with_index(id, spec)?;
    if let Some(index) = table.index(id).filter(|index| !index.is_local()) {
        catalog::place(state, index.entries())?;
    }
    catalog::define(state, &table, Vec::new());
    state.builds.retain(|_, build| build.name != name);
    let build = Build { name, table: table.id().0, catalog_number: last_change(state), rate_rows, ..Build::default() };
    state.builds.insert(id.0, build);
    Ok(())
}

/// The entries go first, so that no lookup can still read them once writes stop keeping them exact.
pub(crate) fn begin_drop(state: &mut ClusterState, name: &str) -> Result<()> {
    let (table, id) = find(state, name)?;
    // Nothing has read an index that is not ready, and a local one goes together with its rows' definition.
    if state.builds.get(&id.0).is_some_and(|build| !build.dropping) || table.index(id).is_some_and(Index::is_local) {
        remove(state, id, None)?;
    } else if state.tables.remove(&id.0).is_some() {
        catalog::announce(state, Kind::Drop(id.0), Vec::new());
        let (name, catalog_number) = (name.to_owned(), last_change(state));
        state
            .builds
            .insert(id.0, Build { name, table: table.id().0, catalog_number, dropping: true, ..Build::default() });
    }
    Ok(())
}

/// Takes an index out of the catalog, and keeps the failure of its build for whoever waits for it.
fn remove(state: &mut ClusterState, id: TableId, failure: Option<Error>) -> Result<()> {
    let table = state.tables.values().find(|table| table.indexes.iter().any(|index| index.id == id.0));
    if let Some(table) = table.cloned().map(Table::try_from).transpose()? {
        catalog::define(state, &table.without_index(id), Vec::new());
    }
    if state.tables.remove(&id.0).is_some() {
        catalog::announce(state, Kind::Drop(id.0), Vec::new());
    }
    if let Some((build, failure)) = state.builds.remove(&id.0).zip(failure) {
        state.builds.insert(id.0, Build { name: build.name, failure: Some(failure.into()), ..Build::default() });
    }
    let failed: Vec<_> = state.builds.iter().filter(|(_, build)| build.failure.is_some()).map(|(&id, _)| id).collect();
    failed.iter().rev().skip(KEPT_FAILURES).for_each(|id| drop(state.builds.remove(id)));
    Ok(())
}

pub(crate) fn describe(state: &ClusterState, index: &Index) -> v1::Index {
    let build = state.builds.get(&index.id().0);
    let state = build.map_or("ready", |build| if build.dropping { "dropping" } else { "building" }).to_owned();
    let (rows_done, rows_total) = build.map_or((0, 0), |build| (build.rows_done, build.rows_total));
    v1::Index { id: index.id().0, state, rows_done, rows_total, ..index.spec().clone().into() }
}
