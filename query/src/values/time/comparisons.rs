//! Type coercion for comparisons of dates, timestamps, times and text.
//!
//! A date that is compared with a constant timestamp is not cast. The timestamp becomes the date
//! that gives the same answer. So `day <= date '1998-12-01' - interval '90' day` still compares a
//! bare column, which a key or an index can serve.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType::Date32;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, TypeSignature};

use super::super::udf::function;
use super::calendar::{DAY, LAST_DAY};
use super::casts::cast_temporal;
use super::columns::{evaluate, micros};
use super::sql_type::SqlType;

/// The midnight of a day past the range, which therefore equals no date.
const NO_DAY: i64 = (LAST_DAY as i64 + 1) * DAY;

pub(super) fn functions() -> [ScalarUDF; 3] {
    [day_until(), day_from(), day_at()]
}

/// The last day whose midnight is not after the timestamp.
fn day_until() -> ScalarUDF {
    function(
        "day_until",
        TypeSignature::Any(1),
        |_| Ok(Date32),
        |call| evaluate(call, |all, _| days(all, |it| it)),
    )
}

/// The first day whose midnight is not before the timestamp.
fn day_from() -> ScalarUDF {
    function(
        "day_from",
        TypeSignature::Any(1),
        |_| Ok(Date32),
        |call| evaluate(call, |all, _| days(all, |it| it + DAY - 1)),
    )
}

/// The day whose midnight the timestamp is, or else a day that equals no date.
fn day_at() -> ScalarUDF {
    function(
        "day_at",
        TypeSignature::Any(1),
        |_| Ok(Date32),
        |call| {
            evaluate(call, |all, _| {
                days(all, |it| if it % DAY == 0 { it } else { NO_DAY })
            })
        },
    )
}

fn days(arguments: &[ArrayRef], shift: fn(i64) -> i64) -> Result<ArrayRef> {
    micros(&arguments[0], SqlType::TimestampTz)?
        .map(|it| Ok(shift(it)))?
        .into_times(SqlType::Date)
}

/// Casts the operands of `expr` to their common temporal type, if it is a comparison.
pub(super) fn coerce(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    match expr {
        Expr::BinaryExpr(it) if is_comparison(it.op) => {
            narrow_to_dates(&it.left, vec![(it.op, &mut *it.right)], schema)?;
            narrow_to_dates(
                &it.right,
                vec![(it.op.swap().unwrap_or(it.op), &mut *it.left)],
                schema,
            )?;
            unify(vec![&mut *it.left, &mut *it.right], schema)
        }
        Expr::Between(it) => {
            narrow_to_dates(
                &it.expr,
                vec![
                    (Operator::GtEq, &mut *it.low),
                    (Operator::LtEq, &mut *it.high),
                ],
                schema,
            )?;
            unify(vec![&mut *it.expr, &mut *it.low, &mut *it.high], schema)
        }
        Expr::InList(it) => {
            narrow_to_dates(
                &it.expr,
                it.list
                    .iter_mut()
                    .map(|item| (Operator::Eq, item))
                    .collect(),
                schema,
            )?;
            unify(it.list.iter_mut().chain([&mut *it.expr]).collect(), schema)
        }
        Expr::Case(it) if it.expr.is_some() => {
            let whens = it.when_then_expr.iter_mut().map(|(when, _)| &mut **when);
            unify(whens.chain(it.expr.as_deref_mut()).collect(), schema)
        }
        _ => Ok(()),
    }
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(
        op,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
    )
}

/// If `date` is a date, and all timestamps that it is compared with are constant, turns those into
/// dates. Each operator has `date` on its left.
fn narrow_to_dates(
    date: &Expr,
    others: Vec<(Operator, &mut Expr)>,
    schema: &DFSchema,
) -> Result<()> {
    if SqlType::of_expr(date, schema)? != SqlType::Date {
        return Ok(());
    }
    let mut timestamps = Vec::new();
    for (op, other) in others {
        if matches!(
            SqlType::of_expr(other, schema)?,
            SqlType::Timestamp | SqlType::TimestampTz
        ) {
            if other.any_column_refs() || other.contains_outer() {
                return Ok(());
            }
            timestamps.push((op, other));
        }
    }
    for (op, timestamp) in timestamps {
        let day = match op {
            Operator::LtEq | Operator::Gt => day_until(),
            Operator::Lt | Operator::GtEq => day_from(),
            _ => day_at(),
        };
        *timestamp = day.call(vec![std::mem::take(timestamp)]);
    }
    Ok(())
}

/// Casts temporal operands to their common type, and parses any text among them as that. Returns
/// the type, or `None` if there is none.
pub(super) fn cast_to_common_type(
    operands: Vec<&mut Expr>,
    schema: &DFSchema,
) -> Result<Option<SqlType>> {
    let sql_types = operands
        .iter()
        .map(|operand| SqlType::of_expr(operand, schema))
        .collect::<Result<Vec<_>>>()?;
    let Some(sql_type) = SqlType::common(&sql_types) else {
        return Ok(None);
    };
    for operand in operands {
        *operand = cast_temporal(std::mem::take(operand), sql_type, schema)?;
    }
    Ok(Some(sql_type))
}

fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) -> Result<()> {
    cast_to_common_type(operands, schema)?;
    Ok(())
}
