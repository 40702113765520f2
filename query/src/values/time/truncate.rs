//! `date_trunc` and `date_bin`, which give the start of the period that a value lies in.

use chrono::Datelike;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ScalarUDF, TypeSignature};

use super::super::udf::function;
use super::calendar::{
    DAY, add_months, advance, checked, date_of, first_of, floor, months_between,
};
use super::columns::{Column, evaluate, intervals, micros, texts};
use super::interval::Interval;
use super::sql_type::SqlType;
use super::units::Unit;
use super::zones::{Zone, zones};

pub(super) fn functions() -> [ScalarUDF; 2] {
    let date_trunc = function(
        "date_trunc",
        TypeSignature::VariadicAny,
        truncated_type,
        |call| evaluate(call, truncate_all),
    );
    let date_bin = function("date_bin", TypeSignature::VariadicAny, bin_type, |call| {
        evaluate(call, bin_all)
    });
    [date_trunc.with_aliases(["datetrunc"]), date_bin]
}

fn truncated_type(types: &[DataType]) -> Result<DataType> {
    use SqlType::{Date, Null, Text, Time, Timestamp, TimestampTz};
    match SqlType::of_each(types)[..] {
        [Text | Null, Timestamp | Text] => Ok(Timestamp.data_type()),
        [Text | Null, TimestampTz | Date | Null] => Ok(TimestampTz.data_type()),
        [Text | Null, SqlType::Interval | Time] => Ok(SqlType::Interval.data_type()),
        [
            Text | Null,
            TimestampTz | Timestamp | Date | Text | Null,
            Text | Null,
        ] => Ok(TimestampTz.data_type()),
        _ => plan_err!(
            "date_trunc takes a unit and a date, a timestamp or an interval, as in \
             date_trunc('day', ts)"
        ),
    }
}

fn truncate_all(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    let units = texts(&arguments[0]).map(Unit::parse)?;
    if returns == SqlType::Interval {
        return intervals(&arguments[1])?
            .zip_with(units, Interval::truncated)?
            .into_intervals();
    }
    let zones = match arguments.get(2) {
        Some(names) => zones(names)?,
        None => Column::constant(Zone::of_type(arguments[1].data_type())?),
    };
    let times = micros(&arguments[1], returns)?;
    times
        .zip_with(units.zip(zones)?, |time, (unit, zone)| {
            truncate_in_zone(time, unit, zone)
        })?
        .into_times(returns)
}

/// Truncates in local time. A unit of a day or more starts at the zone's midnight, whose offset may
/// differ from that of `time`.
fn truncate_in_zone(time: i64, unit: Unit, zone: Zone) -> Result<i64> {
    let local = zone.to_local(time)?;
    let start = truncate(local, unit)?;
    if unit.micros().is_some_and(|it| it < DAY) {
        advance(time, start - local, 1)
    } else {
        zone.to_utc(start)
    }
}

fn truncate(time: i64, unit: Unit) -> Result<i64> {
    if let Some(step) = unit.micros() {
        return Ok(floor(time, step));
    }
    let date = date_of(time)?;
    let year = date.year();
    match unit {
        Unit::Week => advance(
            floor(time, DAY),
            date.weekday().num_days_from_monday().into(),
            -DAY,
        ),
        Unit::Month => first_of(year, date.month()),
        Unit::Quarter => first_of(year, date.month0() / 3 * 3 + 1),
        Unit::Year => first_of(year, 1),
        Unit::Decade => first_of(year - year.rem_euclid(10), 1),
        Unit::Century => first_of(year - (year - 1).rem_euclid(100), 1),
        Unit::Millennium => first_of(year - (year - 1).rem_euclid(1_000), 1),
        _ => exec_err!(
            "date_trunc cannot cut a timestamp to that unit; use one such as hour, day or month"
        ),
    }
}

fn bin_type(types: &[DataType]) -> Result<DataType> {
    if let [
        SqlType::Interval | SqlType::Text | SqlType::Null,
        times @ ..,
    ] = SqlType::of_each(types).as_slice()
        && matches!(times.len(), 1 | 2)
    {
        match SqlType::common(times) {
            Some(sql_type @ (SqlType::Timestamp | SqlType::TimestampTz | SqlType::Time)) => {
                return Ok(sql_type.data_type());
            }
            Some(SqlType::Date) => return Ok(SqlType::TimestampTz.data_type()),
            _ if times.iter().all(|it| it.is_untyped()) => {
                return Ok(SqlType::TimestampTz.data_type());
            }
            _ => {}
        }
    }
    plan_err!("date_bin takes an interval, a timestamp, and the timestamp at which some bin starts")
}

/// `date_bin`. The default origin is the start of 1970.
fn bin_all(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    let origins = match arguments.get(2) {
        Some(origins) => micros(origins, returns)?,
        None => Column::constant(0),
    };
    let bins = intervals(&arguments[0])?.zip(origins)?;
    let starts =
        micros(&arguments[1], returns)?.zip_with(bins, |time, (stride, origin)| match returns {
            SqlType::Time if stride.months != 0 => {
                exec_err!("date_bin cannot put a time into bins of months")
            }
            SqlType::Time => Ok(bin(time, stride, origin)?.rem_euclid(DAY)),
            _ => bin(time, stride, origin),
        });
    starts?.into_times(returns)
}

fn bin(time: i64, stride: Interval, origin: i64) -> Result<i64> {
    if stride.length() <= 0 {
        return exec_err!("date_bin takes an interval that is greater than zero");
    }
    if stride.months == 0 {
        return checked(i128::from(time) - i128::from(time - origin).rem_euclid(stride.length()));
    }
    if stride.days != 0 || stride.micros != 0 {
        return exec_err!("date_bin takes an interval of whole months, or one with no months");
    }
    let step = i64::from(stride.months);
    let months = floor(months_between(date_of(origin)?, date_of(time)?), step);
    let start = add_months(origin, months)?;
    if start <= time {
        Ok(start)
    } else {
        add_months(origin, months - step)
    }
}
