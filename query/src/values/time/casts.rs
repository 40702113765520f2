//! Casts to dates, timestamps, times and intervals. Arrow's accept fewer input formats, and round
//! toward 1970.
//!
//! Such a cast becomes a function call. A function holds no state, so the target type travels as a
//! second argument: a sample value of that type.

use datafusion::arrow::array::{Array, ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType::{self, Timestamp};
use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Second};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, TypeSignature, cast, lit};
use withy_model::{Type, Value};

use super::super::udf::{function, nullable_function};
use super::calendar::{DAY, YEAR_2000, advance, round};
use super::columns::{evaluate, integers, intervals, micros, texts};
use super::parse::parse_temporal;
use super::parse_interval::parse_interval;
use super::sql_type::{SqlType, zone_label};
use crate::types::{arrow_type, values_of};

/// The function for a cast from text. Like the cast, it can fail for some rows.
const READ_TIME: &str = "read_time";
/// The function for a cast to `timestamp(p)` or `time(p)`. Its second argument is `p`.
pub(super) const ROUND_TIME: &str = "round_time";

pub(super) fn functions() -> [ScalarUDF; 4] {
    let round_time = function(ROUND_TIME, TypeSignature::Any(2), rounded_type, |call| {
        evaluate(call, round_all)
    });
    [
        conversion("cast_time"),
        conversion(READ_TIME),
        try_read_time(),
        round_time,
    ]
}

fn conversion(name: &'static str) -> ScalarUDF {
    function(name, TypeSignature::Any(2), sampled_type, |call| {
        evaluate(call, cast_all)
    })
}

fn try_read_time() -> ScalarUDF {
    nullable_function(
        "try_read_time",
        TypeSignature::Any(2),
        sampled_type,
        |call| evaluate(call, try_read_all),
    )
}

/// A sample value of `ty`. DataFusion compares timestamp literals without their zones, and would
/// merge a cast to `timestamp` with one to `timestamptz`. So their samples differ in value too.
fn sample(ty: &DataType) -> Result<Expr> {
    Ok(lit(match ty {
        Timestamp(Microsecond, zone @ Some(_)) => {
            ScalarValue::TimestampMicrosecond(Some(1), zone.clone())
        }
        other => ScalarValue::new_default(other)?,
    }))
}

fn sampled_type(types: &[DataType]) -> Result<DataType> {
    Ok(SqlType::of(&types[1]).data_type())
}

fn cast_all(arguments: &[ArrayRef], to: SqlType) -> Result<ArrayRef> {
    convert(&arguments[0], to)
}

fn convert(values: &dyn Array, to: SqlType) -> Result<ArrayRef> {
    match (SqlType::of(values.data_type()), to) {
        (_, SqlType::Interval) => intervals(values)?.into_intervals(),
        (SqlType::Interval, SqlType::Time) => intervals(values)?
            .map(|it| Ok(it.micros.rem_euclid(DAY)))?
            .into_times(to),
        (SqlType::Text | SqlType::Time, SqlType::Time) => micros(values, to)?.into_times(to),
        (_, SqlType::Time) => micros(values, to)?
            .map(|it| Ok(it.rem_euclid(DAY)))?
            .into_times(to),
        _ => micros(values, to)?.into_times(to),
    }
}

fn try_read_all(arguments: &[ArrayRef], to: SqlType) -> Result<ArrayRef> {
    match (SqlType::of(arguments[0].data_type()), to) {
        (SqlType::Text, SqlType::Interval) => texts(&arguments[0])
            .map_or_null(parse_interval)
            .into_intervals(),
        (SqlType::Text, _) => texts(&arguments[0])
            .map_or_null(|text| parse_temporal(text, to))
            .into_times(to),
        _ => convert(&arguments[0], to),
    }
}

fn rounded_type(types: &[DataType]) -> Result<DataType> {
    Ok(SqlType::of(&types[0]).data_type())
}

fn round_all(arguments: &[ArrayRef], sql_type: SqlType) -> Result<ArrayRef> {
    let origin = if sql_type == SqlType::Time {
        0
    } else {
        YEAR_2000
    };
    let rounded =
        |time: i64, places: i64| advance(origin, round(time - origin, places.unsigned_abs()), 1);
    micros(&arguments[0], sql_type)?
        .zip_with(integers(&arguments[1])?, rounded)?
        .into_times(sql_type)
}

/// Casts a literal during planning.
fn converted_literal(value: &ScalarValue, to: SqlType) -> Result<Expr> {
    let array = convert(&value.to_array()?, to)?;
    Ok(lit(ScalarValue::try_from_array(&array, 0)?))
}

/// Casts `operand` to `to`. It must be text, NULL, or of a type that has such a cast.
pub(super) fn cast_temporal(operand: Expr, to: SqlType, schema: &DFSchema) -> Result<Expr> {
    let from = operand.get_type(schema)?;
    let ty = to.data_type();
    if from == ty {
        return Ok(operand);
    }
    // Between timestamps in microseconds, only the zone in the type changes.
    let is_relabelled = matches!((&from, &ty), (Timestamp(Microsecond, _), Timestamp(..)));
    if from.is_null() || is_relabelled {
        return Ok(cast(operand, ty));
    }
    if let Some(value) = operand.as_literal() {
        return converted_literal(value, to);
    }
    let name = if from.is_string() {
        READ_TIME
    } else {
        "cast_time"
    };
    Ok(conversion(name).call(vec![operand, sample(&ty)?]))
}

/// Whether this module carries out the cast. Arrow keeps those from numbers, and those that involve
/// a zone other than UTC.
fn needs_function(from: &DataType, to: &DataType) -> bool {
    let is_known = match (SqlType::of(from), SqlType::of(to)) {
        (SqlType::Text, to) => to.is_temporal(),
        (
            SqlType::Timestamp | SqlType::TimestampTz | SqlType::Time | SqlType::Interval,
            SqlType::Time,
        )
        | (SqlType::Time, SqlType::Interval) => true,
        (from, to) => from.has_date() && to.has_date(),
    };
    is_known && zone_label(from).is_none() && zone_label(to).is_none()
}

pub(super) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    match expr {
        Expr::Cast(it) if needs_function(&it.expr.get_type(schema)?, it.field.data_type()) => {
            cast_temporal(*it.expr, SqlType::of(it.field.data_type()), schema)
        }
        Expr::TryCast(it) if needs_function(&it.expr.get_type(schema)?, it.field.data_type()) => {
            Ok(try_read_time().call(vec![*it.expr, sample(it.field.data_type())?]))
        }
        other => Ok(other),
    }
}

/// Makes a cast from an integer to a timestamp count seconds, and not microseconds.
pub(crate) fn coerce_epoch_cast(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Expr::Cast(it) = expr
        && let Timestamp(Microsecond, zone) = it.field.data_type()
        && it.expr.get_type(schema)? == DataType::Int64
    {
        *it.expr = cast(Expr::clone(&it.expr), Timestamp(Second, zone.clone()));
    }
    Ok(())
}

/// Text as a cast would read it for a column of dates or timestamps.
pub(crate) fn read_temporal(text: &str, to: Type) -> Option<Value> {
    let texts = StringArray::from(vec![text]);
    let times = convert(&texts, SqlType::of(&arrow_type(to))).ok()?;
    values_of(&times).ok()?.pop()
}
