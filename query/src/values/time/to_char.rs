//! `to_char` with PostgreSQL's template patterns. DataFusion's takes those of `strftime`, and is
//! called `date_format` here.
//!
//! In a plan withy's has the name `spell_time`, since `to_char` in a plan from a node of level 1
//! (the older wire protocol) means DataFusion's.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, DurationMicrosecondType};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions::datetime;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, TypeSignature, cast, lit,
};

use super::super::udf::function;
use super::calendar::{
    DAY, HOUR, JULIAN_1970, MILLISECOND, MINUTE, SECOND, date_of, out_of_range, overflow,
};
use super::columns::{evaluate, intervals, micros, texts};
use super::patterns::{Field, MONTHS, Token, WEEKDAYS, tokens, unsupported};
use super::sql_type::SqlType;

pub(super) fn functions() -> [ScalarUDF; 3] {
    // `date_format` is a function of its own. As an alias, it would be taken for `to_char`.
    let mut takes = datetime::to_char().signature().type_signature.clone();
    if let TypeSignature::OneOf(signatures) = &mut takes {
        signatures.push(TypeSignature::Exact(vec![
            SqlType::Interval.data_type(),
            DataType::Utf8,
        ]));
    }
    let date_format = function("date_format", takes, |_| Ok(DataType::Utf8), strftime);
    [
        postgres_to_char(),
        function("to_char", TypeSignature::Any(2), check_types, strftime),
        date_format,
    ]
}

/// Calls DataFusion's `to_char`. That formats a difference of timestamps only as a duration, so an
/// interval is converted first.
fn strftime(mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    if matches!(call.args[0].data_type(), DataType::Interval(_)) {
        let too_long = |_| overflow("the interval is too long for date_format");
        let array = call.args[0].to_array(call.number_rows)?;
        let lengths = intervals(&array)?
            .map(|interval| i64::try_from(interval.length()).map_err(too_long))?;
        call.args[0] = ColumnarValue::Array(Arc::new(
            lengths.into_primitive::<DurationMicrosecondType>(),
        ));
    }
    datetime::to_char().inner().invoke_with_args(call)
}

fn postgres_to_char() -> ScalarUDF {
    function("spell_time", TypeSignature::Any(2), check_types, |call| {
        evaluate(call, format_all)
    })
}

/// Replaces a call of `to_char` by the function with PostgreSQL's patterns.
pub(crate) fn coerce_to_char(expr: Expr) -> Expr {
    match expr {
        Expr::ScalarFunction(mut call) if call.name() == "to_char" => {
            // An empty pattern gives NULL.
            if let [_, pattern] = call.args.as_mut_slice()
                && pattern
                    .as_literal()
                    .and_then(|it| it.try_as_str().flatten())
                    .is_none_or(str::is_empty)
            {
                *pattern = nullif(cast(std::mem::take(pattern), DataType::Utf8), lit(""));
            }
            postgres_to_char().call(call.args)
        }
        other => other,
    }
}

fn check_types(types: &[DataType]) -> Result<DataType> {
    match SqlType::of_each(types)[..] {
        [time, pattern] if (time.has_date() || time == SqlType::Null) && pattern.is_untyped() => {
            Ok(DataType::Utf8)
        }
        _ => plan_err!(
            "to_char takes a date or a timestamp, and a pattern; cast other values to text"
        ),
    }
}

fn format_all(arguments: &[ArrayRef], _: SqlType) -> Result<ArrayRef> {
    let has_zone = SqlType::of(arguments[0].data_type()) != SqlType::Timestamp;
    let patterns = texts(&arguments[1]).map(|pattern| tokens(pattern, "to_char"))?;
    let times = micros(&arguments[0], SqlType::TimestampTz)?;
    let formatted = times.zip_with(patterns.borrowed(), |time, pattern| {
        format_timestamp(time, pattern, has_zone)
    })?;
    Ok(Arc::new(formatted.into_texts()))
}

fn format_timestamp(micros: i64, pattern: &[Token<'_>], has_zone: bool) -> Result<String> {
    let date = date_of(micros)?;
    if !(1..=9999).contains(&date.year()) {
        return Err(out_of_range());
    }
    let mut text = String::new();
    for token in pattern {
        match *token {
            Token::Plain(other) | Token::Quoted(other) => text.push(other),
            Token::Field(field) => text.push_str(&format_field(field, date, micros, has_zone)?),
        }
    }
    Ok(text)
}

fn format_field(field: Field<'_>, date: NaiveDate, micros: i64, has_zone: bool) -> Result<String> {
    if let Some((number, digits)) = number_of(field.name, date, micros) {
        let width = if field.is_padded { digits } else { 0 };
        return Ok(format!("{number:0width$}"));
    }
    let time = micros.rem_euclid(DAY);
    let month = MONTHS[date.month0() as usize];
    let weekday = WEEKDAYS[date.weekday().num_days_from_sunday() as usize];
    let width: usize = if field.is_padded { 9 } else { 0 };
    let name = match field.name {
        "MS" => format!("{:03}", time % SECOND / MILLISECOND),
        "US" => format!("{:06}", time % SECOND),
        "MONTH" => format!("{month:width$}"),
        "MON" => month[..3].to_owned(),
        "DAY" => format!("{weekday:width$}"),
        "DY" => weekday[..3].to_owned(),
        "AM" | "PM" => String::from(if time < 12 * HOUR { "AM" } else { "PM" }),
        "TZ" => String::from(if has_zone { "UTC" } else { "" }),
        "OF" if field.is_padded => "+00".to_owned(),
        "OF" => "+0".to_owned(),
        "TZH" => "+00".to_owned(),
        "TZM" => "00".to_owned(),
        _ => return unsupported("to_char", field.written),
    };
    Ok(in_case_of(field.written, name))
}

/// The value of a numeric field, and the digits that it is padded to. `None` for other fields.
fn number_of(name: &str, date: NaiveDate, micros: i64) -> Option<(i64, usize)> {
    let time = micros.rem_euclid(DAY);
    let last_digits = |year: i32| (i64::from(year) % 10_i64.pow(name.len() as u32), name.len());
    Some(match name {
        "YYYY" | "YYY" | "YY" | "Y" => last_digits(date.year()),
        "IYYY" | "IYY" | "IY" | "I" => last_digits(date.iso_week().year()),
        "CC" => (i64::from(date.year() + 99) / 100, 2),
        "Q" => (i64::from(date.month0() / 3 + 1), 1),
        "MM" => (i64::from(date.month()), 2),
        "IW" => (i64::from(date.iso_week().week()), 2),
        "WW" => (i64::from(date.ordinal0() / 7 + 1), 2),
        "W" => (i64::from(date.day0() / 7 + 1), 1),
        "IDDD" => (
            i64::from(date.iso_week().week0() * 7 + date.weekday().number_from_monday()),
            3,
        ),
        "ID" => (i64::from(date.weekday().number_from_monday()), 1),
        "DDD" => (i64::from(date.ordinal()), 3),
        "DD" => (i64::from(date.day()), 2),
        "D" => (i64::from(date.weekday().number_from_sunday()), 1),
        "J" => (micros.div_euclid(DAY) + JULIAN_1970, 1),
        "HH24" => (time / HOUR, 2),
        "HH12" | "HH" => ((time / HOUR + 11) % 12 + 1, 2),
        "MI" => (time % HOUR / MINUTE, 2),
        "SS" => (time % MINUTE / SECOND, 2),
        "SSSS" | "SSSSS" => (time / SECOND, 1),
        _ => return None,
    })
}

/// Gives `name` the letter case of the field as it was written.
fn in_case_of(written: &str, name: String) -> String {
    if written.starts_with(char::is_lowercase) {
        name.to_lowercase()
    } else if written.ends_with(char::is_uppercase) {
        name.to_uppercase()
    } else {
        name
    }
}
