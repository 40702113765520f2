//! From a parsed statement that only reads to an optimized query.
//!
//! The syntax tree is first rewritten wherever DataFusion would misread it. DataFusion then makes
//! the logical plan.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as Parsed;
use datafusion::sql::sqlparser::ast;
use withy_model::{Error, Result, Table, View};

use super::catalog::session_state;
use super::information::rewrite_describe;
use super::names::{self, Bound, PRIME};
use super::text::{self, NO_FILES};
use super::{clauses, common_tables, long_constants, rows, series, unknown_tables};
use crate::errors::from_datafusion;
use crate::plan::{Query, Reused, Scope, rewrite, scanned_tables};
use crate::values::{add_labels, remove_labels, rewrite_syntax};

/// Plans a SELECT, SHOW or DESCRIBE, and refuses any other statement.
pub(super) async fn plan_query(mut scope: Scope, mut statement: ast::Statement) -> Result<Query> {
    if !matches!(
        statement,
        ast::Statement::Query(_)
            | ast::Statement::ShowTables { .. }
            | ast::Statement::ShowColumns { .. }
            | ast::Statement::ShowFunctions { .. }
            | ast::Statement::ExplainTable { .. }
    ) {
        return Err(Error::invalid(advice_for(&statement)));
    }
    let mut state = session_state(&scope).map_err(from_datafusion)?;
    rewrite_describe(&mut statement, &scope, &state).await?;
    if let ast::Statement::Query(query) = &mut statement {
        let mut spellings = names::bind(query, &scope)?.spellings;
        spellings.extend(HashMap::clone(&scope.spellings));
        scope.spellings = Arc::new(spellings);
    }
    long_constants::reserve(&mut state, &statement)?;
    let (plan, reused) = logical_plan(&scope, &state, statement).await?;
    let reads_only = SQLOptions::new()
        .with_allow_ddl(false)
        .with_allow_dml(false)
        .with_allow_statements(false);
    reads_only
        .verify_plan(&plan)
        .map_err(|_| Error::invalid("a query cannot write; use CREATE TABLE .. AS"))?;
    optimize(scope, state, plan, &reused)
}

/// Makes a query of a logical plan, whether that came from SQL or from a request to join.
pub(crate) fn optimize(
    scope: Scope,
    state: SessionState,
    plan: LogicalPlan,
    reused: &Reused,
) -> Result<Query> {
    let tables = scanned_tables(&plan)?;
    let names = result_names(&plan, &spellings(&scope, &tables));
    Query::new(scope, state, plan, reused, &tables, names)
}

/// The plan of a statement whose names are bound, as DataFusion makes it, and the common tables that may run more than once.
async fn logical_plan(
    scope: &Scope,
    state: &SessionState,
    mut statement: ast::Statement,
) -> Result<(LogicalPlan, Reused)> {
    rows::write_out(&mut statement)?;
    rewrite_syntax(&mut statement);
    let reused = common_tables::check(&statement)?;
    let unknown_table = unknown_tables::first(&statement, state);
    let for_series = series::planning_state(state, &statement).map_err(from_datafusion)?;
    let state = for_series.as_ref().unwrap_or(state);
    let plan = match translate(state, statement.clone()).await {
        Ok(plan) => plan,
        // DataFusion has no error of its own for every clash of names.
        Err(first) => match translate_with_labels(state, statement).await {
            Ok(plan) => plan,
            Err(second) if is_name_clash(&first) => {
                return Err(planning_error(scope, second, unknown_table));
            }
            Err(_) => return Err(planning_error(scope, first, unknown_table)),
        },
    };
    Ok((plan, reused))
}

fn is_name_clash(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::SchemaError(cause, _)
        if matches!(**cause, SchemaError::DuplicateUnqualifiedField { .. }))
}

async fn translate(
    state: &SessionState,
    statement: ast::Statement,
) -> Result<LogicalPlan, DataFusionError> {
    let statement = Parsed::Statement(statement.into());
    state.statement_to_plan(statement).await
}

/// For a statement in which DataFusion gives two expressions one name. Others get no labels, which
/// would clutter their plans and their errors.
async fn translate_with_labels(
    state: &SessionState,
    mut statement: ast::Statement,
) -> Result<LogicalPlan, DataFusionError> {
    add_labels(&mut statement);
    let labelled = translate(state, statement).await?;
    let unlabel = |operator| rewrite(operator, |expr, _| remove_labels(expr));
    Ok(labelled.transform_up_with_subqueries(unlabel)?.data)
}

/// An unknown table is reported only if DataFusion's error is of the kind that one causes. So it is
/// DataFusion that decides whether a statement is valid.
fn planning_error(scope: &Scope, error: DataFusionError, unknown_table: Option<String>) -> Error {
    match unknown_table {
        Some(name) if matches!(error.find_root(), DataFusionError::Plan(_)) => scope
            .snapshot
            .table(&name)
            .err()
            .unwrap_or_else(|| from_datafusion(error)),
        _ => from_datafusion(error),
    }
}

/// The plan of a query whose parameters are still placeholders. It tells their types, and is never
/// run.
pub(crate) async fn outline(scope: &Scope, query: Box<ast::Query>) -> Result<LogicalPlan> {
    Ok(bound_outline(scope, query).await?.0)
}

/// As [`outline`], with what binding its names has shown.
pub(super) async fn bound_outline(
    scope: &Scope,
    mut query: Box<ast::Query>,
) -> Result<(LogicalPlan, Bound)> {
    let state = session_state(scope).map_err(from_datafusion)?;
    clauses::check(&query, &state)?;
    let bound = names::bind(&mut query, scope)?;
    let (plan, _) = logical_plan(scope, &state, ast::Statement::Query(query)).await?;
    Ok((plan, bound))
}

/// Fails unless a query could read the view as it is to be stored.
pub(super) async fn check_readable(scope: &Scope, view: &View) -> Result<()> {
    let state = session_state(scope).map_err(from_datafusion)?;
    let query = ast::Statement::Query(names::expand(view, scope)?);
    logical_plan(scope, &state, query).await.map(drop)
}

/// The plans of two tables or views. They come of one statement, which keeps the names inside them apart.
pub(crate) async fn plan_pair(
    scope: &Scope,
    state: &SessionState,
    names: [&str; 2],
) -> Result<(Vec<LogicalPlan>, Reused)> {
    let [left, right] = names.map(|name| name.replace('"', "\"\""));
    let sql = format!(r#"select 1 from "{left}" as "left" cross join "{right}" as "right""#);
    let mut statement = text::parse(&sql, &[])?.statement;
    if let ast::Statement::Query(query) = &mut statement {
        names::bind(query, scope)?;
    }
    let (plan, reused) = logical_plan(scope, state, statement).await?;
    let sides = plan.inputs().into_iter().flat_map(LogicalPlan::inputs);
    Ok((sides.cloned().collect(), reused))
}

/// The message for a statement that is not supported, which says what to use instead.
fn advice_for(statement: &ast::Statement) -> &'static str {
    use ast::Statement::*;
    match statement {
        Merge(_) => "MERGE is not supported; use INSERT with ON CONFLICT",
        CreateTrigger(_) => {
            "a trigger is not supported; follow a table's changes with `withy watch`"
        }
        Copy { .. } => NO_FILES,
        Explain { .. }
        | Insert(_)
        | Update(_)
        | Delete(_)
        | Truncate(_)
        | AlterTable(_)
        | CreateView(_)
        | CreateTable(_)
        | CreateIndex(_) => "EXPLAIN and EXPLAIN ANALYZE take a SELECT",
        _ => {
            "that statement is not supported; use SELECT, INSERT, UPDATE, DELETE, TRUNCATE, EXPLAIN, \
             SHOW TABLES, DESCRIBE, ALTER TABLE, or CREATE or DROP of a table, an index or a view"
        }
    }
}

/// For each name in lower case, how a result spells it: as the statement quotes it, or else as a
/// table defines it.
fn spellings(scope: &Scope, tables: &[Arc<Table>]) -> HashMap<String, String> {
    let mut spellings = HashMap::new();
    for column in tables.iter().flat_map(|table| table.columns()) {
        spellings.insert(column.name.to_lowercase(), column.name.clone());
    }
    spellings.extend(HashMap::clone(&scope.spellings));
    spellings
}

/// Distinct names for the columns of a result. A name that several tables have gets its table in
/// front, and one that is still taken gets underscores at its end.
fn result_names(plan: &LogicalPlan, spellings: &HashMap<String, String>) -> Vec<String> {
    let schema = plan.schema();
    let mut taken = HashSet::new();
    let mut names = Vec::new();
    for (table, field) in schema.iter() {
        let mut name = field.name().as_str();
        if !spellings.contains_key(name) {
            name = name.trim_end_matches(PRIME);
        }
        let name = spellings.get(name).map_or(name, String::as_str);
        let namesakes = schema
            .fields()
            .iter()
            .filter(|other| other.name() == field.name());
        let mut name = match table {
            Some(table) if namesakes.count() > 1 => format!("{}.{name}", table.table()),
            _ => name.to_owned(),
        };
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        names.push(name);
    }
    names
}
