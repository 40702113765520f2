//! `+`, `-`, `*` and `/` on dates, timestamps, times and intervals.
//!
//! DataFusion's planner refuses several of these, and gives the rest other types than PostgreSQL
//! does. So each becomes a function call during planning, whose return type follows from the
//! operands.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, Operator, ScalarUDF, TypeSignature};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::super::udf::function;
use super::calendar::{DAY, advance};
use super::columns::{evaluate, floats, integers, intervals, micros};
use super::interval::Interval;
use super::sql_type::SqlType;

#[derive(Debug)]
pub(crate) struct ArithmeticPlanner;

impl ExprPlanner for ArithmeticPlanner {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let op = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(match replacement(op, [&raw.left, &raw.right], schema)? {
            Some(function) => PlannerResult::Planned(function.call(vec![raw.left, raw.right])),
            None => PlannerResult::Original(raw),
        })
    }
}

/// Replaces an operator whose operand types were not yet known to [`ArithmeticPlanner`].
pub(super) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match expr {
        Expr::BinaryExpr(it) => Ok(match replacement(it.op, [&*it.left, &*it.right], schema)? {
            Some(function) => function.call(vec![*it.left, *it.right]),
            None => Expr::BinaryExpr(it),
        }),
        Expr::Negative(operand) if SqlType::of_expr(&operand, schema)?.has_date() => {
            plan_err!(
                "a timestamp has no negative; subtract it from another, or negate an interval"
            )
        }
        other => Ok(other),
    }
}

/// The function for `op`, if an operand is temporal and the types of both are known.
fn replacement(op: Operator, operands: [&Expr; 2], schema: &DFSchema) -> Result<Option<ScalarUDF>> {
    let make = match op {
        Operator::Plus => add,
        Operator::Minus => subtract,
        Operator::Multiply => multiply,
        Operator::Divide => divide,
        _ => return Ok(None),
    };
    // Arithmetic that is still an operator is not temporal. Asking for its type would traverse a
    // long sum again at each step, in quadratic time.
    let type_of = |operand: &Expr| match operand {
        Expr::BinaryExpr(_) => SqlType::Other,
        _ => SqlType::of_expr(operand, schema).unwrap_or(SqlType::Other),
    };
    if !operands.into_iter().any(|it| type_of(it).is_temporal()) {
        return Ok(None);
    }
    for operand in operands {
        match SqlType::of_expr(operand, schema) {
            Ok(SqlType::Text) if !matches!(operand, Expr::Literal(..)) => {
                return plan_err!(
                    "{op} cannot take text with a date, a time or an interval; cast the text first"
                );
            }
            Ok(_) => {}
            Err(_) => return Ok(None),
        }
    }
    Ok(Some(make()))
}

pub(super) fn functions() -> [ScalarUDF; 4] {
    [add(), subtract(), multiply(), divide()]
}

fn add() -> ScalarUDF {
    function("time_add", TypeSignature::Any(2), sum_type, |call| {
        evaluate(call, add_all)
    })
}

fn subtract() -> ScalarUDF {
    function(
        "time_subtract",
        TypeSignature::Any(2),
        difference_type,
        |call| evaluate(call, subtract_all),
    )
}

fn multiply() -> ScalarUDF {
    function(
        "time_multiply",
        TypeSignature::Any(2),
        product_type,
        |call| evaluate(call, multiply_all),
    )
}

fn divide() -> ScalarUDF {
    function(
        "time_divide",
        TypeSignature::Any(2),
        quotient_type,
        |call| evaluate(call, divide_all),
    )
}

fn refusal(op: &str, types: &[DataType]) -> Result<DataType> {
    let names: Vec<&str> = SqlType::of_each(types)
        .into_iter()
        .map(SqlType::name)
        .collect();
    let operands = names.join(" and ");
    plan_err!(
        "there is no {op} for {operands}; a date takes whole days or an interval, and a timestamp \
         an interval"
    )
}

/// The type of `start` plus or minus `step`, if that operation exists.
fn moved_type(start: SqlType, step: SqlType) -> Option<SqlType> {
    use SqlType::{Date, Integer, Null, Text, Time, Timestamp, TimestampTz};
    match (start, step) {
        (Date, Integer | Null) => Some(Date),
        (Date, SqlType::Interval | Time) => Some(Timestamp),
        (Timestamp | TimestampTz, SqlType::Interval | Time | Text | Null) => Some(start),
        (Time | SqlType::Interval, SqlType::Interval | Text | Null) => Some(start),
        _ => None,
    }
}

fn sum_type(types: &[DataType]) -> Result<DataType> {
    let left = SqlType::of(&types[0]);
    let right = SqlType::of(&types[1]);
    moved_type(left, right)
        .or(moved_type(right, left))
        .map_or_else(|| refusal("+", types), |it| Ok(it.data_type()))
}

fn add_all(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    let left = SqlType::of(arguments[0].data_type());
    let right = SqlType::of(arguments[1].data_type());
    if moved_type(left, right).is_some() {
        move_all(&arguments[0], &arguments[1], 1, returns)
    } else {
        move_all(&arguments[1], &arguments[0], 1, returns)
    }
}

fn move_all(starts: &ArrayRef, steps: &ArrayRef, sign: i64, returns: SqlType) -> Result<ArrayRef> {
    if returns == SqlType::Interval {
        return intervals(starts)?
            .zip_with(intervals(steps)?, |start, step| start.plus(step, sign))?
            .into_intervals();
    }
    let starts = micros(starts, returns)?;
    let ends = match returns {
        SqlType::Date => starts.zip_with(integers(steps)?, |start, days| {
            advance(start, days, DAY * sign)
        })?,
        SqlType::Time => starts.zip_with(intervals(steps)?, |start, step| {
            Ok((start + step.micros * sign).rem_euclid(DAY))
        })?,
        _ => starts.zip_with(intervals(steps)?, |start, step| step.after(start, sign))?,
    };
    ends.into_times(returns)
}

/// The common type of the operands, if `-` gives the distance between them. An untyped literal
/// takes the type of the other operand.
fn endpoint_type(left: SqlType, right: SqlType) -> Option<SqlType> {
    SqlType::common(&[left, right]).filter(|it| *it != SqlType::Interval)
}

fn difference_type(types: &[DataType]) -> Result<DataType> {
    let left = SqlType::of(&types[0]);
    let right = SqlType::of(&types[1]);
    let sql_type = match endpoint_type(left, right) {
        Some(SqlType::Date) => Some(SqlType::Integer),
        Some(_) => Some(SqlType::Interval),
        None => moved_type(left, right).or(SqlType::common(&[left, right])),
    };
    sql_type.map_or_else(|| refusal("-", types), |it| Ok(it.data_type()))
}

fn subtract_all(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    let left = SqlType::of(arguments[0].data_type());
    let right = SqlType::of(arguments[1].data_type());
    let Some(sql_type) = endpoint_type(left, right) else {
        return move_all(&arguments[0], &arguments[1], -1, returns);
    };
    let later = micros(&arguments[0], sql_type)?;
    let earlier = micros(&arguments[1], sql_type)?;
    match sql_type {
        SqlType::Date => later
            .zip_with(earlier, |end, start| Ok((end - start) / DAY))?
            .into_integers(),
        SqlType::Time => later
            .zip_with(earlier, |end, start| {
                Interval::new(0, 0, (end - start).into())
            })?
            .into_intervals(),
        _ => earlier.zip_with(later, Interval::between)?.into_intervals(),
    }
}

fn can_scale(interval: &DataType, factor: &DataType) -> bool {
    let factor = SqlType::of(factor);
    matches!(SqlType::of(interval), SqlType::Interval | SqlType::Time)
        && (factor.is_number() || factor.is_untyped())
}

fn product_type(types: &[DataType]) -> Result<DataType> {
    if can_scale(&types[0], &types[1]) || can_scale(&types[1], &types[0]) {
        return Ok(SqlType::Interval.data_type());
    }
    plan_err!("* takes an interval and a number, and no date, timestamp or second interval")
}

fn multiply_all(arguments: &[ArrayRef], _: SqlType) -> Result<ArrayRef> {
    let is_interval_first = can_scale(arguments[0].data_type(), arguments[1].data_type());
    let index = if is_interval_first { 0 } else { 1 };
    let factors = floats(&arguments[1 - index])?;
    intervals(&arguments[index])?
        .zip_with(factors, |interval, factor| {
            interval.scaled(|part| part * factor)
        })?
        .into_intervals()
}

fn quotient_type(types: &[DataType]) -> Result<DataType> {
    if can_scale(&types[0], &types[1]) {
        return Ok(SqlType::Interval.data_type());
    }
    plan_err!(
        "/ divides an interval by a number; for the ratio of two intervals, divide their \
         extract(epoch from ...)"
    )
}

fn divide_all(arguments: &[ArrayRef], _: SqlType) -> Result<ArrayRef> {
    let quotient = |interval: Interval, divisor: f64| {
        if divisor == 0.0 {
            exec_err!("an interval was divided by zero")
        } else {
            interval.scaled(|part| part / divisor)
        }
    };
    intervals(&arguments[0])?
        .zip_with(floats(&arguments[1])?, quotient)?
        .into_intervals()
}
