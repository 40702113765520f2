//! Replacing all rows of a table at one instant, as pure edits of the cluster's state.
//!
//! An import fills a hidden *stand-in*, and builds its indexes. The swap then drops the table, and gives the stand-in
//! its name and its origin. As with TRUNCATE, no group defines the one before all have dropped the other.

use withy_model::{Error, Lineage, Load, Reason, Result, Table, TableId};
use withy_proto::store::ClusterState;

use super::truncate::same_ranges;
use super::{catalog, indexes, reshapes, retention};

/// The table of this name, if it is still as its replacement was made for.
fn table_to_replace(state: &ClusterState, name: &str, expected: (TableId, u32)) -> Result<Table> {
    let table = catalog::table_to_change(state, name)?;
    table.check_published()?;
    reshapes::check_idle(state, &table)?;
    indexes::check_ready(state, &table)?;
    if (table.id(), table.version()) != expected {
        let message = format!(
            "table {name} was changed while its new rows were loaded; run the import again"
        );
        return Err(Error::new(Reason::TableChanged, message));
    }
    Ok(table)
}

/// `expected` is the table's id and version. An earlier stand-in is dropped.
pub(crate) fn create(
    state: &mut ClusterState,
    name: &str,
    expected: (TableId, u32),
    load: Load,
) -> Result<()> {
    let old = table_to_replace(state, name, expected)?;
    let mut spec = old.stand_in();
    spec.load = Some(load);
    let table = catalog::make_room(state, spec)?;
    match same_ranges(state, &old, table.id()) {
        Some(ranges) => catalog::define(state, &table, ranges),
        None => catalog::define_new(state, &table)?,
    }
    Ok(())
}

pub(crate) fn swap(
    state: &mut ClusterState,
    name: &str,
    expected: (TableId, u32),
    stand_in: TableId,
) -> Result<()> {
    let old = table_to_replace(state, name, expected)?;
    let new = catalog::table_with_id(state, stand_in.0)?;
    new.check_still_loading(stand_in)?;
    indexes::check_ready(state, &new)?;
    let mut spec = new.spec().clone();
    spec.load = None;
    let mut pairs = new.indexes().iter().zip(old.indexes());
    if spec != old.stand_in()
        || new.indexes().len() != old.indexes().len()
        || pairs.any(|(new_index, index)| {
            *new_index.spec() != index.spec().for_stand_in(&new, index.id())
        })
    {
        return Err(Error::invalid(format!(
            "table {} lacks the columns or the indexes of table {name}",
            new.name()
        )));
    }
    spec.name = old.name().to_owned();
    spec.history = old.spec().history;
    spec.lineage = Lineage {
        origin: Some(old.origin()),
        dropped: Vec::new(),
        ..old.spec().lineage.clone()
    };
    let named = new
        .indexes()
        .iter()
        .zip(old.indexes())
        .map(|(new, old)| (new.id(), old.spec().clone()));
    let table = Table::new(stand_in, new.version().max(old.version()) + 1, spec)?
        .restore(named.collect(), None)?;

    catalog::remove(state, old.id());
    let number = catalog::last_number(state) + 1;
    for index in table.indexes().iter().filter(|it| !it.is_local()) {
        catalog::define(state, index.entries(), Vec::new());
    }
    catalog::define(state, &table, Vec::new());
    if let Some(change) = state.catalog_changes.get_mut(&number) {
        change.waits = true;
    }
    retention::hand_over_watches(state, old.id(), stand_in);
    Ok(())
}
