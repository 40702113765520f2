//! Narrows a backup to what a restore was asked for.

use std::mem::take;

use withy_model::{Error, Reason, Result, limits};

use crate::backup::format::manifest::Manifest;
use crate::backup::format::view::resting_on;
use crate::backup::storage::Location;

/// Which parts of a backup to restore.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// The tables to restore, with their indexes and the views that read only them, and the functions that those call. Empty means all.
    pub tables: Vec<String>,
    /// The indexes to leave out.
    pub skip_indexes: Vec<String>,
    /// Another name for the one table of `tables`, so that it can stand beside the live one. Its indexes
    /// are named after it, and no view is restored.
    pub rename: Option<String>,
}

/// Refuses a name that the backup does not have.
pub(super) fn select(
    manifest: &mut Manifest,
    options: &RestoreOptions,
    location: &Location,
) -> Result<()> {
    if options.rename.is_some() && options.tables.len() != 1 {
        return Err(Error::invalid("--as needs exactly one --table"));
    }
    let Manifest {
        tables,
        views,
        functions,
        ..
    } = manifest;
    for name in &options.tables {
        if !tables.iter().any(|table| table.name == *name) {
            let is_view = views.iter().any(|view| view.name == *name);
            let hint = if is_view {
                "; that is a view, which comes with the tables that it reads"
            } else {
                ""
            };
            let message = format!("the backup at {location} has no table {name}{hint}");
            return Err(Error::new(Reason::TableNotFound, message));
        }
    }
    let mut unknown = options.skip_indexes.clone();
    for table in tables.iter_mut() {
        let new_name = options
            .rename
            .as_ref()
            .filter(|_| options.tables.contains(&table.name));
        table.indexes.retain_mut(|index| {
            let old = index.name.clone();
            if let Some(new_name) = new_name {
                index.name = format!("{new_name}_{old}");
            }
            let is_named = |name: &String| *name == old || *name == index.name;
            unknown.retain(|name| !is_named(name));
            !options.skip_indexes.iter().any(is_named)
        });
    }
    if let Some(name) = unknown.first() {
        let message = format!("the backup has no index {name}");
        return Err(Error::new(Reason::IndexNotFound, message));
    }
    if !options.tables.is_empty() {
        tables.retain(|table| options.tables.contains(&table.name));
        views.retain(|view| !view.reads_nothing());
        *views = resting_on(options.tables.iter().map(String::as_str), take(views)).0;
    }
    if let Some(new_name) = &options.rename {
        views.clear();
        tables[0].name.clone_from(new_name);
        let mut names = tables[0].indexes.iter().map(|index| &index.name);
        if let Some(long) = names.find(|name| name.len() > limits::NAME_BYTES) {
            return Err(Error::limit(format!(
                "the name of index {long} would be too long; give --as a shorter one"
            )));
        }
    }
    if !options.tables.is_empty() {
        functions.retain(|it| views.iter().any(|view| view.functions.contains(&it.name)));
    }
    Ok(())
}
