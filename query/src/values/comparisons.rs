//! Type coercion for comparisons, BETWEEN, IN and the WHEN tests of a simple CASE.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{Between, Expr, ExprSchemable, Operator, lit, not};

use super::floats::wrap_in_float_key;
use super::json::{coerce_compared, is_json, json_key};
use super::operands::{Operand, Purpose, copy, unify};
use super::time::interval_sort_key;

pub(super) enum Expansion {
    Unchanged(Expr),
    /// Plain comparisons, which are coerced already.
    Expanded(Expr),
}

/// Expands BETWEEN, and an IN whose list names columns, into plain comparisons, since each of them
/// may need a type of its own.
pub(super) fn expand(expr: Expr, schema: &DFSchema) -> Result<Expansion> {
    let coerced = |part: Expr| super::coerce(part, schema);
    let (test, is_negated) = match expr {
        Expr::Between(Between {
            expr,
            negated,
            low,
            high,
        }) => {
            let is_above_low = coerced(copy(&expr)?.gt_eq(*low))?;
            let is_below_high = coerced(expr.lt_eq(*high))?;
            (is_above_low.and(is_below_high), negated)
        }
        Expr::InList(InList {
            expr,
            list,
            negated,
        }) if list.iter().any(Expr::any_column_refs) => {
            let (columns, constants): (Vec<Expr>, Vec<Expr>) =
                list.into_iter().partition(Expr::any_column_refs);
            let mut tests = Vec::new();
            for item in columns {
                tests.push(coerced(copy(&expr)?.eq(item))?);
            }
            if !constants.is_empty() {
                tests.push(coerced(expr.in_list(constants, false))?);
            }
            (any_of(tests), negated)
        }
        other => return Ok(Expansion::Unchanged(other)),
    };
    Ok(Expansion::Expanded(if is_negated {
        not(test)
    } else {
        test
    }))
}

/// Joins `tests` with OR as a balanced tree, so that a long list makes no deep expression.
fn any_of(mut tests: Vec<Expr>) -> Expr {
    if tests.len() < 2 {
        return tests.pop().unwrap_or(lit(false));
    }
    let second_half = tests.split_off(tests.len() / 2);
    any_of(tests).or(any_of(second_half))
}

/// Casts the operands of a comparison to their common type.
pub(super) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let compared: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(it)
            if matches!(
                it.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ) =>
        {
            vec![&mut *it.left, &mut *it.right]
        }
        Expr::InList(it) => it.list.iter_mut().chain([&mut *it.expr]).collect(),
        Expr::Case(it) if it.expr.is_some() => it
            .when_then_expr
            .iter_mut()
            .map(|(when, _)| &mut **when)
            .chain(it.expr.as_deref_mut())
            .collect(),
        _ => return Ok(expr),
    };
    coerce_operands(
        compared
            .into_iter()
            .map(|operand| (operand, schema))
            .collect(),
    )?;
    Ok(expr)
}

/// An expression that Arrow sorts as PostgreSQL sorts `key`. Arrow orders floats by their bits,
/// intervals field by field, and JSON as text.
pub(crate) fn sort_key(mut key: Expr, schema: &DFSchema) -> Result<Expr> {
    wrap_in_float_key(&mut key, schema);
    Ok(if matches!(key.get_type(schema)?, DataType::Interval(_)) {
        interval_sort_key(key)
    } else if is_json(&key, schema) {
        json_key(key)
    } else {
        key
    })
}

/// Coerces the two sides of a join key, as for `=`.
pub(crate) fn coerce_join_key(left: Operand<'_>, right: Operand<'_>) -> Result<()> {
    coerce_operands(vec![left, right])
}

fn coerce_operands(mut operands: Vec<Operand<'_>>) -> Result<()> {
    coerce_compared(&mut operands)?;
    cast_literals_to_column(&mut operands)?;
    unify(
        operands
            .iter_mut()
            .map(|(expr, schema)| (&mut **expr, *schema))
            .collect(),
        Purpose::Comparing,
    )?;
    for (expr, schema) in operands {
        if matches!(expr.get_type(schema)?, DataType::Interval(_)) {
            *expr = interval_sort_key(std::mem::take(expr));
        }
    }
    Ok(())
}

/// If literals are compared with a single integer or decimal column, casts them to its type where
/// that loses nothing. The column then needs no cast, so a key or an index can be searched.
fn cast_literals_to_column(operands: &mut [Operand<'_>]) -> Result<()> {
    let is_exact = |ty: &DataType| ty.is_integer() || ty.is_decimal();
    let mut others = operands
        .iter()
        .filter(|(expr, _)| expr.as_literal().is_none());
    let Some((column, schema)) = others.next() else {
        return Ok(());
    };
    if others.next().is_some() {
        return Ok(());
    }
    let ty = column.get_type(*schema)?;
    if !is_exact(&ty) {
        return Ok(());
    }
    for (expr, _) in operands.iter_mut() {
        if let Expr::Literal(value, _) = expr
            && is_exact(&value.data_type())
            && let Ok(converted) = value.cast_to(&ty)
            && converted
                .cast_to(&value.data_type())
                .is_ok_and(|back| back == *value)
        {
            *value = converted;
        }
    }
    Ok(())
}
