//! Naming by their keys the rows that a statement takes from a subquery with FOR UPDATE.
//!
//! `UPDATE jobs .. WHERE id = (SELECT id .. FOR UPDATE SKIP LOCKED)` would be a join, which counts as
//! a read of all jobs. The subquery has run by now, so `id IN (..)` with its values is added.

use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, Query, SelectItem, SetExpr, TableFactor,
};
use withy_model::{Value, limits};

use super::planned::Planned;
use super::syntax::Target;
use crate::plan::{SharedRows, Temporary};
use crate::sql::names::{fold_case, last_part, strip_parens};
use crate::values::rows_of;

pub(super) fn narrow(planned: &Planned<'_, '_>, target: &mut Target<'_>) {
    if planned.scope.temporaries.is_empty() {
        return;
    }
    let mut conditions: Vec<_> = target.selection.iter().collect();
    let mut implied = Vec::new();
    while let Some(condition) = conditions.pop() {
        match strip_parens(condition) {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::And,
                right,
            } => conditions.extend([&**left, &**right]),
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            } => {
                implied.extend(in_list(left, operand_values(planned, target, right)));
                implied.extend(in_list(right, operand_values(planned, target, left)));
            }
            Expr::InSubquery {
                expr,
                subquery,
                negated: false,
            } => implied.extend(in_list(expr, query_values(planned, subquery))),
            _ => {}
        }
    }
    implied.into_iter().for_each(|it| target.add_condition(it));
}

fn in_list(column: &Expr, values: Option<Vec<Value>>) -> Option<Expr> {
    let literal = |value: Value| match value {
        Value::Int(int) => Some(ast::Value::Number(int.to_string(), false)),
        Value::Text(_) | Value::Uuid(_) => Some(ast::Value::SingleQuotedString(value.to_string())),
        _ => None,
    };
    let list: Vec<_> = values?
        .into_iter()
        .map(|it| literal(it).map(Expr::value))
        .collect::<Option<_>>()?;
    match column {
        _ if list.is_empty() => Some(Expr::value(ast::Value::Boolean(false))),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => Some(Expr::InList {
            expr: Box::new(column.clone()),
            list,
            negated: false,
        }),
        _ => None,
    }
}

/// All values that a scalar subquery, or a column of FROM or USING, may have.
fn operand_values(
    planned: &Planned<'_, '_>,
    target: &Target<'_>,
    operand: &Expr,
) -> Option<Vec<Value>> {
    match strip_parens(operand) {
        Expr::Subquery(query) => query_values(planned, query),
        Expr::CompoundIdentifier(parts) => {
            let [qualifier, column] = &parts[..] else {
                return None;
            };
            let tables = target.others.iter().filter(|it| it.joins.is_empty());
            let mut sources = tables.filter_map(|it| rows_behind(planned, &it.relation));
            let (_, rows) = sources.find(|(name, _)| *name == fold_case(qualifier))?;
            values_at(rows, rows.schema.index_of(&fold_case(column)).ok()?)
        }
        _ => None,
    }
}

/// The one item and the one table of a query that has no more.
fn parts_of(query: &Query) -> Option<(&SelectItem, &TableFactor)> {
    let SetExpr::Select(select) = &*query.body else {
        return None;
    };
    let ([item], [table]) = (&select.projection[..], &select.from[..]) else {
        return None;
    };
    let is_plain =
        query.with.is_none() && query.pipe_operators.is_empty() && table.joins.is_empty();
    is_plain.then_some((item, &table.relation))
}

fn is_all(item: &SelectItem) -> bool {
    item.to_string() == "*"
}

fn query_values(planned: &Planned<'_, '_>, query: &Query) -> Option<Vec<Value>> {
    let (item, table) = parts_of(query)?;
    let (_, rows) = rows_behind(planned, table)?;
    match item {
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
            values_at(rows, rows.schema.index_of(&fold_case(name)).ok()?)
        }
        _ => values_at(rows, is_all(item).then_some(0)?),
    }
}

/// The name of an item of FROM, and the locked rows of which it has some or all.
fn rows_behind<'a>(
    planned: &'a Planned<'_, '_>,
    table: &TableFactor,
) -> Option<(String, &'a SharedRows)> {
    let temporary = |name: &str| match planned.scope.temporaries.get(name)? {
        Temporary::Rows(rows) => Some(&**rows),
        Temporary::Whole(_) => None,
    };
    let read_by = |query: &Query| match parts_of(query)? {
        (
            item,
            TableFactor::Table {
                name, alias: None, ..
            },
        ) if is_all(item) => temporary(&last_part(name)?),
        _ => None,
    };
    let (name, alias, rows) = match table {
        TableFactor::Derived {
            subquery, alias, ..
        } => (String::new(), alias, read_by(subquery)?),
        TableFactor::Table {
            name,
            alias,
            args: None,
            ..
        } if name.0.len() == 1 => {
            let name = last_part(name)?;
            let mut common = planned.with.iter().flat_map(|it| &it.cte_tables);
            let rows = match common.find(|it| fold_case(&it.alias.name) == name) {
                Some(table) => read_by(&table.query).filter(|_| table.alias.columns.is_empty()),
                None => temporary(&name),
            };
            (name, alias, rows?)
        }
        _ => return None,
    };
    let keeps_names = alias.as_ref().is_none_or(|it| it.columns.is_empty());
    keeps_names.then(|| (alias.as_ref().map_or(name, |it| fold_case(&it.name)), rows))
}

fn values_at(rows: &SharedRows, column: usize) -> Option<Vec<Value>> {
    let mut values = Vec::new();
    for batch in rows.batches.lock().iter() {
        (values.len() + batch.num_rows() <= limits::BATCH_ROWS).then_some(())?;
        values.extend(rows_of(&batch.project(&[column]).ok()?).ok()?.concat());
    }
    Some(values)
}
