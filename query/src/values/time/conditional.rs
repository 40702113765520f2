//! CASE, `nullif`, `greatest` and `least` on dates, timestamps, times and intervals.
//!
//! Text among the values is parsed as the type of the others, and intervals compare by their
//! length.

use std::cmp::Ordering;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, TypeSignature, lit, when,
};

use super::super::udf::function;
use super::columns::intervals;
use super::comparisons::cast_to_common_type;
use super::interval::interval_sort_key;
use super::sql_type::SqlType;

pub(super) fn functions() -> [ScalarUDF; 2] {
    [greatest_interval(), least_interval()]
}

pub(super) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let values: Vec<&mut Expr> = match &mut expr {
        Expr::Case(it) => it
            .when_then_expr
            .iter_mut()
            .map(|(_, then)| &mut **then)
            .chain(it.else_expr.as_deref_mut())
            .collect(),
        Expr::ScalarFunction(it) if matches!(it.name(), "nullif" | "greatest" | "least") => {
            it.args.iter_mut().collect()
        }
        _ => Vec::new(),
    };
    if cast_to_common_type(values, schema)? != Some(SqlType::Interval) {
        return Ok(expr);
    }
    let Expr::ScalarFunction(call) = expr else {
        return Ok(expr);
    };
    match (call.func.name(), call.args.as_slice()) {
        ("greatest", _) => Ok(greatest_interval().call(call.args)),
        ("least", _) => Ok(least_interval().call(call.args)),
        ("nullif", [interval, other]) => {
            let null = lit(ScalarValue::IntervalMonthDayNano(None));
            when(
                interval_sort_key(interval.clone()).eq(interval_sort_key(other.clone())),
                null,
            )
            .otherwise(interval.clone())
        }
        _ => Ok(Expr::ScalarFunction(call)),
    }
}

fn greatest_interval() -> ScalarUDF {
    function(
        "longest_span",
        TypeSignature::VariadicAny,
        interval_type,
        |call| pick(call, Ordering::Greater),
    )
}

fn least_interval() -> ScalarUDF {
    function(
        "shortest_span",
        TypeSignature::VariadicAny,
        interval_type,
        |call| pick(call, Ordering::Less),
    )
}

fn interval_type(_: &[DataType]) -> Result<DataType> {
    Ok(SqlType::Interval.data_type())
}

/// `greatest` or `least` of intervals. It ignores NULL, and the first one wins a tie.
fn pick(call: ScalarFunctionArgs, better: Ordering) -> Result<ColumnarValue> {
    let arguments = call
        .args
        .iter()
        .map(|it| it.to_array(1))
        .collect::<Result<Vec<ArrayRef>>>()?;
    let mut best = intervals(&arguments[0])?;
    for argument in &arguments[1..] {
        best = best.merge(intervals(argument)?, |best, next| match best.zip(next) {
            Some((best, next)) if next.length().cmp(&best.length()) == better => Some(next),
            _ => best.or(next),
        });
    }
    best.into_intervals().map(ColumnarValue::Array)
}
