//! Values as text, the form of command-line arguments and CSV cells. What `Display` writes, `parse` reads back.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;

use crate::error::excerpt;
use crate::value::{DAYS, MICROS};
use crate::{Decimal, Error, Result, Type, Value, json, limits};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// No clock has ever been 16 hours from UTC. PostgreSQL has the same bound.
const MOST_OFFSET_SECONDS: u32 = 16 * 3_600 - 1;
/// The digits of a fraction of a second that jiff reads.
const FRACTION_DIGITS: usize = 9;

/// A value, or the reason why the text is none.
type Parsed = Result<Value, &'static str>;

impl Value {
    /// Reads `text` as a `ty`. Space around it is ignored, except in `text` itself. Nothing is rounded but a float.
    pub fn parse(text: &str, ty: Type) -> Result<Self> {
        let trimmed = text.trim();
        let parsed: Parsed = match ty {
            Type::Text => return Ok(Self::Text(text.to_owned())),
            Type::Json => return json::normalize(trimmed),
            Type::Bool => parse_bool(trimmed).map(Self::Bool).ok_or("expected true or false"),
            Type::Int => parse_int(trimmed).map(Self::Int).ok_or("expected a whole number that fits 64 bits"),
            Type::Float => parse_float(trimmed),
            Type::Decimal { precision, scale } => parse_decimal(trimmed, precision, scale),
            Type::Bytes => BASE64_STANDARD.decode(trimmed).ok().map(Self::Bytes).ok_or("expected base64"),
            Type::Date => parse_date(trimmed),
            Type::Timestamp => parse_timestamp(trimmed),
            Type::Uuid => trimmed.parse().ok().map(Self::Uuid).ok_or("expected 32 hexadecimal digits"),
        };
        parsed.map_err(|cause| Error::invalid(format!("{} is not a valid {ty}: {cause}", excerpt(text))))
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
        let is_real_offset = offset_seconds.unsigned_abs() <= MOST_OFFSET_SECONDS;
        (is_real_offset && time.nanosecond() == 0 && MICROS.contains(&micros)).then_some(Self::Timestamp(micros))
    }
}

/// Text that [`Value::parse`] refuses, as a node of level 1 reads it.
///
/// Such a node logs a condition's values as the client spelled them, and every replica must apply the entry alike.
pub(crate) fn parse_logged(value: &Value, ty: Type) -> Option<Value> {
    let Value::Text(text) = value else { return None };
    match ty {
        Type::Float => text.trim().parse().ok().filter(|&number| number == 0.0).map(Value::Float),
        Type::Timestamp => {
            let text = tidy_time(text.trim());
            let pieces = Pieces::parse(text.as_bytes()).ok()?;
            let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
            let time = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
            Value::from_datetime(time.checked_sub(SignedDuration::from_secs(offset.into())).ok()?, 0)
        }
        _ => None,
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

fn parse_float(text: &str) -> Parsed {
    let number: f64 = text.parse().map_err(|_| "expected a number such as 1.5 or 2e-3")?;
    // The standard parser turns 1e999 into infinity, and 1e-999 into zero.
    if number.is_infinite() && text.contains(|c: char| c.is_ascii_digit()) {
        return Err("it is too large for a float");
    }
    let mut mantissa = text.bytes().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if number == 0.0 && mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
        return Err("it is too close to zero for a float, which would hold 0");
    }
    Ok(Value::Float(number))
}

fn parse_decimal(text: &str, precision: u8, scale: u8) -> Parsed {
    let Some(number) = Decimal::parse(text) else {
        let is_number = text.parse::<f64>().is_ok() && text.contains(|c: char| c.is_ascii_digit());
        return Err(if is_number { "it has more digits than any decimal" } else { "expected a number such as 12.50" });
    };
    match number.fit(precision, scale) {
        Some(fitted) => Ok(Value::Decimal(fitted)),
        None if number.scale > scale && number.fit(limits::DECIMAL_DIGITS, scale).is_none() => {
            Err("it has more places after the point than that, and nothing is rounded")
        }
        None => Err("it has more digits before the point than that allows"),
    }
}

fn parse_date(text: &str) -> Parsed {
    let text = tidy_time(text);
    let pieces = Pieces::parse(text.as_bytes()).map_err(|_| "expected a day that exists, such as 2024-01-31")?;
    let is_whole_day = pieces.time().is_none_or(|time| time == Time::midnight())
        && pieces.to_numeric_offset().is_none_or(|offset| offset.seconds() == 0);
    if !is_whole_day {
        return Err("it has a time of day or an offset, which only a timestamp keeps");
    }
    Value::from_date(pieces.date()).ok_or("it lies outside the years 1 to 9999")
}

/// A time with no offset is UTC. A zone's name alone is refused, since its offset would be a guess.
fn parse_timestamp(text: &str) -> Parsed {
    let text = tidy_time(text);
    let pieces =
        Pieces::parse(text.as_bytes()).map_err(|_| "expected a time that exists, such as 2024-01-31T09:30:00Z")?;
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return Err("a zone's name needs an offset beside it, such as +01:00");
    }
    let offset_seconds = offset.map_or(0, |offset| offset.seconds());
    if offset_seconds.unsigned_abs() > MOST_OFFSET_SECONDS {
        return Err("its offset is 16 hours or more from UTC, as no zone's is");
    }
    let time = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
    if time.second() == 59 && has_leap_second(&text) {
        return Err("its second is 60, and a timestamp has no leap seconds");
    }
    if time.nanosecond() != 0 {
        return Err("it is finer than a microsecond, and nothing is rounded");
    }
    Value::from_datetime(time, offset_seconds).ok_or("it lies outside the years 1 to 9999")
}

/// Drops what other databases add to ISO 8601: ` UTC`, a space before the offset, and zeros past the nanoseconds.
fn tidy_time(text: &str) -> Cow<'_, str> {
    let text = text.strip_suffix(" UTC").unwrap_or(text);
    let joined = match text.rsplit_once(' ') {
        Some((time, offset)) if time.contains(':') && offset.starts_with(['+', '-', 'Z']) => {
            Cow::Owned(format!("{time}{offset}"))
        }
        _ => Cow::Borrowed(text),
    };
    if let Some((seconds, rest)) = joined.split_once('.')
        && let Some((fraction, excess)) = rest.split_at_checked(FRACTION_DIGITS)
        && fraction.bytes().all(|byte| byte.is_ascii_digit())
        && excess.starts_with('0')
    {
        return Cow::Owned(format!("{seconds}.{fraction}{}", excess.trim_start_matches('0')));
    }
    joined
}

/// jiff reads the second 60 as 59, so only the text of a time that it has read tells them apart.
fn has_leap_second(text: &str) -> bool {
    let Some((_, clock)) = text.split_once(['T', 't', ' ']) else { return false };
    clock.bytes().filter(|&byte| byte != b':').skip(4).take(2).eq(*b"60")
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
