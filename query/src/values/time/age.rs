//! `age`, the difference of two timestamps in calendar months, days and time.

use chrono::Datelike;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ScalarUDF, TypeSignature};

use super::super::udf;
use super::calendar::{DAY, date_of, months_between};
use super::columns::{evaluate, micros};
use super::interval::Interval;
use super::sql_type::SqlType;

pub(super) fn function() -> ScalarUDF {
    udf::function("age", TypeSignature::VariadicAny, age_type, |call| {
        evaluate(call, age_all)
    })
}

fn age_type(types: &[DataType]) -> Result<DataType> {
    if types.len() == 2
        && SqlType::of_each(types)
            .iter()
            .all(|it| it.has_date() || it.is_untyped())
    {
        return Ok(SqlType::Interval.data_type());
    }
    plan_err!("age takes two dates or timestamps, as in age(current_date, born)")
}

fn age_all(arguments: &[ArrayRef], _: SqlType) -> Result<ArrayRef> {
    let is_local = |argument: &ArrayRef| SqlType::of(argument.data_type()) == SqlType::Timestamp;
    let sql_type = if is_local(&arguments[0]) || is_local(&arguments[1]) {
        SqlType::Timestamp
    } else {
        SqlType::TimestampTz
    };
    micros(&arguments[0], sql_type)?
        .zip_with(micros(&arguments[1], sql_type)?, age)?
        .into_intervals()
}

/// Subtracts field by field. A borrowed month has as many days as the earlier timestamp's month.
fn age(end: i64, start: i64) -> Result<Interval> {
    let earlier = date_of(start.min(end))?;
    let later = date_of(start.max(end))?;
    let time = start.max(end).rem_euclid(DAY) - start.min(end).rem_euclid(DAY);
    let mut days = i64::from(later.day()) - i64::from(earlier.day()) + time.div_euclid(DAY);
    let mut months = months_between(earlier, later);
    if days < 0 {
        days += i64::from(earlier.num_days_in_month());
        months -= 1;
    }
    let signed = |part: i64| i128::from(if end < start { -part } else { part });
    Interval::new(signed(months), signed(days), signed(time.rem_euclid(DAY)))
}
