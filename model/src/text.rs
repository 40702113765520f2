//! Values as text, the form of command-line arguments and CSV cells. What `Display` writes, `parse` reads back.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;

use crate::error::excerpt;
use crate::value::{DAYS, MICROS};
use crate::{Decimal, Error, Result, Type, Value, json};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

impl Value {
    /// Reads `text` as a `ty`. Space around it is ignored, except in `text` itself. Nothing is rounded but a float.
    pub fn parse(text: &str, ty: Type) -> Result<Self> {
        let trimmed = text.trim();
        let (value, expected) = match ty {
            Type::Text => return Ok(Self::Text(text.to_owned())),
            Type::Json => return json::normalize(trimmed),
            Type::Bool => (parse_bool(trimmed).map(Self::Bool), "true or false"),
            Type::Int => (parse_int(trimmed).map(Self::Int), "a whole number that fits 64 bits"),
            Type::Float => (parse_float(trimmed).map(Self::Float), "a number such as 1.5 or 2e-3"),
            Type::Decimal { precision, scale } => (
                Decimal::parse(trimmed).and_then(|number| number.fit(precision, scale)).map(Self::Decimal),
                "a number with no more digits and places than that",
            ),
            Type::Bytes => (BASE64_STANDARD.decode(trimmed).ok().map(Self::Bytes), "base64"),
            Type::Date => (parse_date(trimmed), "a day such as 2024-01-31"),
            Type::Timestamp => {
                (parse_timestamp(trimmed), "a time such as 2024-01-31T09:30:00Z, to the microsecond at most")
            }
            Type::Uuid => (trimmed.parse().ok().map(Self::Uuid), "32 hexadecimal digits"),
        };
        value.ok_or_else(|| Error::invalid(format!("{} is not a valid {ty}: expected {expected}", excerpt(text))))
    }

    /// The `date` of a calendar day, if it lies in the years 1 to 9999.
    #[doc(hidden)]
    pub fn from_date(date: Date) -> Option<Self> {
        let days = i32::try_from(date.duration_since(EPOCH.date()).as_hours() / 24).ok()?;
        DAYS.contains(&days).then_some(Self::Date(days))
    }

    /// The `timestamp` of a time on a clock that is `offset_seconds` ahead of UTC, if that loses nothing.
    #[doc(hidden)]
    pub fn from_datetime(time: DateTime, offset_seconds: i32) -> Option<Self> {
        let micros =
            i64::try_from(time.duration_since(EPOCH).as_micros()).ok()? - i64::from(offset_seconds) * 1_000_000;
        (time.nanosecond() == 0 && MICROS.contains(&micros)).then_some(Self::Timestamp(micros))
    }
}

fn parse_bool(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 4]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let yes = is_any(["true", "t", "yes", "1"]);
    (yes || is_any(["false", "f", "no", "0"])).then_some(yes)
}

fn parse_int(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| Decimal::parse(text)?.fit(19, 0)?.units.try_into().ok())
}

fn parse_float(text: &str) -> Option<f64> {
    // The standard parser turns 1e999 into infinity.
    text.parse().ok().filter(|number: &f64| !number.is_infinite() || !text.contains(|c: char| c.is_ascii_digit()))
}

fn parse_date(text: &str) -> Option<Value> {
    let pieces = Pieces::parse(text).ok()?;
    let is_whole_day = pieces.time().is_none_or(|time| time == Time::midnight())
        && pieces.to_numeric_offset().is_none_or(|offset| offset.seconds() == 0);
    Value::from_date(pieces.date()).filter(|_| is_whole_day)
}

/// A time with no offset is UTC. A zone's name alone is refused, since its offset would be a guess.
fn parse_timestamp(text: &str) -> Option<Value> {
    let pieces = Pieces::parse(text.strip_suffix(" UTC").unwrap_or(text)).ok()?;
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    let time = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    Value::from_datetime(time, offset.map_or(0, |offset| offset.seconds()))
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Int(int) => write!(f, "{int}"),
            Self::Float(f64::INFINITY) => f.write_str("Infinity"),
            Self::Float(f64::NEG_INFINITY) => f.write_str("-Infinity"),
            Self::Float(float) => write!(f, "{float:?}"),
            Self::Decimal(decimal) => write!(f, "{decimal}"),
            Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Bytes(bytes) => f.write_str(&BASE64_STANDARD.encode(bytes)),
            // The nearest day of the calendar would be taken for the value.
            Self::Date(days) if !DAYS.contains(days) => write!(f, "{days} days from 1970"),
            Self::Date(days) => {
                write!(f, "{}", EPOCH.saturating_add(SignedDuration::from_hours(i64::from(*days) * 24)).date())
            }
            Self::Timestamp(micros) if !MICROS.contains(micros) => write!(f, "{micros} microseconds from 1970"),
            Self::Timestamp(micros) => write!(f, "{}Z", EPOCH.saturating_add(SignedDuration::from_micros(*micros))),
            Self::Uuid(uuid) => write!(f, "{uuid}"),
        }
    }
}
