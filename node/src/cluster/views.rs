//! SQL views and external tables, as pure edits of the cluster's state. No group needs them, so they make no catalog change.
//!
//! Every source of a stored view exists and has the columns that the view uses, and no view reads itself.

use std::collections::BTreeSet;

use prost::Message;
use withy_model::{Column, Error, Reason, Result, View, limits};
use withy_proto::store::ClusterState;
use withy_proto::v1;

use super::{catalog, functions};

fn refused(message: String) -> Error {
    Error::new(Reason::Refused, message)
}

/// The names of all tables and views that a view reads, by way of other views too.
fn names_under<'a>(state: &'a ClusterState, view: &'a v1::View) -> BTreeSet<&'a str> {
    let mut found = BTreeSet::new();
    let mut pending = vec![view];
    while let Some(view) = pending.pop() {
        for source in &view.sources {
            if found.insert(source.name.as_str()) {
                pending.extend(state.views.get(&source.name.to_lowercase()));
            }
        }
    }
    found
}

/// The tables among those.
pub(crate) fn tables_under<'a>(state: &'a ClusterState, view: &'a v1::View) -> BTreeSet<&'a str> {
    let mut names = names_under(state, view);
    names.retain(|name| !state.views.contains_key(&name.to_lowercase()));
    names
}

/// Whether a view is an external table, or reads one.
pub(crate) fn reads_files(state: &ClusterState, view: &v1::View) -> bool {
    let under = names_under(state, view).into_iter();
    let under = under.filter_map(|name| state.views.get(&name.to_lowercase()));
    under.chain([view]).any(|it| it.files.is_some())
}

pub(super) fn is_external(state: &ClusterState, name: &str) -> bool {
    let view = state.views.get(&name.to_lowercase());
    view.is_some_and(|it| it.files.is_some())
}

/// Refuses `new` in place of `old` if what reads that would notice.
fn check_replaces(state: &ClusterState, old: &View, new: &View) -> Result<()> {
    if old.kind() != new.kind() {
        let message = format!(
            "the name is that of the {} {}; drop it first",
            old.kind(),
            old.name
        );
        return Err(Error::new(Reason::AlreadyExists, message));
    }
    if new.files.is_some() {
        let mut gone = old.columns.iter().filter(|it| !new.columns.contains(it));
        return gone.try_for_each(|column| check_unused(state, &old.name, &column.name));
    }
    if !new.columns.starts_with(&old.columns) {
        return Err(Error::invalid(format!(
            "view {} can only get more columns at its end; to change those that it has, drop it first",
            old.name
        )));
    }
    Ok(())
}

fn columns_of(state: &ClusterState, name: &str) -> Result<Vec<Column>> {
    if let Some(view) = state
        .views
        .get(&name.to_lowercase())
        .filter(|it| it.name == name)
    {
        return Ok(View::try_from(view.clone())?.columns);
    }
    let table = catalog::any_table(state, name)?;
    table.check_published()?;
    Ok(table.spec().columns.clone())
}

/// Stores a view. With `replaces`, one of its name may exist.
pub(crate) fn create(state: &mut ClusterState, mut view: View, replaces: bool) -> Result<()> {
    view.check()?;
    for source in &view.sources {
        let columns = columns_of(state, &source.name)?;
        let mut used = source.fields.iter().map(|field| &field.column);
        if let Some(gone) = used.find(|&name| columns.iter().all(|it| it.name != *name)) {
            let message = format!("{} has no column {gone}", source.name);
            return Err(Error::new(Reason::ColumnNotFound, message));
        }
    }
    if let Some(name) = view
        .functions
        .iter()
        .find(|it| !state.functions.contains_key(*it))
    {
        return Err(functions::missing(name));
    }
    let key = view.name.to_lowercase();
    match state.views.get(&key).filter(|_| replaces) {
        Some(old) => {
            let old = View::try_from(old.clone())?;
            check_replaces(state, &old, &view)?;
            view.name = old.name;
        }
        None => catalog::check_name_is_free(state, &view.name)?,
    }
    let view = v1::View::from(view);
    if names_under(state, &view).contains(view.name.as_str()) {
        return Err(Error::invalid(format!(
            "view {} would read itself",
            view.name
        )));
    }
    state.views.insert(key, view);
    if state
        .views
        .values()
        .map(Message::encoded_len)
        .sum::<usize>()
        > limits::ALL_VIEWS_BYTES
    {
        return Err(Error::limit(
            "the cluster's views and external tables are over the limit of 2 MiB together",
        ));
    }
    Ok(())
}

/// Drops views, which may read each other.
pub(crate) fn drop_all(state: &mut ClusterState, names: &[String], if_exists: bool) -> Result<()> {
    let mut dropped = Vec::new();
    for name in names {
        match state.views.remove(&name.to_lowercase()) {
            Some(view) => dropped.push(view),
            None if catalog::user_tables(state).any(|it| it.name.eq_ignore_ascii_case(name)) => {
                return Err(Error::invalid(format!("{name} is a table; use DROP TABLE")));
            }
            None if if_exists => {}
            None => {
                return Err(Error::new(
                    Reason::TableNotFound,
                    format!("there is no view {name}"),
                ));
            }
        }
    }
    dropped.iter().try_for_each(|view| {
        let kind = view.files.as_ref().map_or("view", |_| "table");
        check_unread(state, kind, &view.name)
    })
}

fn sources_named<'a>(
    state: &'a ClusterState,
    name: &'a str,
) -> impl Iterator<Item = (&'a str, &'a v1::view::Source)> {
    let views = state.views.values();
    let all = views.flat_map(|view| view.sources.iter().map(|source| (&*view.name, source)));
    all.filter(move |(_, source)| source.name == name)
}

/// Refuses to drop a table or a view that a view reads. `kind` says which it is.
pub(super) fn check_unread(state: &ClusterState, kind: &str, name: &str) -> Result<()> {
    match sources_named(state, name).next() {
        Some((view, _)) => Err(refused(format!(
            "view {view} needs {kind} {name}; drop the view first"
        ))),
        None => Ok(()),
    }
}

/// Refuses to drop or to retype a column that a view uses.
pub(super) fn check_unused(state: &ClusterState, table: &str, column: &str) -> Result<()> {
    let uses_it = |source: &v1::view::Source| source.fields.iter().any(|it| it.column == column);
    match sources_named(state, table).find(|(_, source)| uses_it(source)) {
        Some((view, _)) => Err(refused(format!(
            "view {view} needs the column {column} of table {table} as it is; drop the view first"
        ))),
        None => Ok(()),
    }
}

fn sources_mut<'a>(
    state: &'a mut ClusterState,
    table: &'a str,
) -> impl Iterator<Item = &'a mut v1::view::Source> {
    let all = state.views.values_mut().flat_map(|view| &mut view.sources);
    all.filter(move |source| source.name == table)
}

pub(super) fn follow_table(state: &mut ClusterState, old: &str, new: &str) {
    sources_mut(state, old).for_each(|source| new.clone_into(&mut source.name));
}

/// `renamed` has each column's old and new name.
pub(super) fn follow_columns(state: &mut ClusterState, table: &str, renamed: &[(&str, &str)]) {
    for field in sources_mut(state, table).flat_map(|source| &mut source.fields) {
        if let Some((_, new)) = renamed.iter().find(|(old, _)| *old == field.column) {
            (*new).clone_into(&mut field.column);
        }
    }
}
