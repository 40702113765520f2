//! Parses a date, a timestamp or a time, in those of PostgreSQL's input formats that start with the
//! year.
//!
//! A type ignores the parts that it does not hold: a date the time, and a timestamp without a zone
//! the offset.

use datafusion::common::exec_err;
use datafusion::error::Result;
use withy_model::{Type, Value, excerpt};

use super::calendar::{DAY, HOUR, MINUTE, SECOND, advance, date_from, midnight};
use super::sql_type::SqlType;
use super::zones::Zone;

/// The parts that a text has. The first two are in microseconds.
struct Parts {
    midnight: Option<i64>,
    time: Option<i64>,
    zone: Zone,
}

/// Parses `text` as a `sql_type`, and returns microseconds.
pub(super) fn parse_temporal(text: &str, sql_type: SqlType) -> Result<i64> {
    let Some(parts) = parse_parts(text.trim_ascii()) else {
        return parse_as_column_value(text, sql_type);
    };
    if sql_type == SqlType::Time
        && let Some(time) = parts.time
    {
        return Ok(time);
    }
    let time = parts.time.unwrap_or(0);
    match (sql_type, parts.midnight) {
        (SqlType::Date, Some(midnight)) => Ok(midnight),
        (SqlType::Timestamp, Some(midnight)) => advance(midnight, time, 1),
        (SqlType::TimestampTz, Some(midnight)) => parts.zone.to_utc(midnight + time),
        _ => parse_as_column_value(text, sql_type),
    }
}

/// Falls back on the parser for stored values, so that whatever INSERT takes for a column can be
/// compared with that column.
fn parse_as_column_value(text: &str, sql_type: SqlType) -> Result<i64> {
    if sql_type == SqlType::TimestampTz
        && let Ok(Value::Timestamp(micros)) = Value::parse(text, Type::Timestamp)
    {
        return Ok(micros);
    }
    let (name, example) = match sql_type {
        SqlType::Date => ("date", "2024-01-31"),
        SqlType::Time => ("time", "09:30:00"),
        _ => ("timestamp", "2024-01-31 09:30:00"),
    };
    exec_err!(
        "{} is not a valid {name}; write one that exists, in the form {example}",
        excerpt(text)
    )
}

/// Parses plain digits, with no sign.
pub(super) fn number(text: &str) -> Option<i64> {
    if text.bytes().all(|it| it.is_ascii_digit()) {
        text.parse().ok()
    } else {
        None
    }
}

/// Splits `text` after the characters that `belongs` holds for.
pub(super) fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|it: char| !belongs(it)).unwrap_or(text.len()))
}

pub(super) fn split_digits(text: &str) -> (&str, &str) {
    split_while(text, |it| it.is_ascii_digit())
}

/// Strips the prefix `word`, in any letter case.
pub(super) fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(word.len())?;
    start.eq_ignore_ascii_case(word).then_some(rest)
}

/// Parses the digits after a point, as a number below 1.
pub(super) fn fraction(digits: &str) -> Option<f64> {
    if digits.bytes().all(|it| it.is_ascii_digit()) {
        format!("0.{digits}").parse().ok()
    } else {
        None
    }
}

fn parse_parts(text: &str) -> Option<Parts> {
    if text.eq_ignore_ascii_case("epoch") {
        return Some(Parts {
            midnight: Some(0),
            time: None,
            zone: Zone::Fixed(0),
        });
    }
    let (midnight, rest) = match split_date(text) {
        Some((midnight, rest)) => (Some(midnight), rest.trim_ascii_start()),
        None => (None, text),
    };
    let rest = rest
        .strip_prefix(['T', 't'])
        .filter(|it| !split_digits(it).0.is_empty())
        .unwrap_or(rest);
    let (clock, rest) = split_while(rest, |it| it.is_ascii_digit() || it == ':' || it == '.');
    let mut rest = rest.trim_ascii_start();
    let mut time = if clock.is_empty() {
        None
    } else {
        Some(time_of_day(clock)?)
    };
    for (word, start) in [("am", 0), ("pm", 12 * HOUR)] {
        if let Some(after) =
            after_word(rest, word).filter(|it| !it.starts_with(char::is_alphabetic))
        {
            time = Some(time.filter(|it| *it < 13 * HOUR)? % (12 * HOUR) + start);
            rest = after.trim_ascii_start();
        }
    }
    let zone = if rest.is_empty() {
        Zone::Fixed(0)
    } else {
        Zone::find(rest)?
    };
    Some(Parts {
        midnight,
        time,
        zone,
    })
}

/// Parses the date that `text` starts with. Returns its midnight, and the rest of the text.
fn split_date(text: &str) -> Option<(i64, &str)> {
    let (year, rest) = split_digits(text);
    let ([year, month, day], rest) = if year.len() == 8 {
        ([&year[..4], &year[4..6], &year[6..]], rest)
    } else {
        let separator = rest
            .chars()
            .next()
            .filter(|it| matches!(it, '-' | '/' | '.'))?;
        let (month, rest) = split_digits(rest.strip_prefix(separator)?);
        let (day, rest) = split_digits(rest.strip_prefix(separator)?);
        ([year, month, day], rest)
    };
    // With fewer digits, PostgreSQL takes the first number for the month.
    let year = number(year).filter(|it| *it > 0 && year.len() > 2)?;
    let date = date_from(year, number(month)?, number(day)?)?;
    Some((midnight(date).ok()?, rest))
}

/// Parses `9:30`, `09:30:15.5`, `0930` or `093015.5`, up to 24:00.
fn time_of_day(text: &str) -> Option<i64> {
    let micros = match split_digits(text).0.len() {
        4 if text.len() == 4 => clock(&format!("{}:{}", &text[..2], &text[2..])),
        6 => clock(&format!("{}:{}:{}", &text[..2], &text[2..4], &text[4..])),
        _ => clock(text),
    };
    i64::try_from(micros?).ok().filter(|it| *it <= DAY)
}

/// Parses `h:m`, `h:m:s`, `h:m:s.f` or `m:s.f` as microseconds, with any number of hours.
pub(super) fn clock(text: &str) -> Option<i128> {
    let (whole, digits) = text
        .split_once('.')
        .map_or((text, None), |(whole, digits)| (whole, Some(digits)));
    let parts: Vec<i64> = whole.split(':').map(number).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = match parts[..] {
        [minutes, seconds] if digits.is_some() => [0, minutes, seconds],
        [hours, minutes] => [hours, minutes, 0],
        [hours, minutes, seconds] => [hours, minutes, seconds],
        _ => return None,
    };
    let micros = (digits.map_or(Some(0.0), fraction)? * SECOND as f64).round_ties_even() as i64;
    let is_valid = minutes < 60 && seconds <= 60;
    is_valid.then(|| {
        i128::from(hours) * i128::from(HOUR)
            + i128::from(minutes * MINUTE + seconds * SECOND + micros)
    })
}
