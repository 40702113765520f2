//! Creating and dropping indexes, as pure edits of the cluster's state.
//!
//! An index is built online. Every group first logs the new definition, and from then on writes
//! keep the index exact. `control::IndexBuilder` then backfills the entry of each row, in the same
//! way as a write does. An index is read only once it has no `Build` in the state.

use withy_model::{Error, Index, IndexSpec, Reason, Result, Table, TableId};
use withy_proto::store::{Build, ClusterState};
use withy_proto::v1;

use super::{catalog, reshapes};

/// The rows a second that a build backfills, unless it is given a rate.
pub(crate) const DEFAULT_RATE_ROWS: u32 = 50_000;
/// The failed builds that stay in the state, for whoever waits for them.
const KEPT_FAILURES: usize = 16;

/// The error for an index that does not exist.
pub(crate) fn missing(name: &str) -> Error {
    let name: String = name.chars().take(60).collect();
    Error::new(Reason::IndexNotFound, format!("there is no index {name}"))
}

/// The table of an index, and the index's id.
fn find(state: &ClusterState, name: &str) -> Result<(Table, TableId)> {
    for table in catalog::user_tables(state) {
        if let Some(index) = table.indexes.iter().find(|index| index.name == name) {
            return Ok((Table::try_from(table.clone())?, TableId(index.id)));
        }
    }
    Err(missing(name))
}

/// Defines an index, and adds its build.
pub(crate) fn create(state: &mut ClusterState, spec: IndexSpec, rate_rows: u32) -> Result<()> {
    if find(state, &spec.name).is_ok() {
        let message = format!("there is already an index {}", spec.name);
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    let table = catalog::table_to_change(state, &spec.table)?;
    // A restore builds the indexes of its own hidden tables. So does an import for a stand-in, after
    // its last block, since blocks could not keep one.
    if table.is_being_imported() && !table.is_stand_in() {
        table.check_published()?;
    }
    reshapes::check_idle(state, &table)?;
    // An earlier build under this name may have left its failure.
    state.builds.retain(|_, build| build.name != spec.name);
    define(state, &table, spec, rate_rows)
}

/// Adds an index to `table`, and its build.
pub(super) fn define(
    state: &mut ClusterState,
    table: &Table,
    spec: IndexSpec,
    rate_rows: u32,
) -> Result<()> {
    let name = spec.name.clone();
    let id = catalog::new_id(state);
    let table = table.with_index(id, spec)?;
    if let Some(index) = table.index(id).filter(|index| !index.is_local()) {
        catalog::define_new(state, index.entries())?;
    }
    catalog::define(state, &table, Vec::new());
    let build = Build {
        name,
        table: table.id().0,
        catalog_number: catalog::last_number(state),
        rate_rows,
        ..Build::default()
    };
    state.builds.insert(id.0, build);
    Ok(())
}

/// Refuses a table that has an index which is being built or dropped.
pub(super) fn check_ready(state: &ClusterState, table: &Table) -> Result<()> {
    let Some(build) = state.builds.values().find(|it| it.table == table.id().0) else {
        return Ok(());
    };
    let name = &build.name;
    let message = format!("index {name} is being built or dropped; wait for that");
    Err(Error::new(Reason::IndexNotReady, message))
}

/// Defines an index on a table that the same edit has made, so that there is nothing to build.
pub(crate) fn create_empty(state: &mut ClusterState, spec: IndexSpec) -> Result<()> {
    let name = spec.name.clone();
    create(state, spec, 0)?;
    state.builds.retain(|_, build| build.name != name);
    Ok(())
}

/// Drops an index, or begins to.
///
/// A global index that is ready goes in two steps, of which `control::IndexBuilder` takes the
/// second. Its entries go first, so that no lookup can still read them once writes stop keeping
/// them exact.
pub(crate) fn begin_drop(state: &mut ClusterState, name: &str) -> Result<()> {
    let (table, id) = find(state, name)?;
    reshapes::check_idle(state, &table)?;
    let is_building = state.builds.get(&id.0).is_some_and(|build| !build.dropping);
    // Nothing has read an index that is still being built. A local index's entries lie with their
    // rows, so each group drops them together with the definition.
    if is_building || table.index(id).is_some_and(Index::is_local) {
        return remove(state, id, None);
    }
    if catalog::undefine(state, id) {
        let build = Build {
            name: name.to_owned(),
            table: table.id().0,
            catalog_number: catalog::last_number(state),
            dropping: true,
            ..Build::default()
        };
        state.builds.insert(id.0, build);
    }
    Ok(())
}

/// Takes an index out of the catalog. If its build failed, `failure` is kept for whoever waits.
pub(crate) fn remove(state: &mut ClusterState, id: TableId, failure: Option<Error>) -> Result<()> {
    let has_index = |table: &&v1::Table| table.indexes.iter().any(|index| index.id == id.0);
    let indexed = state.tables.values().find(has_index).cloned();
    if let Some(table) = indexed {
        let table = Table::try_from(table)?;
        catalog::define(state, &table.without_index(id), Vec::new());
    }
    catalog::undefine(state, id);
    let build = state.builds.remove(&id.0);
    if let Some((build, failure)) = build.zip(failure) {
        let failed = Build {
            name: build.name,
            failure: Some(failure.into()),
            ..Build::default()
        };
        state.builds.insert(id.0, failed);
    }
    forget_old_failures(state);
    Ok(())
}

fn forget_old_failures(state: &mut ClusterState) {
    let failed = state.builds.iter().filter(|(_, it)| it.failure.is_some());
    let newest_first: Vec<u32> = failed.map(|(&id, _)| id).rev().collect();
    for id in newest_first.iter().skip(KEPT_FAILURES) {
        state.builds.remove(id);
    }
}

/// An index with the progress of its build, as clients are shown it.
pub(crate) fn describe(state: &ClusterState, index: &Index) -> v1::Index {
    let build = state.builds.get(&index.id().0);
    let stage = match build {
        None => "ready",
        Some(build) if build.dropping => "dropping",
        Some(build) if build.paused => "paused",
        Some(_) => "building",
    };
    v1::Index {
        id: index.id().0,
        state: stage.to_owned(),
        rows_done: build.map_or(0, |build| build.rows_done),
        rows_total: build.map_or(0, |build| build.rows_total),
        ..index.spec().clone().into()
    }
}
