//! Dates, timestamps, times and intervals, with PostgreSQL's values and types.
//!
//! DataFusion works in nanoseconds, whose range ends in 2262, and rounds toward 1970. Here every
//! value is a count of microseconds.

mod age;
mod aggregates;
mod arithmetic;
mod calendar;
mod casts;
mod columns;
mod comparisons;
mod conditional;
mod extract;
mod format;
mod interval;
mod make;
mod now;
mod parse;
mod parse_interval;
mod parse_pattern;
mod patterns;
mod sql_type;
mod syntax;
mod to_char;
mod to_timestamp;
mod truncate;
mod units;
mod zones;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};

pub(crate) use self::arithmetic::ArithmeticPlanner;
pub(crate) use self::casts::{coerce_epoch_cast, read_temporal};
pub(crate) use self::format::{durations, format_temporal};
pub(crate) use self::interval::{
    DAY_NANOS, INTERVAL, interval_nanos, interval_sort_key, length_nanos,
};
pub(crate) use self::sql_type::common_temporal_type;
pub(crate) use self::syntax::rewrite;
pub(crate) use self::to_char::coerce_to_char;
pub(crate) use self::zones::TIMEZONE;

pub(super) fn functions() -> Vec<ScalarUDF> {
    let mut functions = vec![now::now(), zones::timezone()];
    functions.extend(arithmetic::functions());
    functions.extend(casts::functions());
    functions.extend(conditional::functions());
    functions.extend(comparisons::functions());
    functions.extend(extract::functions());
    functions.extend(make::functions());
    functions.extend([interval_nanos(), age::function()]);
    functions.extend(to_char::functions());
    functions.extend(to_timestamp::functions());
    functions.extend(truncate::functions());
    functions
}

pub(super) fn aggregates() -> Vec<AggregateUDF> {
    aggregates::aggregates()
}

/// Coerces an operation on temporal values. It must see a comparison before the general rule does,
/// which would cast a date column to a timestamp.
pub(super) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    comparisons::coerce(&mut expr, schema)?;
    aggregates::coerce(&mut expr, schema)?;
    let expr = conditional::coerce(expr, schema)?;
    let expr = arithmetic::coerce(expr, schema)?;
    casts::coerce(expr, schema)
}
