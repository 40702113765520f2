//! Subqueries that are correlated only in their top WHERE. Its conditions can be those of the join itself.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::build::{Names, aggregate, exprs, filter, of_no_rows, or_of_no_rows};
use super::references::{correlated_columns, is_correlated, is_in};

/// A subquery that names no column of the outer rows any more.
pub(super) struct Unnested {
    pub rows: LogicalPlan,
    /// They hold of an outer row and the rows that the subquery has for it.
    pub conditions: Vec<Expr>,
    pub value: Expr,
}

/// A WHERE, taken apart.
struct Selection {
    /// With the conditions that are not correlated.
    rows: LogicalPlan,
    correlated: Vec<Expr>,
}

impl Selection {
    /// `None` unless `plan` is a filter, and nothing below it is correlated.
    fn of(plan: &LogicalPlan, scope: &DFSchema) -> Result<Option<Self>> {
        match plan {
            LogicalPlan::Projection(it) if it.expr.iter().all(|item| matches!(item, Expr::Column(_))) => {
                Self::of(&it.input, scope)
            }
            LogicalPlan::Filter(it) if correlated_columns(&it.input, scope).is_empty() => {
                let conditions = split_conjunction_owned(it.predicate.clone()).into_iter();
                let (correlated, plain): (Vec<_>, Vec<_>) = conditions.partition(|part| is_correlated(part, scope));
                Ok(Some(Self { rows: filter(LogicalPlan::clone(&it.input), plain)?, correlated }))
            }
            _ => Ok(None),
        }
    }
}

/// Whether `expr` may be worked out before the join, and so also for rows that belong to no outer row.
fn can_go_first(expr: &Expr, scope: &DFSchema) -> Result<bool> {
    let may_fail = expr.exists(|part| {
        let divides = matches!(part, Expr::BinaryExpr(BinaryExpr { op: Operator::Divide | Operator::Modulo, .. }));
        Ok((divides || matches!(part, Expr::Cast(_))) && part.any_column_refs())
    })?;
    Ok(!may_fail && !is_correlated(expr, scope))
}

/// `SELECT .. FROM .. WHERE ..`, for a test of whether it has some row. `value` stands in for its select list.
pub(super) fn selected(
    names: &Names,
    subquery: &LogicalPlan,
    value: Option<&Expr>,
    scope: &DFSchema,
) -> Result<Option<Unnested>> {
    let LogicalPlan::Projection(select) = subquery else { return Ok(None) };
    let Some(value) = value.or(select.expr.first()) else { return Ok(None) };
    let Some(selection) = Selection::of(&select.input, scope)? else { return Ok(None) };
    if !can_go_first(value, scope)? {
        return Ok(None);
    }
    let compared: BTreeSet<&Column> = selection.correlated.iter().flat_map(Expr::column_refs).collect();
    let mut items = vec![value.clone()];
    items.extend(compared.iter().copied().cloned().map(Expr::Column));
    let (rows, exported) = names.export(selection.rows, items)?;
    let new_names: BTreeMap<&Column, &Column> = compared.into_iter().zip(&exported[1..]).collect();
    let lift = |part: Expr| {
        let column = match &part {
            Expr::Column(column) => new_names.get(column).copied().cloned(),
            Expr::OuterReferenceColumn(_, column) if is_in(scope, column) => Some(column.clone()),
            _ => None,
        };
        Ok(column.map_or(Transformed::no(part), |column| Transformed::yes(Expr::Column(column))))
    };
    let mut conditions = Vec::new();
    for condition in &selection.correlated {
        conditions.push(condition.clone().transform_up(lift)?.data);
    }
    Ok(Some(Unnested { rows, conditions, value: Expr::Column(exported[0].clone()) }))
}

/// The inner and the outer column that `condition` makes equal, if each outer value can match only one inner one.
fn equal_columns(condition: &Expr, inner: &DFSchema) -> Option<(Column, Column)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    match (left.as_ref(), right.as_ref()) {
        (own @ Expr::Column(column), Expr::OuterReferenceColumn(field, outer))
        | (Expr::OuterReferenceColumn(field, outer), own @ Expr::Column(column)) => {
            (own.get_type(inner).ok()? == *field.data_type()).then(|| (column.clone(), outer.clone()))
        }
        _ => None,
    }
}

/// Whether `expr` is a column times constants, and so NULL if that is.
fn is_multiple(expr: &Expr) -> bool {
    let is_constant = |factor: &Expr| !factor.any_column_refs() && !factor.is_volatile();
    match expr {
        Expr::Column(_) => true,
        Expr::Alias(alias) => is_multiple(&alias.expr),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }) => {
            (is_constant(left) && is_multiple(right)) || (is_multiple(left) && is_constant(right))
        }
        _ => false,
    }
}

/// `SELECT an aggregate FROM .. WHERE a column = an outer one AND ..`, grouped by those columns for a left join.
pub(super) fn grouped(names: &Names, subquery: &LogicalPlan, scope: &DFSchema) -> Result<Option<Unnested>> {
    let LogicalPlan::Projection(select) = subquery else { return Ok(None) };
    let [value] = &select.expr[..] else { return Ok(None) };
    let LogicalPlan::Aggregate(totals) = select.input.as_ref() else { return Ok(None) };
    if !totals.group_expr.is_empty() || is_correlated(value, scope) {
        return Ok(None);
    }
    for call in &totals.aggr_expr {
        if !can_go_first(call, scope)? {
            return Ok(None);
        }
    }
    let Some(selection) = Selection::of(&totals.input, scope)? else { return Ok(None) };
    let pairs = selection.correlated.iter().map(|condition| equal_columns(condition, selection.rows.schema()));
    let Some(pairs) = pairs.collect::<Option<Vec<_>>>() else { return Ok(None) };
    let groups: BTreeSet<Column> = pairs.iter().map(|(inner, _)| inner.clone()).collect();
    let groups = Vec::from_iter(groups);
    let rows = aggregate(selection.rows, exprs(&groups), totals.aggr_expr.clone())?;

    // If the value is a plain column after the join, a comparison with it lets the optimizer make that an inner join.
    let is_null_for_no_rows = is_multiple(value) && totals.aggr_expr.iter().all(|call| of_no_rows(call).is_none());
    let results = totals.schema.columns();
    let mut items = if is_null_for_no_rows { vec![value.clone()] } else { exprs(&results) };
    let width = items.len();
    items.extend(pairs.iter().map(|(inner, _)| Expr::Column(inner.clone())));
    let (rows, exported) = names.export(rows, items)?;
    let partners = pairs.into_iter().zip(exprs(&exported[width..]));
    let conditions = partners.map(|((_, outer), key)| Expr::Column(outer).eq(key)).collect();
    if is_null_for_no_rows {
        return Ok(Some(Unnested { rows, conditions, value: Expr::Column(exported[0].clone()) }));
    }
    let after_join = |part: Expr| match results.iter().position(|result| part.try_as_col() == Some(result)) {
        Some(place) => or_of_no_rows(&totals.aggr_expr[place], exported[place].clone()).map(Transformed::yes),
        None => Ok(Transformed::no(part)),
    };
    let value = value.clone().unalias_nested().data.transform_up(after_join)?.data;
    Ok(Some(Unnested { rows, conditions, value }))
}
