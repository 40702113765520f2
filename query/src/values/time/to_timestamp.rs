//! `to_timestamp`, `to_date`, `to_unixtime` and their variants, which make a value from a count
//! since 1970, or from text.
//!
//! A pattern with a `%` is one of `strftime`, as in DataFusion, and any other is one of
//! PostgreSQL's. Of several patterns, the first that matches wins.

use chrono::format::{Parsed, StrftimeItems, parse};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, TypeSignature};
use withy_model::excerpt;

use super::super::udf::function;
use super::calendar::{DAY, MILLISECOND, SECOND, YEAR_2000, advance, checked, floor, midnight};
use super::columns::{Column, evaluate, floats, integers, micros, texts};
use super::parse::parse_temporal;
use super::parse_pattern::{parsable_tokens, parse_by_pattern};
use super::patterns::Token;
use super::sql_type::SqlType;
use super::zones::Zone;

pub(super) fn functions() -> [ScalarUDF; 7] {
    let any = || TypeSignature::VariadicAny;
    [
        function("to_timestamp", any(), timestamptz_type, |call| {
            evaluate(call, to_timestamp)
        }),
        function("to_timestamp_seconds", any(), timestamptz_type, |call| {
            in_steps(call, SECOND)
        }),
        function("to_timestamp_millis", any(), timestamptz_type, |call| {
            in_steps(call, MILLISECOND)
        }),
        function("to_timestamp_micros", any(), timestamptz_type, |call| {
            in_steps(call, 1)
        }),
        function("to_timestamp_nanos", any(), timestamptz_type, |call| {
            evaluate(call, from_nanos)
        }),
        function(
            "to_date",
            any(),
            |types| made_type(types, SqlType::Date),
            |call| in_steps(call, DAY),
        ),
        function(
            "to_unixtime",
            any(),
            |types| made_type(types, SqlType::Integer),
            |call| evaluate(call, to_unixtime),
        ),
    ]
}

fn timestamptz_type(types: &[DataType]) -> Result<DataType> {
    made_type(types, SqlType::TimestampTz)
}

fn made_type(types: &[DataType], made: SqlType) -> Result<DataType> {
    match SqlType::of_each(types).as_slice() {
        [only] if only.is_number() || only.has_date() => Ok(made.data_type()),
        all if all.iter().all(|it| it.is_untyped()) => Ok(made.data_type()),
        _ => plan_err!(
            "to_timestamp, to_date and to_unixtime take a number, a timestamp, or text and its \
             pattern"
        ),
    }
}

fn is_count(arguments: &[ArrayRef]) -> bool {
    SqlType::of(arguments[0].data_type()).is_number()
}

fn to_timestamp(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    let instants = match arguments {
        [seconds] if is_count(arguments) => floats(seconds)?.map(from_seconds)?,
        [text] if text.data_type().is_string() => {
            texts(text).map(|text| match text.trim_ascii().parse::<f64>() {
                Ok(seconds) => from_seconds(seconds),
                Err(_) => parse_temporal(text, returns),
            })?
        }
        _ => times(arguments, returns)?,
    };
    instants.into_times(returns)
}

fn from_seconds(seconds: f64) -> Result<i64> {
    if seconds.is_nan() {
        return exec_err!("to_timestamp cannot make a timestamp of NaN");
    }
    let micros = (seconds - (YEAR_2000 / SECOND) as f64) * SECOND as f64;
    advance(YEAR_2000, micros.round_ties_even() as i64, 1)
}

/// Converts to a multiple of `step` microseconds. A number counts such steps, and anything else is
/// truncated to one.
fn in_steps(call: ScalarFunctionArgs, step: i64) -> Result<ColumnarValue> {
    evaluate(call, |arguments, returns| {
        let times = if is_count(arguments) {
            integers(&arguments[0])?.map(|count| advance(0, count, step))?
        } else {
            times(arguments, returns)?.map(|time| Ok(floor(time, step)))?
        };
        times.into_times(returns)
    })
}

fn from_nanos(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    if is_count(arguments) {
        return integers(&arguments[0])?
            .map(|nanos| Ok(nanos.div_euclid(1_000)))?
            .into_times(returns);
    }
    times(arguments, returns)?.into_times(returns)
}

fn to_unixtime(arguments: &[ArrayRef], _: SqlType) -> Result<ArrayRef> {
    if is_count(arguments) {
        return integers(&arguments[0])?.into_integers();
    }
    times(arguments, SqlType::TimestampTz)?
        .map(|time| Ok(time.div_euclid(SECOND)))?
        .into_integers()
}

/// Reads the first argument as microseconds: a date, a timestamp, or text that is parsed by the
/// patterns after it.
fn times(arguments: &[ArrayRef], sql_type: SqlType) -> Result<Column<i64>> {
    let values = &arguments[0];
    let Some((last, others)) = arguments[1..].split_last() else {
        return micros(values, sql_type);
    };
    let function = if sql_type == SqlType::Date {
        "to_date"
    } else {
        "to_timestamp"
    };
    let mut found: Column<(&str, Option<i64>)> = texts(values).map(|text| Ok((text, None)))?;
    for patterns in others {
        let patterns = texts(patterns).map(|pattern| Pattern::new(pattern, function))?;
        found = found.zip_with(patterns.borrowed(), |(text, time), pattern| {
            Ok((text, time.or_else(|| pattern.read(text, sql_type).ok())))
        })?;
    }
    let patterns = texts(last).map(|pattern| Pattern::new(pattern, function))?;
    found.zip_with(patterns.borrowed(), |(text, time), pattern| {
        time.map_or_else(|| pattern.read(text, sql_type), Ok)
    })
}

enum Pattern<'a> {
    Strftime(&'a str),
    Postgres(Vec<Token<'a>>),
}

impl<'a> Pattern<'a> {
    fn new(pattern: &'a str, function: &str) -> Result<Self> {
        if pattern.contains('%') {
            Ok(Self::Strftime(pattern))
        } else {
            parsable_tokens(pattern, function).map(Self::Postgres)
        }
    }

    fn read(&self, text: &str, sql_type: SqlType) -> Result<i64> {
        match self {
            Self::Strftime(pattern) => parse_strftime(text, pattern),
            Self::Postgres(tokens) => {
                let parsed = parse_by_pattern(text, tokens)?;
                let offset = if sql_type == SqlType::Date {
                    0
                } else {
                    parsed.offset
                };
                advance(parsed.local, offset, -1)
            }
        }
    }
}

fn parse_strftime(text: &str, pattern: &str) -> Result<i64> {
    // chrono skips the name of a zone, so it is resolved here.
    if let Some(pattern) = pattern.trim_end().strip_suffix(" %Z")
        && let Some((text, zone)) = text.trim_end().rsplit_once(' ')
    {
        return Zone::parse(zone)?.to_utc(parse_without_zone_name(text, pattern)?);
    }
    parse_without_zone_name(text, pattern)
}

/// Parses by a `strftime` pattern. With no offset the text is in UTC, and with no time it is at
/// midnight.
fn parse_without_zone_name(text: &str, pattern: &str) -> Result<i64> {
    let mismatch = |cause: chrono::ParseError| {
        exec_datafusion_err!(
            "{} does not fit the pattern {}: {cause}",
            excerpt(text),
            excerpt(pattern)
        )
    };
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, StrftimeItems::new(pattern)).map_err(mismatch)?;
    if let Ok(time) = parsed.to_datetime() {
        return checked(time.timestamp_micros().into());
    }
    match parsed.to_naive_datetime_with_offset(0) {
        Ok(time) => checked(time.and_utc().timestamp_micros().into()),
        Err(_) => midnight(parsed.to_naive_date().map_err(mismatch)?),
    }
}
