//! Predicate pull-up, for subqueries that are correlated only in their top WHERE. The correlated
//! conditions become those of the join, so no domain is needed.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::build::{
    NameGenerator, aggregate, empty_group_value, exprs, filter, or_empty_group_value,
};
use super::references::{correlated_columns, is_correlated, is_in};

/// A subquery that is ready to be joined: it references no column of the outer rows.
pub(super) struct Unnested {
    pub rows: LogicalPlan,
    /// The join conditions, which match an outer row with the subquery's rows for it.
    pub conditions: Vec<Expr>,
    /// The subquery's value, as an expression over the joined rows.
    pub value: Expr,
}

/// A WHERE, split into its correlated conditions and the rest.
struct Selection {
    /// The input, filtered by the conditions that are not correlated.
    rows: LogicalPlan,
    correlated: Vec<Expr>,
}

impl Selection {
    /// `None` unless `plan` is a filter, and nothing below it is correlated.
    fn of(plan: &LogicalPlan, scope: &DFSchema) -> Result<Option<Self>> {
        match plan {
            LogicalPlan::Projection(it)
                if it.expr.iter().all(|item| matches!(item, Expr::Column(_))) =>
            {
                Self::of(&it.input, scope)
            }
            LogicalPlan::Filter(it) if correlated_columns(&it.input, scope).is_empty() => {
                let conditions = split_conjunction_owned(it.predicate.clone()).into_iter();
                let (correlated, plain): (Vec<_>, Vec<_>) =
                    conditions.partition(|part| is_correlated(part, scope));
                Ok(Some(Self {
                    rows: filter(LogicalPlan::clone(&it.input), plain)?,
                    correlated,
                }))
            }
            _ => Ok(None),
        }
    }
}

/// Whether `expr` may be evaluated before the join, and so also for rows that match no outer row.
/// It must not be correlated, nor hold a division or a cast of a column, which could fail.
fn can_precede_join(expr: &Expr, scope: &DFSchema) -> Result<bool> {
    let may_fail = expr.exists(|part| {
        let divides = matches!(
            part,
            Expr::BinaryExpr(BinaryExpr {
                op: Operator::Divide | Operator::Modulo,
                ..
            })
        );
        Ok((divides || matches!(part, Expr::Cast(_))) && part.any_column_refs())
    })?;
    Ok(!may_fail && !is_correlated(expr, scope))
}

/// Unnests `SELECT .. FROM .. WHERE ..` for EXISTS or ANY. `value`, if given, replaces its select
/// list. Returns `None` for any other shape.
pub(super) fn unnest_filter(
    names: &NameGenerator,
    subquery: &LogicalPlan,
    value: Option<&Expr>,
    scope: &DFSchema,
) -> Result<Option<Unnested>> {
    let LogicalPlan::Projection(select) = subquery else {
        return Ok(None);
    };
    let Some(value) = value.or(select.expr.first()) else {
        return Ok(None);
    };
    let Some(selection) = Selection::of(&select.input, scope)? else {
        return Ok(None);
    };
    if !can_precede_join(value, scope)? {
        return Ok(None);
    }
    let compared: BTreeSet<&Column> = selection
        .correlated
        .iter()
        .flat_map(Expr::column_refs)
        .collect();
    let mut items = vec![value.clone()];
    items.extend(compared.iter().copied().cloned().map(Expr::Column));
    let (rows, exported) = names.export(selection.rows, items)?;
    let new_names: BTreeMap<&Column, &Column> = compared.into_iter().zip(&exported[1..]).collect();
    let pull_up = |part: Expr| {
        let column = match &part {
            Expr::Column(column) => new_names.get(column).copied().cloned(),
            Expr::OuterReferenceColumn(_, column) if is_in(scope, column) => Some(column.clone()),
            _ => None,
        };
        Ok(column.map_or(Transformed::no(part), |column| {
            Transformed::yes(Expr::Column(column))
        }))
    };
    let mut conditions = Vec::new();
    for condition in &selection.correlated {
        conditions.push(condition.clone().transform_up(pull_up)?.data);
    }
    Ok(Some(Unnested {
        rows,
        conditions,
        value: Expr::Column(exported[0].clone()),
    }))
}

/// The inner and the outer column that `condition` equates. They must have the same type, so that
/// each outer value matches only one inner value.
fn equal_columns(condition: &Expr, inner: &DFSchema) -> Option<(Column, Column)> {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Eq,
        right,
    }) = condition
    else {
        return None;
    };
    match (left.as_ref(), right.as_ref()) {
        (own @ Expr::Column(column), Expr::OuterReferenceColumn(field, outer))
        | (Expr::OuterReferenceColumn(field, outer), own @ Expr::Column(column)) => {
            (own.get_type(inner).ok()? == *field.data_type())
                .then(|| (column.clone(), outer.clone()))
        }
        _ => None,
    }
}

/// Whether `expr` is a column times constants, and so is NULL if the column is.
fn is_multiple(expr: &Expr) -> bool {
    let is_constant = |factor: &Expr| !factor.any_column_refs() && !factor.is_volatile();
    match expr {
        Expr::Column(_) => true,
        Expr::Alias(alias) => is_multiple(&alias.expr),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Multiply,
            right,
        }) => {
            (is_constant(left) && is_multiple(right)) || (is_multiple(left) && is_constant(right))
        }
        _ => false,
    }
}

/// Unnests `SELECT an aggregate FROM .. WHERE a column = an outer one AND ..` for a left join, by
/// grouping by those columns. Returns `None` for any other shape.
pub(super) fn unnest_aggregate(
    names: &NameGenerator,
    subquery: &LogicalPlan,
    scope: &DFSchema,
) -> Result<Option<Unnested>> {
    let LogicalPlan::Projection(select) = subquery else {
        return Ok(None);
    };
    let [value] = &select.expr[..] else {
        return Ok(None);
    };
    let LogicalPlan::Aggregate(aggregation) = select.input.as_ref() else {
        return Ok(None);
    };
    if !aggregation.group_expr.is_empty() || is_correlated(value, scope) {
        return Ok(None);
    }
    for call in &aggregation.aggr_expr {
        if !can_precede_join(call, scope)? {
            return Ok(None);
        }
    }
    let Some(selection) = Selection::of(&aggregation.input, scope)? else {
        return Ok(None);
    };
    let pairs = selection
        .correlated
        .iter()
        .map(|condition| equal_columns(condition, selection.rows.schema()));
    let Some(pairs) = pairs.collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let groups: BTreeSet<Column> = pairs.iter().map(|(inner, _)| inner.clone()).collect();
    let groups = Vec::from_iter(groups);
    let rows = aggregate(
        selection.rows,
        exprs(&groups),
        aggregation.aggr_expr.clone(),
    )?;

    // If the value is a plain column after the join, a comparison with it lets the optimizer turn
    // the left join into an inner join.
    let is_null_if_empty = is_multiple(value)
        && aggregation
            .aggr_expr
            .iter()
            .all(|call| empty_group_value(call).is_none());
    let results = aggregation.schema.columns();
    let mut items = if is_null_if_empty {
        vec![value.clone()]
    } else {
        exprs(&results)
    };
    let width = items.len();
    items.extend(pairs.iter().map(|(inner, _)| Expr::Column(inner.clone())));
    let (rows, exported) = names.export(rows, items)?;
    let partners = pairs.into_iter().zip(exprs(&exported[width..]));
    let conditions = partners
        .map(|((_, outer), key)| Expr::Column(outer).eq(key))
        .collect();
    if is_null_if_empty {
        return Ok(Some(Unnested {
            rows,
            conditions,
            value: Expr::Column(exported[0].clone()),
        }));
    }
    let after_join = |part: Expr| -> Result<Transformed<Expr>> {
        let is_result = |result: &Column| part.try_as_col() == Some(result);
        let Some(index) = results.iter().position(is_result) else {
            return Ok(Transformed::no(part));
        };
        or_empty_group_value(&aggregation.aggr_expr[index], exported[index].clone())
            .map(Transformed::yes)
    };
    let value = value.clone().unalias_nested().data;
    let value = value.transform_up(after_join)?.data;
    Ok(Some(Unnested {
        rows,
        conditions,
        value,
    }))
}
