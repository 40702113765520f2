//! Intervals: months, days and a time, each with its own sign.
//!
//! As in PostgreSQL they compare by their length, with a month of 30 days. Arrow compares them
//! field by field, and so takes 25 hours for less than a day.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, IntervalMonthDayNano, IntervalUnit};
use datafusion::common::exec_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, ScalarUDF, TypeSignature};

use super::super::udf::function;
use super::calendar::{DAY, SECOND, add_months, advance, overflow};
use super::columns::{evaluate, intervals};
use super::sql_type::SqlType;
use super::units::Unit;

pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(crate) const DAY_NANOS: i128 = 86_400_000_000_000;
const NANOS: DataType = DataType::Decimal128(38, 0);
const DAY_SECONDS: f64 = 86_400.0;

/// An interval whose `micros` always fits 64 bits as nanoseconds, which is how Arrow holds it.
#[derive(Clone, Copy)]
pub(super) struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

fn too_long() -> DataFusionError {
    overflow(
        "an interval is out of range; its months and its days have 32 bits each, and its hours \
         end at 2,562,047",
    )
}

impl Interval {
    pub fn new(months: i128, days: i128, micros: i128) -> Result<Self> {
        let micros = i64::try_from(micros)
            .ok()
            .filter(|it| it.checked_mul(1_000).is_some());
        match (i32::try_from(months), i32::try_from(days), micros) {
            (Ok(months), Ok(days), Some(micros)) => Ok(Self {
                months,
                days,
                micros,
            }),
            _ => Err(too_long()),
        }
    }

    /// The time from `start` to `end`, with each 24 hours as a day.
    pub fn between(start: i64, end: i64) -> Result<Self> {
        let micros = end - start;
        Self::new(0, (micros / DAY).into(), (micros % DAY).into())
    }

    pub fn from_arrow(interval: IntervalMonthDayNano) -> Self {
        Self {
            months: interval.months,
            days: interval.days,
            micros: interval.nanoseconds / 1_000,
        }
    }

    pub fn to_arrow(self) -> IntervalMonthDayNano {
        IntervalMonthDayNano::new(self.months, self.days, self.micros * 1_000)
    }

    /// The length in microseconds, with a month of 30 days.
    pub fn length(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(DAY)
            + i128::from(self.micros)
    }

    /// Adds `other` if `sign` is 1, and subtracts it if `sign` is -1.
    pub fn plus(self, other: Self, sign: i64) -> Result<Self> {
        let sum = |one: i64, other: i64| i128::from(one) + i128::from(other * sign);
        let months = sum(self.months.into(), other.months.into());
        let days = sum(self.days.into(), other.days.into());
        Self::new(months, days, sum(self.micros, other.micros))
    }

    /// Moves a timestamp by the months, then the days, then the time. `sign` is 1, or -1 to go
    /// back.
    pub fn after(self, start: i64, sign: i64) -> Result<i64> {
        let moved = add_months(start, i64::from(self.months) * sign)?;
        let moved = advance(moved, i64::from(self.days) * sign, DAY)?;
        advance(moved, self.micros, sign)
    }

    /// Applies `scale`, a multiplication or a division, to each field.
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        let fields = [
            f64::from(self.months),
            f64::from(self.days),
            self.micros as f64,
        ];
        Self::from_fractions(fields.map(scale))
    }

    /// Builds an interval from fractional fields. A fraction of a month spills into the days, and a
    /// fraction of a day into the time.
    pub fn from_fractions([months, days, micros]: [f64; 3]) -> Result<Self> {
        // Rounding drops the error of the floats, so that a third of three months is a whole month.
        let round_to_six_places = |number: f64| (number * 1e6).round_ties_even() / 1e6;
        let spare_days = round_to_six_places(months.fract() * 30.0);
        let spare_seconds =
            round_to_six_places((days.fract() + spare_days - spare_days.trunc()) * DAY_SECONDS);
        let carried_days = (spare_seconds / DAY_SECONDS).trunc();
        let micros = micros + (spare_seconds - carried_days * DAY_SECONDS) * SECOND as f64;
        if !micros.is_finite() {
            return Err(too_long());
        }
        let whole_days = days.trunc() + spare_days.trunc() + carried_days;
        Self::new(
            months as i128,
            whole_days as i128,
            micros.round_ties_even() as i128,
        )
    }

    /// Drops the parts that are smaller than `unit`.
    pub fn truncated(self, unit: Unit) -> Result<Self> {
        match (unit.months(), unit.micros()) {
            (Some(step), _) => Ok(Self {
                months: self.months - self.months % step,
                days: 0,
                micros: 0,
            }),
            _ if unit == Unit::Day => Ok(Self { micros: 0, ..self }),
            (_, Some(step)) => Ok(Self {
                micros: self.micros - self.micros % step,
                ..self
            }),
            _ => exec_err!(
                "date_trunc cannot cut an interval to that unit; use one such as hour, day or month"
            ),
        }
    }
}

/// The length by which Arrow's intervals must be compared, with a month of 30 days.
pub(crate) fn length_nanos(interval: IntervalMonthDayNano) -> i128 {
    (i128::from(interval.months) * 30 + i128::from(interval.days)) * DAY_NANOS
        + i128::from(interval.nanoseconds)
}

/// The function that gives an interval's length in nanoseconds.
pub(crate) fn interval_nanos() -> ScalarUDF {
    function(
        "span_nanos",
        TypeSignature::Any(1),
        |_| Ok(NANOS),
        |call| evaluate(call, lengths),
    )
}

fn lengths(arguments: &[ArrayRef], _: SqlType) -> Result<ArrayRef> {
    let nanos = intervals(&arguments[0])?.map(|interval| Ok(interval.length() * 1_000))?;
    Ok(Arc::new(
        nanos
            .into_primitive::<Decimal128Type>()
            .with_data_type(NANOS),
    ))
}

/// A number that sorts and compares as `interval` does in PostgreSQL.
pub(crate) fn interval_sort_key(interval: Expr) -> Expr {
    interval_nanos().call(vec![interval])
}
