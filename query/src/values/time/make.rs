//! `make_date`, `make_time` and `make_timestamp`, which build a value from its fields.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ScalarUDF, TypeSignature};

use super::super::udf::function;
use super::calendar::{DAY, HOUR, MINUTE, SECOND, advance, date_from, midnight};
use super::columns::{Column, evaluate, floats, integers};
use super::sql_type::SqlType;

pub(super) fn functions() -> [ScalarUDF; 3] {
    let any = TypeSignature::Any;
    [
        function(
            "make_date",
            any(3),
            |types| made_type(types, SqlType::Date),
            |call| evaluate(call, make_all),
        ),
        function(
            "make_time",
            any(3),
            |types| made_type(types, SqlType::Time),
            |call| evaluate(call, make_all),
        ),
        function(
            "make_timestamp",
            any(6),
            |types| made_type(types, SqlType::Timestamp),
            |call| evaluate(call, make_all),
        ),
    ]
}

fn made_type(types: &[DataType], made: SqlType) -> Result<DataType> {
    for (index, sql_type) in SqlType::of_each(types).into_iter().enumerate() {
        let is_seconds = made != SqlType::Date && index + 1 == types.len();
        if !(sql_type == SqlType::Integer
            || sql_type.is_untyped()
            || (is_seconds && sql_type.is_number()))
        {
            return plan_err!(
                "make_date, make_time and make_timestamp take integers; only seconds may have a \
                 fraction"
            );
        }
    }
    Ok(made.data_type())
}

fn make_all(arguments: &[ArrayRef], returns: SqlType) -> Result<ArrayRef> {
    let made = match returns {
        SqlType::Date => date_fields(arguments)?.map(date)?,
        SqlType::Time => time_fields(arguments)?.map(time)?,
        _ => {
            // A row with a NULL anywhere is NULL, even if its other fields make no date.
            let fields = date_fields(arguments)?;
            fields.zip_with(time_fields(&arguments[3..])?, |day, clock| {
                advance(date(day)?, time(clock)?, 1)
            })?
        }
    };
    made.into_times(returns)
}

/// The year, the month and the day.
fn date_fields(arguments: &[ArrayRef]) -> Result<Column<[i64; 3]>> {
    let months = integers(&arguments[0])?.zip(integers(&arguments[1])?)?;
    months.zip_with(integers(&arguments[2])?, |(year, month), day| {
        Ok([year, month, day])
    })
}

/// The midnight of a date. A negative year is BC.
fn date([year, month, day]: [i64; 3]) -> Result<i64> {
    match date_from(if year < 0 { year + 1 } else { year }, month, day) {
        Some(date) if year != 0 => midnight(date),
        _ => exec_err!("the year {year}, the month {month} and the day {day} make no date"),
    }
}

#[derive(Clone, Copy)]
struct Clock {
    hour: i64,
    minute: i64,
    second: f64,
}

fn time_fields(arguments: &[ArrayRef]) -> Result<Column<Clock>> {
    let minutes = integers(&arguments[0])?.zip(integers(&arguments[1])?)?;
    minutes.zip_with(floats(&arguments[2])?, |(hour, minute), second| {
        Ok(Clock {
            hour,
            minute,
            second,
        })
    })
}

/// The microseconds since midnight. The second 60 and the time 24:00 are allowed.
fn time(clock: Clock) -> Result<i64> {
    let Clock {
        hour,
        minute,
        second,
    } = clock;
    let micros = (second * SECOND as f64).round_ties_even();
    let is_valid = (0..=24).contains(&hour)
        && (0..60).contains(&minute)
        && (0.0..=MINUTE as f64).contains(&micros);
    match is_valid.then(|| hour * HOUR + minute * MINUTE + micros as i64) {
        Some(time) if time <= DAY => Ok(time),
        _ => exec_err!("the hour {hour}, the minute {minute} and the second {second} make no time"),
    }
}
