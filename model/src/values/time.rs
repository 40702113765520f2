//! Dates and timestamps: between ISO 8601 text, the calendar, and days or microseconds since 1970.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;

use super::Value;
use super::text::Parsed;

/// The years 1 to 9999, in days since 1970.
pub(crate) const DAYS: RangeInclusive<i32> = -719_162..=2_932_896;
/// The years 1 to 9999, in microseconds since 1970.
pub(crate) const MICROS: RangeInclusive<i64> = -62_135_596_800_000_000..=253_402_300_799_999_999;
pub(crate) const DAY_MICROS: i64 = 86_400_000_000;

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
/// No clock has ever been 16 hours from UTC. PostgreSQL has the same bound.
const MAX_OFFSET_SECONDS: u32 = 16 * 3_600 - 1;
/// The digits of a fraction of a second that jiff reads.
const FRACTION_DIGITS: usize = 9;

/// Days since 1970, or `None` outside [`DAYS`].
pub(super) fn days_of(date: Date) -> Option<i32> {
    let days = i32::try_from(date.duration_since(EPOCH.date()).as_hours() / 24).ok()?;
    DAYS.contains(&days).then_some(days)
}

/// Microseconds since 1970 in UTC. `None` outside [`MICROS`], for a time finer than a microsecond,
/// and for an offset that no zone has.
pub(super) fn micros_of(time: DateTime, offset_seconds: i32) -> Option<i64> {
    let local_micros = i64::try_from(time.duration_since(EPOCH).as_micros()).ok()?;
    let micros = local_micros - i64::from(offset_seconds) * 1_000_000;
    let is_real_offset = offset_seconds.unsigned_abs() <= MAX_OFFSET_SECONDS;
    (is_real_offset && time.nanosecond() == 0 && MICROS.contains(&micros)).then_some(micros)
}

/// The inverse of [`days_of`].
pub(super) fn date_at(days: i32) -> Date {
    EPOCH
        .saturating_add(SignedDuration::from_hours(i64::from(days) * 24))
        .date()
}

/// The inverse of [`micros_of`], in UTC.
pub(super) fn datetime_at(micros: i64) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_micros(micros))
}

pub(super) fn parse_date(text: &str) -> Parsed {
    let text = tidy_time(text);
    let pieces = Pieces::parse(text.as_bytes())
        .map_err(|_| "expected a day that exists, such as 2024-01-31")?;
    let is_whole_day = pieces.time().is_none_or(|time| time == Time::midnight())
        && pieces
            .to_numeric_offset()
            .is_none_or(|offset| offset.seconds() == 0);
    if !is_whole_day {
        return Err("it has a time of day or an offset, which only a timestamp keeps");
    }
    Value::from_date(pieces.date()).ok_or("it lies outside the years 1 to 9999")
}

/// A time with no offset is UTC. A zone's name alone is refused, since its offset would be a guess.
pub(super) fn parse_timestamp(text: &str) -> Parsed {
    let text = tidy_time(text);
    let pieces = Pieces::parse(text.as_bytes())
        .map_err(|_| "expected a time that exists, such as 2024-01-31T09:30:00Z")?;
    let offset = pieces.to_numeric_offset();
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return Err("a zone's name needs an offset beside it, such as +01:00");
    }
    let offset_seconds = offset.map_or(0, |offset| offset.seconds());
    if offset_seconds.unsigned_abs() > MAX_OFFSET_SECONDS {
        return Err("its offset is 16 hours or more from UTC, as no zone's is");
    }
    let time = pieces
        .date()
        .to_datetime(pieces.time().unwrap_or(Time::midnight()));
    if time.second() == 59 && has_leap_second(&text) {
        return Err("its second is 60, and a timestamp has no leap seconds");
    }
    if time.nanosecond() != 0 {
        return Err("it is finer than a microsecond, and nothing is rounded");
    }
    Value::from_datetime(time, offset_seconds).ok_or("it lies outside the years 1 to 9999")
}

/// As [`parse_timestamp`], but without its checks on the zone's name, the size of the offset and
/// leap seconds.
pub(super) fn parse_timestamp_as_level_1(text: &str) -> Option<Value> {
    let text = tidy_time(text);
    let pieces = Pieces::parse(text.as_bytes()).ok()?;
    let offset = pieces
        .to_numeric_offset()
        .map_or(0, |offset| offset.seconds());
    let local = pieces
        .date()
        .to_datetime(pieces.time().unwrap_or(Time::midnight()));
    let utc = local
        .checked_sub(SignedDuration::from_secs(offset.into()))
        .ok()?;
    Value::from_datetime(utc, 0)
}

/// Drops what other databases add to ISO 8601: ` UTC`, a space before the offset, and zeros past
/// the nanoseconds.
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
        return Cow::Owned(format!(
            "{seconds}.{fraction}{}",
            excess.trim_start_matches('0')
        ));
    }
    joined
}

/// Whether the seconds of a time that jiff has accepted are 60. jiff reads that as 59, so only the
/// text tells them apart.
fn has_leap_second(text: &str) -> bool {
    let Some((_, clock)) = text.split_once(['T', 't', ' ']) else {
        return false;
    };
    clock
        .bytes()
        .filter(|&byte| byte != b':')
        .skip(4)
        .take(2)
        .eq(*b"60")
}
