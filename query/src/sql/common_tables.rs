//! Checks on the common tables of WITH, of which DataFusion puts a copy into the plan at each use.
//!
//! Tables that each use the one before twice make a plan that doubles with each, so its size is worked out here before
//! it is made. And each copy runs by itself, so two copies of a table that calls `random()` would differ.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, Statement, Visit, Visitor};
use withy_model::{Error, Result};

use crate::query::{MOST_OPERATORS, too_many_operators};

/// The most that planning copies in all, also into common tables that end up unused.
const MOST_COPIED: Size = Size { operators: 1 << 16, expressions: 1 << 20 };

/// `state` tells which functions are volatile.
pub(super) fn check(statement: &Statement, state: &SessionState) -> Result<()> {
    let mut checker = Checker { state, open: Vec::new(), copied: Size::default() };
    statement.visit(&mut checker).break_value().map_or(Ok(()), Err)
}

/// A plan has at least this much.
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

/// What a query holds once its common tables are copied in.
#[derive(Clone, Default)]
struct Contents {
    size: Size,
    volatile_function: Option<String>,
}

struct CommonTable {
    name: String,
    contents: Contents,
    is_used: bool,
}

/// A query that is being visited.
#[derive(Default)]
struct OpenQuery {
    contents: Contents,
    /// Its common tables whose own queries have not ended yet. Those are visited in order, before all else in it.
    awaited: VecDeque<String>,
    tables: Vec<CommonTable>,
}

struct Checker<'a> {
    state: &'a SessionState,
    /// The innermost is last.
    open: Vec<OpenQuery>,
    copied: Size,
}

impl Checker<'_> {
    /// Adds to the innermost query.
    fn add(&mut self, size: Size, volatile_function: Option<String>) -> ControlFlow<Error> {
        let Some(OpenQuery { contents, .. }) = self.open.last_mut() else { return Continue(()) };
        contents.size.grow(size);
        contents.volatile_function = contents.volatile_function.take().or(volatile_function);
        if contents.size.operators > MOST_OPERATORS { Break(too_many_operators()) } else { Continue(()) }
    }

    fn add_operator(&mut self) -> ControlFlow<Error> {
        self.add(Size { operators: 1, expressions: 0 }, None)
    }

    fn volatile_function(&self, expr: &Expr) -> Option<String> {
        let Expr::Function(call) = expr else { return None };
        let name = call.name.0.last()?.as_ident()?.value.to_lowercase();
        let function = self.state.scalar_functions().get(&name)?;
        (function.signature().volatility == Volatility::Volatile).then_some(name)
    }

    fn find(&mut self, name: &ObjectName) -> Option<&mut CommonTable> {
        let [part] = &name.0[..] else { return None };
        let name = part.as_ident()?.value.to_lowercase();
        self.open.iter_mut().rev().flat_map(|query| &mut query.tables).find(|table| table.name == name)
    }
}

impl Visitor for Checker<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        let awaited = tables.map(|table| table.alias.name.value.to_lowercase()).collect();
        self.open.push(OpenQuery { awaited, ..OpenQuery::default() });
        Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<Error> {
        let contents = self.open.pop().unwrap_or_default().contents;
        if let Some(outer) = self.open.last_mut()
            && let Some(name) = outer.awaited.pop_front()
        {
            outer.tables.push(CommonTable { name, contents, is_used: false });
            return Continue(());
        }
        self.add(contents.size, contents.volatile_function)
    }

    fn pre_visit_select(&mut self, _: &Select) -> ControlFlow<Error> {
        self.add_operator()
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<Error> {
        let Some(table) = self.find(name) else { return self.add_operator() };
        if table.is_used
            && let Some(function) = &table.contents.volatile_function
        {
            return Break(Error::invalid(format!(
                "the common table {name} is used more than once and calls {function}(), which would give each use \
                 other values; INSERT its rows into a table first"
            )));
        }
        table.is_used = true;
        let contents = table.contents.clone();
        self.copied.grow(contents.size);
        if self.copied.operators > MOST_COPIED.operators || self.copied.expressions > MOST_COPIED.expressions {
            return Break(Error::limit("with a copy of a common table at each use, the statement is too large"));
        }
        self.add(contents.size, contents.volatile_function)
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<Error> {
        let volatile_function = self.volatile_function(expr);
        self.add(Size { operators: 0, expressions: 1 }, volatile_function)
    }
}
