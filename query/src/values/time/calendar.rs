//! The proleptic Gregorian calendar, on microseconds since 1970. A date is its midnight, and a time
//! counts from midnight.
//!
//! An intermediate value may leave the years 1 to 9999, so that `date '9999-12-31' + 1` can be
//! compared. It stays between PostgreSQL's first day and [`LAST_DAY`], where the difference of two
//! values still fits 64 bits.

use chrono::{Datelike, Months, NaiveDate};
use datafusion::error::{DataFusionError, Result};
use withy_model::{Error, Reason};

use crate::errors::to_datafusion;

pub(super) const MILLISECOND: i64 = 1_000;
pub(super) const SECOND: i64 = 1_000_000;
pub(super) const MINUTE: i64 = 60 * SECOND;
pub(super) const HOUR: i64 = 60 * MINUTE;
pub(super) const DAY: i64 = 24 * HOUR;

/// PostgreSQL's epoch. It matters where a value is rounded.
pub(super) const YEAR_2000: i64 = 946_684_800 * SECOND;
/// The Julian day of 1 January 1970. PostgreSQL's calendar starts at Julian day 0.
pub(super) const JULIAN_1970: i64 = 2_440_588;
/// The last day that an intermediate value may have, in days since 1970.
pub(super) const LAST_DAY: i32 = 70_000_000;
/// 1 January 1970 in chrono's count of days.
const COMMON_ERA_1970: i64 = 719_163;

pub(super) fn overflow(message: &str) -> DataFusionError {
    to_datafusion(Error::new(Reason::Overflow, message))
}

pub(super) fn out_of_range() -> DataFusionError {
    overflow("a date or a timestamp is out of range; it must lie in the years 1 to 9999")
}

/// Narrows a timestamp to 64 bits. Fails if it is out of range.
pub(super) fn checked(micros: i128) -> Result<i64> {
    let range = -JULIAN_1970 * DAY..=i64::from(LAST_DAY) * DAY;
    i64::try_from(micros)
        .ok()
        .filter(|it| range.contains(it))
        .ok_or_else(out_of_range)
}

/// `start + count * step`, checked for range.
pub(super) fn advance(start: i64, count: i64, step: i64) -> Result<i64> {
    checked(i128::from(start) + i128::from(count) * i128::from(step))
}

pub(super) fn floor(micros: i64, step: i64) -> i64 {
    micros - micros.rem_euclid(step)
}

/// Rounds to `places` digits of a second. A half goes away from zero.
pub(super) fn round(micros: i64, places: u64) -> i64 {
    let step = 10_i64.pow(6 - places.min(6) as u32);
    floor(micros.abs().saturating_add(step / 2), step) * micros.signum()
}

pub(super) fn date_of_day(days: i64) -> Result<NaiveDate> {
    let number = i32::try_from(days + COMMON_ERA_1970).ok();
    number
        .and_then(NaiveDate::from_num_days_from_ce_opt)
        .ok_or_else(out_of_range)
}

pub(super) fn date_of(micros: i64) -> Result<NaiveDate> {
    date_of_day(micros.div_euclid(DAY))
}

pub(super) fn midnight(date: NaiveDate) -> Result<i64> {
    advance(0, i64::from(date.num_days_from_ce()) - COMMON_ERA_1970, DAY)
}

/// `None` if there is no such day. The year 0 is 1 BC.
pub(super) fn date_from(year: i64, month: i64, day: i64) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(
        year.try_into().ok()?,
        month.try_into().ok()?,
        day.try_into().ok()?,
    )
}

pub(super) fn first_of(year: i32, month: u32) -> Result<i64> {
    midnight(NaiveDate::from_ymd_opt(year, month, 1).ok_or_else(out_of_range)?)
}

/// Converts an astronomical year to the usual count, in which 1 BC is -1.
pub(super) fn without_year_zero(year: i32) -> i32 {
    if year > 0 { year } else { year - 1 }
}

/// The difference in calendar months, ignoring the days.
pub(super) fn months_between(earlier: NaiveDate, later: NaiveDate) -> i64 {
    i64::from(later.year() - earlier.year()) * 12 + i64::from(later.month())
        - i64::from(earlier.month())
}

/// Adds calendar months. A day that the new month lacks becomes its last day.
pub(super) fn add_months(micros: i64, months: i64) -> Result<i64> {
    if months == 0 {
        return Ok(micros);
    }
    let date = date_of(micros)?;
    let count = Months::new(u32::try_from(months.unsigned_abs()).map_err(|_| out_of_range())?);
    let moved = if months > 0 {
        date.checked_add_months(count)
    } else {
        date.checked_sub_months(count)
    };
    let moved = moved.ok_or_else(out_of_range)?;
    advance(midnight(moved)?, micros.rem_euclid(DAY), 1)
}
