//! Folds that replace DataFusion's simple aggregates where those are wrong. Elsewhere DataFusion's
//! stay, since they are faster.
//!
//! Over a sliding frame its sums of floats drift, and it refuses AND and OR. Its XOR fails under
//! DISTINCT, and its `min` and `max` compare intervals field by field.

use bytes::{Buf, BufMut};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType::{self, Boolean, Float64, Int64};
use datafusion::arrow::datatypes::{
    Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, AggregateUDF};

use super::super::literals::is_untyped;
use super::super::time::{INTERVAL, length_nanos};
use super::fold::{Summary, fold};
use super::udaf::{Aggregate, Method, is_number};
use crate::types::cast_strictly;

/// The prefix that a replacement adds to the name of the function that it replaces.
const PREFIX: &str = "sliding_";

/// Creates an accumulator. The argument says whether it must be able to retract rows.
pub(super) type NewAccumulator = fn(bool) -> Box<dyn Accumulator>;

pub(super) fn aggregates() -> Vec<Aggregate> {
    vec![
        of_floats("sliding_sum", |slides| {
            fold::<Sum>(slides, |it| Ok(it.map(|it| it.sum).into()))
        }),
        of_floats("sliding_avg", |slides| {
            fold::<Sum>(slides, |it| Ok(it.map(|it| it.sum / it.count).into()))
        }),
        of_bools("sliding_bool_and", |slides| {
            fold::<Bits>(slides, |it| Ok(it.map(|it| it.and != 0).into()))
        }),
        of_bools("sliding_bool_or", |slides| {
            fold::<Bits>(slides, |it| Ok(it.map(|it| it.or != 0).into()))
        }),
        of_ints("sliding_bit_and", |slides| {
            fold::<Bits>(slides, |it| Ok(it.map(|it| it.and).into()))
        }),
        of_ints("sliding_bit_or", |slides| {
            fold::<Bits>(slides, |it| Ok(it.map(|it| it.or).into()))
        }),
        of_ints("bit_xor", |slides| {
            fold::<Bits>(slides, |it| Ok(it.map(|it| it.xor).into()))
        }),
        shortest(),
        longest(),
    ]
}

/// The replacement for the aggregate `name` over a sliding frame. Those for `sum` and `avg` are
/// meant only for floats.
pub(in super::super) fn sliding_replacement(name: &str) -> Option<AggregateUDF> {
    aggregates()
        .into_iter()
        .find(|candidate| candidate.name.strip_prefix(PREFIX) == Some(name))
        .map(Aggregate::function)
}

pub(super) fn shortest() -> Aggregate {
    of_intervals("shortest_interval", |slides| {
        fold::<Extremes>(slides, |it| {
            Ok(ScalarValue::IntervalMonthDayNano(it.map(|it| it.shortest)))
        })
    })
}

pub(super) fn longest() -> Aggregate {
    of_intervals("longest_interval", |slides| {
        fold::<Extremes>(slides, |it| {
            Ok(ScalarValue::IntervalMonthDayNano(it.map(|it| it.longest)))
        })
    })
}

pub(super) fn of_floats(name: &'static str, start: NewAccumulator) -> Aggregate {
    let returns = |types: &[DataType]| matches!(types, [ty] if is_number(ty)).then_some(Float64);
    Aggregate {
        name,
        takes: "one number",
        returns,
        method: Method::Fold(start),
    }
}

fn of_bools(name: &'static str, start: NewAccumulator) -> Aggregate {
    let returns =
        |types: &[DataType]| matches!(types, [Boolean | DataType::Null]).then_some(Boolean);
    Aggregate {
        name,
        takes: "one bool",
        returns,
        method: Method::Fold(start),
    }
}

fn of_ints(name: &'static str, start: NewAccumulator) -> Aggregate {
    let returns = |types: &[DataType]| {
        matches!(types, [ty] if ty.is_integer() || is_untyped(ty)).then_some(Int64)
    };
    Aggregate {
        name,
        takes: "one integer",
        returns,
        method: Method::Fold(start),
    }
}

fn of_intervals(name: &'static str, start: NewAccumulator) -> Aggregate {
    let returns = |types: &[DataType]| {
        matches!(types, [DataType::Interval(_) | DataType::Null]).then_some(INTERVAL)
    };
    Aggregate {
        name,
        takes: "one interval",
        returns,
        method: Method::Fold(start),
    }
}

#[derive(Clone, Copy, Debug)]
struct Sum {
    count: f64,
    sum: f64,
}

impl Summary for Sum {
    fn of_rows(arguments: &[ArrayRef]) -> Result<Vec<Self>> {
        let floats = cast_strictly(&arguments[0], &Float64)?;
        Ok(floats
            .as_primitive::<Float64Type>()
            .iter()
            .flatten()
            .map(|sum| Self { count: 1.0, sum })
            .collect())
    }

    fn merge(self, later: Self) -> Self {
        Self {
            count: self.count + later.count,
            sum: self.sum + later.sum,
        }
    }

    fn write(self, bytes: &mut Vec<u8>) {
        bytes.put_f64(self.count);
        bytes.put_f64(self.sum);
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self {
            count: bytes.try_get_f64().ok()?,
            sum: bytes.try_get_f64().ok()?,
        })
    }
}

/// The bitwise AND, OR and XOR of the rows. A bool counts as 0 or 1.
#[derive(Clone, Copy, Debug)]
struct Bits {
    and: i64,
    or: i64,
    xor: i64,
}

impl Summary for Bits {
    fn of_rows(arguments: &[ArrayRef]) -> Result<Vec<Self>> {
        let ints = cast_strictly(&arguments[0], &Int64)?;
        Ok(ints
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .map(|it| Self {
                and: it,
                or: it,
                xor: it,
            })
            .collect())
    }

    fn merge(self, later: Self) -> Self {
        Self {
            and: self.and & later.and,
            or: self.or | later.or,
            xor: self.xor ^ later.xor,
        }
    }

    fn write(self, bytes: &mut Vec<u8>) {
        for bits in [self.and, self.or, self.xor] {
            bytes.put_i64(bits);
        }
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut next = || bytes.try_get_i64().ok();
        Some(Self {
            and: next()?,
            or: next()?,
            xor: next()?,
        })
    }
}

#[derive(Clone, Copy, Debug)]
struct Extremes {
    shortest: IntervalMonthDayNano,
    longest: IntervalMonthDayNano,
}

impl Summary for Extremes {
    fn of_rows(arguments: &[ArrayRef]) -> Result<Vec<Self>> {
        let intervals = cast_strictly(&arguments[0], &INTERVAL)?;
        let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
        Ok(intervals
            .iter()
            .flatten()
            .map(|it| Self {
                shortest: it,
                longest: it,
            })
            .collect())
    }

    fn merge(self, later: Self) -> Self {
        Self {
            shortest: std::cmp::min_by_key(self.shortest, later.shortest, |it| length_nanos(*it)),
            longest: std::cmp::max_by_key(self.longest, later.longest, |it| length_nanos(*it)),
        }
    }

    fn write(self, bytes: &mut Vec<u8>) {
        for interval in [self.shortest, self.longest] {
            bytes.put_i32(interval.months);
            bytes.put_i32(interval.days);
            bytes.put_i64(interval.nanoseconds);
        }
    }

    fn read(bytes: &mut &[u8]) -> Option<Self> {
        let mut next = || {
            let months = bytes.try_get_i32().ok()?;
            let days = bytes.try_get_i32().ok()?;
            let nanoseconds = bytes.try_get_i64().ok()?;
            Some(IntervalMonthDayNano::new(months, days, nanoseconds))
        };
        Some(Self {
            shortest: next()?,
            longest: next()?,
        })
    }
}
