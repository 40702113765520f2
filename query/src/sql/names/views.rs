//! Putting a view's query in place of its name.
//!
//! Inside that query each table gets an alias with a list of columns. The list gives those that the view
//! uses the names that they had when it was made, and puts all others out of its reach.

use datafusion::sql::sqlparser::ast::{Query, Statement, TableAlias, TableAliasColumnDef};
use withy_model::{Error, Reason, Result, View, ViewSource, limits};

use super::namespace::Relation;
use super::syntax::{fold_case, quoted};
use crate::plan::Scope;
use crate::sql::{clauses, depth, text, write};

/// The queries of all views of a statement, each counted once for every use.
const MOST_BYTES: usize = 4 * limits::SQL_BYTES;

/// The start of the name for a column that is out of a view's reach. No user's name has a control character.
pub(crate) const UNUSED: &str = "\u{1}unused";

struct OpenView {
    name: String,
    sources: Vec<ViewSource>,
    /// How many tables of WITH lie around it.
    outer_tables: usize,
    /// That of its query, and of all around it.
    depth: usize,
}

/// The views that are being bound, the innermost last.
pub(super) struct Expansion {
    open: Vec<OpenView>,
    statement_depth: usize,
    bytes: usize,
}

impl Expansion {
    pub fn new(scope: &Scope) -> Self {
        Self {
            open: Vec::new(),
            statement_depth: scope.depth,
            bytes: 0,
        }
    }

    pub fn outer_tables(&self) -> usize {
        self.open.last().map_or(0, |it| it.outer_tables)
    }

    /// What a table's name stands for in the innermost view. `None` outside any.
    pub fn source(&self, name: &str) -> Result<Option<ViewSource>> {
        let Some(view) = self.open.last() else {
            return Ok(None);
        };
        let source = view.sources.iter().find(|it| it.alias == name);
        let message = || format!("view {} has no source {name}", view.name);
        source
            .cloned()
            .map(Some)
            .ok_or_else(|| Error::new(Reason::TableNotFound, message()))
    }

    /// Parses a view's query, which is to be bound next.
    pub fn enter(&mut self, view: &View, outer_tables: usize, scope: &Scope) -> Result<Box<Query>> {
        self.bytes += view.query.len();
        if self.bytes > MOST_BYTES {
            return Err(Error::limit(
                "with each use of its views, the statement is over the limit of 1 MiB",
            ));
        }
        let parsed = text::parse(&view.query, &[])?;
        let depth = parsed.depth + self.open.last().map_or(self.statement_depth, |it| it.depth);
        if depth > limits::SQL_DEPTH {
            return Err(depth::too_deep().context("with its views"));
        }
        clauses::check(&parsed.statement, &scope.context.state)?;
        self.open.push(OpenView {
            name: view.name.clone(),
            sources: view.sources.clone(),
            outer_tables,
            depth,
        });
        match parsed.statement {
            Statement::Query(query) if !write::has_locks(&query) => Ok(query),
            _ => Err(Error::invalid(format!(
                "view {} is no plain SELECT",
                view.name
            ))),
        }
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }
}

pub(super) fn relation_of(view: &View) -> Relation {
    let names = view.columns.iter().map(|it| it.name.to_lowercase());
    // A view's columns have only the nearest of withy's types.
    let typed = view.columns.iter().filter(|_| view.files.is_some());
    Relation {
        types: typed.map(|it| it.ty).collect(),
        ..Relation::new(view.name.to_lowercase(), Some(names.collect()))
    }
}

/// Makes `alias` list all columns of a table or a view, and returns what a query sees under it. With a
/// `source`, that is only its fields.
pub(super) fn rename(
    stored: Relation,
    source: Option<&ViewSource>,
    alias: &mut TableAlias,
) -> Result<Relation> {
    let Some(present) = stored.columns else {
        return Ok(Relation::new(fold_case(&alias.name), None));
    };
    let mut given = alias.columns.iter().map(|column| fold_case(&column.name));
    let mut seen = Relation::new(fold_case(&alias.name), Some(Vec::new()));
    let mut listed = Vec::new();
    for (place, column) in present.iter().enumerate() {
        let name = match source {
            Some(source) => {
                let field = source
                    .fields
                    .iter()
                    .find(|it| it.column.to_lowercase() == *column);
                field.map(|it| it.alias.clone())
            }
            None => Some(column.clone()),
        };
        let Some(name) = name.map(|own| given.next().unwrap_or(own)) else {
            listed.push(format!("{UNUSED}{place}"));
            continue;
        };
        seen.columns
            .iter_mut()
            .for_each(|all| all.push(name.clone()));
        seen.types.extend(stored.types.get(place));
        seen.key
            .extend(stored.key.contains(column).then(|| name.clone()));
        listed.push(name);
    }
    if given.next().is_some() {
        return Err(Error::invalid(format!(
            "the alias {} names too many columns",
            alias.name.value
        )));
    }
    // A view must outlast a change of key.
    if source.is_some() {
        seen.key.clear();
    }
    let column = |name: &String| TableAliasColumnDef {
        name: quoted(name),
        data_type: None,
    };
    alias.columns = listed.iter().map(column).collect();
    Ok(seen)
}
