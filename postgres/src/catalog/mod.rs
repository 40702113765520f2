//! `pg_catalog`: withy's tables, keys, indexes and views in PostgreSQL's system tables.
//!
//! Tools query those with forms that withy's SQL lacks, such as casts to `regclass`, subscripts and
//! functions that give rows in a select list. The tables are small and lie in memory, so `eval` interprets
//! such a query on the node that got it. It cannot read stored tables too.

mod eval;
mod objects;
mod rows;
mod schemas;
mod values;

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use sqlparser::ast::{Expr, ObjectName, Query, Statement, TableFactor, Visit, Visitor};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use withy_model::limits;
use withy_node::handle::PlanningSnapshot;
use withy_query::sessions::{Datum, count_parameters, is_catalog_name};

pub(crate) use self::objects::DATABASE;
use self::objects::Objects;
use crate::failure::{Failure, Outcome, SYNTAX_ERROR};
use crate::settings::Settings;
use crate::types::{Field, Ty};

/// What the catalog's functions know of the connection.
#[derive(Clone)]
pub(crate) struct Caller {
    pub user: String,
    pub process: i32,
    pub is_admin: bool,
    pub settings: Settings,
}

/// All that one query reads.
struct Facts {
    objects: Objects,
    caller: RefCell<Caller>,
}

pub(crate) struct Answer {
    pub fields: Vec<Field>,
    pub rows: Vec<Vec<Datum>>,
    /// As the query leaves them.
    pub settings: Settings,
}

fn parse(text: &str) -> Outcome<Box<Query>> {
    // This bounds the statement's size and its depth.
    count_parameters(text)?;
    let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(limits::SQL_DEPTH);
    match parser
        .try_with_sql(text)
        .and_then(|mut it| it.parse_statements())
        .map(|mut it| it.pop())
    {
        Ok(Some(Statement::Query(query))) => Ok(query),
        Ok(_) => Err(Failure::unsupported(
            "a statement other than a query of the catalog",
        )),
        Err(cause) => Err(Failure::new(SYNTAX_ERROR, format!("syntax error: {cause}"))),
    }
}

/// Whether a query reads tables of the catalog, whether others, and whether it calls the catalog's functions.
#[derive(Default)]
struct Reads {
    own: bool,
    others: bool,
    calls: bool,
}

fn is_own_function(name: &ObjectName) -> bool {
    eval::catalog_name(name).is_some_and(|it| is_catalog_name(&it))
}

impl Visitor for Reads {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        match factor {
            TableFactor::Table {
                name, args: None, ..
            } => {
                let is_own =
                    eval::catalog_name(name).is_some_and(|name| schemas::find(&name).is_some());
                self.own |= is_own;
                self.others |= !is_own;
            }
            TableFactor::Table { name, .. } => self.calls |= is_own_function(name),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        self.calls |= match expr {
            Expr::Function(function) => is_own_function(&function.name),
            Expr::Identifier(name) => ["current_schema", "current_role"]
                .iter()
                .any(|it| name.value.eq_ignore_ascii_case(it)),
            Expr::Cast { data_type, .. } => Ty::named(&data_type.to_string())
                .is_some_and(|it| is_catalog_name(it.base.facts().name)),
            _ => false,
        };
        ControlFlow::Continue(())
    }
}

/// Whether a statement that [may name](is_catalog_name) something here is a query of the catalog.
pub(crate) fn takes(text: &str) -> bool {
    let mut reads = Reads::default();
    parse(text).is_ok_and(|query| query.visit(&mut reads).is_continue())
        && (reads.own || (reads.calls && !reads.others))
}

/// With no `values` for its parameters, the query does not run, and the answer has only its fields.
pub(crate) fn answer(
    text: &str,
    types: &[Option<Ty>],
    values: Option<Vec<Datum>>,
    snapshot: &PlanningSnapshot,
    caller: Caller,
) -> Outcome<Answer> {
    let facts = Rc::new(Facts {
        objects: Objects::of(snapshot),
        caller: caller.into(),
    });
    let (fields, rows) = eval::run(&*parse(text)?, types, values, &facts)?;
    let settings = facts.caller.borrow().settings.clone();
    Ok(Answer {
        fields,
        rows,
        settings,
    })
}
