//! Formats dates, timestamps, times and intervals as PostgreSQL does, with its default styles and
//! the zone UTC.

use chrono::Datelike;
use datafusion::arrow::array::{Array, StringArray};
use datafusion::error::Result;

use super::calendar::{DAY, HOUR, MINUTE, SECOND, date_of, without_year_zero};
use super::columns::{intervals, micros};
use super::interval::Interval;
use super::sql_type::SqlType;

/// Formats each value. Returns `None` unless `array` holds dates, timestamps, times or intervals.
pub(crate) fn format_temporal(array: &dyn Array) -> Result<Option<StringArray>> {
    let sql_type = SqlType::of(array.data_type());
    let texts = match sql_type {
        SqlType::Interval => intervals(array)?.map(|it| Ok(format_interval(it)))?,
        SqlType::Time => micros(array, sql_type)?.map(|it| Ok(format_time(it)))?,
        _ if sql_type.has_date() => {
            micros(array, sql_type)?.map(|it| format_date_or_timestamp(it, sql_type))?
        }
        _ => return Ok(None),
    };
    Ok(Some(texts.into_texts()))
}

/// The months, days and microseconds of each interval or time.
pub(crate) fn durations(array: &dyn Array) -> Result<Vec<Option<(i32, i32, i64)>>> {
    Ok(intervals(array)?
        .map(|it| Ok((it.months, it.days, it.micros)))?
        .0)
}

fn format_date_or_timestamp(micros: i64, sql_type: SqlType) -> Result<String> {
    let date = date_of(micros)?;
    let mut text = format!(
        "{:04}-{:02}-{:02}",
        without_year_zero(date.year()).abs(),
        date.month(),
        date.day()
    );
    if sql_type != SqlType::Date {
        text.push(' ');
        text.push_str(&format_time(micros.rem_euclid(DAY)));
    }
    if sql_type == SqlType::TimestampTz {
        text.push_str("+00");
    }
    if date.year() < 1 {
        text.push_str(" BC");
    }
    Ok(text)
}

/// Formats `HH:MM:SS`, and any fraction without its trailing zeros.
fn format_time(micros: i64) -> String {
    let whole = format!(
        "{:02}:{:02}:{:02}",
        micros / HOUR,
        micros % HOUR / MINUTE,
        micros % MINUTE / SECOND
    );
    match micros % SECOND {
        0 => whole,
        fraction => format!("{whole}.{fraction:06}")
            .trim_end_matches('0')
            .to_owned(),
    }
}

/// Formats an interval. A field that follows a negative one always shows its sign.
fn format_interval(interval: Interval) -> String {
    let mut parts: Vec<String> = Vec::new();
    let mut plus = "";
    for (count, unit) in [
        (interval.months / 12, "year"),
        (interval.months % 12, "mon"),
        (interval.days, "day"),
    ] {
        if count != 0 {
            let sign = if count > 0 { plus } else { "" };
            let plural = if count == 1 { "" } else { "s" };
            parts.push(format!("{sign}{count} {unit}{plural}"));
            plus = if count < 0 { "+" } else { "" };
        }
    }
    if interval.micros != 0 || parts.is_empty() {
        let sign = if interval.micros < 0 { "-" } else { plus };
        parts.push(format!("{sign}{}", format_time(interval.micros.abs())));
    }
    parts.join(" ")
}
