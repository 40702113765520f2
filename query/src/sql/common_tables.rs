//! Checks on common tables (CTEs), which DataFusion inlines at each use.
//!
//! A chain of tables that each use the one before twice makes a plan that doubles with each. So the
//! plan's size is bounded here, from the syntax, before it is made.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, Statement, TableFactor, Visit, Visitor,
};
use withy_model::{Error, Result};

use super::names::is_subquery;
use crate::plan::{MOST_OPERATORS, Reused, too_many_operators};

/// The most that inlining may copy in all, counting copies into common tables that end up unused.
const MOST_COPIED: Size = Size {
    operators: 1 << 16,
    expressions: 1 << 20,
};

/// Refuses a statement that would be too large, and returns the common tables that may run more
/// than once.
pub(super) fn check(statement: &Statement) -> Result<Reused> {
    let mut checker = Checker::default();
    statement
        .visit(&mut checker)
        .break_value()
        .map_or(Ok(checker.reused), Err)
}

/// A lower bound on the size of a plan.
#[derive(Clone, Copy, Default)]
struct Size {
    operators: usize,
    expressions: usize,
}

impl Size {
    fn grow(&mut self, more: Self) {
        self.operators += more.operators;
        self.expressions += more.expressions;
    }
}

struct CommonTable {
    name: String,
    /// Its size with the common tables that it uses inlined.
    size: Size,
    is_used: bool,
}

/// A query that is being visited.
#[derive(Default)]
struct OpenQuery {
    size: Size,
    /// The common tables whose own queries have not ended yet. They are visited in order, before
    /// all else in the query.
    awaited: VecDeque<String>,
    tables: Vec<CommonTable>,
    is_recursive: bool,
}

#[derive(Default)]
struct Checker {
    /// The innermost is last.
    open: Vec<OpenQuery>,
    copied: Size,
    reused: Reused,
    /// How many of the open subqueries may run once for each outer row.
    subqueries: usize,
}

impl Checker {
    /// Adds to the size of the innermost query.
    fn add(&mut self, more: Size) -> ControlFlow<Error> {
        let Some(OpenQuery { size, .. }) = self.open.last_mut() else {
            return Continue(());
        };
        size.grow(more);
        if size.operators > MOST_OPERATORS {
            Break(too_many_operators())
        } else {
            Continue(())
        }
    }

    fn add_operator(&mut self) -> ControlFlow<Error> {
        self.add(Size {
            operators: 1,
            expressions: 0,
        })
    }

    fn find(&mut self, name: &ObjectName) -> Option<&mut CommonTable> {
        let [part] = &name.0[..] else { return None };
        let name = part.as_ident()?.value.to_lowercase();
        self.open
            .iter_mut()
            .rev()
            .flat_map(|query| &mut query.tables)
            .find(|table| table.name == name)
    }
}

impl Visitor for Checker {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let awaited = tables
            .map(|table| table.alias.name.value.to_lowercase())
            .collect();
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.open.push(OpenQuery {
            awaited,
            is_recursive,
            ..OpenQuery::default()
        });
        Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        let size = self.open.pop().unwrap_or_default().size;
        if let Some(outer) = self.open.last_mut()
            && let Some(name) = outer.awaited.pop_front()
        {
            outer.tables.push(CommonTable {
                name,
                size,
                is_used: false,
            });
            return Continue(());
        }
        self.add(size)
    }

    fn pre_visit_select(&mut self, _: &Select) -> ControlFlow<Error> {
        self.add_operator()
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Error> {
        let Some(table) = self.find(name) else {
            return self.add_operator();
        };
        let size = table.size;
        let own_name = table.name.clone();
        let was_used = std::mem::replace(&mut table.is_used, true);
        if was_used {
            self.reused.copied.insert(own_name.clone());
        }
        let is_in_recursion = self
            .open
            .iter()
            .any(|query| query.is_recursive && !query.awaited.is_empty());
        if self.subqueries > 0 || is_in_recursion {
            self.reused.repeated.insert(own_name);
        }
        self.copied.grow(size);
        if self.copied.operators > MOST_COPIED.operators
            || self.copied.expressions > MOST_COPIED.expressions
        {
            return Break(Error::limit(
                "with a copy of a common table at each use, the statement is too large",
            ));
        }
        self.add(size)
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        self.subqueries += usize::from(matches!(table, TableFactor::Derived { lateral: true, .. }));
        Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        self.subqueries -= usize::from(matches!(table, TableFactor::Derived { lateral: true, .. }));
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.subqueries -= usize::from(is_subquery(expr));
        Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        self.subqueries += usize::from(is_subquery(expr));
        self.add(Size {
            operators: 0,
            expressions: 1,
        })
    }
}
