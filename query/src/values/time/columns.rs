//! Converts the Arrow arguments of a temporal function into plain Rust values, and its results
//! back.
//!
//! A constant argument is a column of one value, which is broadcast to every row. So a unit, a zone
//! or a pattern is parsed once a batch.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringArray};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Float64Type, Int64Type, IntervalMonthDayNanoType,
    Time64NanosecondType, TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

use super::calendar::{DAY, MILLISECOND, SECOND, advance};
use super::interval::Interval;
use super::parse::parse_temporal;
use super::parse_interval::parse_interval;
use super::sql_type::SqlType;
use crate::types::cast_strictly;

/// Runs a strict function: a NULL argument gives NULL. `body` gets the arguments and the return
/// type.
pub(super) fn evaluate(
    call: ScalarFunctionArgs,
    body: impl Fn(&[ArrayRef], SqlType) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    let returns = call.return_type();
    if call.args.iter().any(|it| it.data_type().is_null()) {
        return Ok(ColumnarValue::Scalar(ScalarValue::try_from(returns)?));
    }
    let arguments = call
        .args
        .iter()
        .map(|it| it.to_array(1))
        .collect::<Result<Vec<ArrayRef>>>()?;
    let result = body(&arguments, SqlType::of(returns))?;
    // A plan from a node of level 1 (the older wire protocol) expects the type that DataFusion's
    // function of this name returns.
    let result = if result.data_type() == returns {
        result
    } else {
        cast_strictly(&result, returns)?
    };
    Ok(ColumnarValue::Array(result))
}

/// One value for each row, or a single value for all rows. `None` is NULL.
pub(super) struct Column<T>(pub Vec<Option<T>>);

impl<T> Column<T> {
    pub fn constant(value: T) -> Self {
        Self(vec![Some(value)])
    }

    pub fn borrowed(&self) -> Column<&T> {
        Column(self.0.iter().map(Option::as_ref).collect())
    }

    pub fn map<U>(self, change: impl Fn(T) -> Result<U>) -> Result<Column<U>> {
        let mut changed = Vec::with_capacity(self.0.len());
        for value in self.0 {
            changed.push(value.map(&change).transpose()?);
        }
        Ok(Column(changed))
    }

    /// Like [`Column::map`], but gives NULL where `change` fails.
    pub fn map_or_null<U>(self, change: impl Fn(T) -> Result<U>) -> Column<U> {
        Column(
            self.0
                .into_iter()
                .map(|value| change(value?).ok())
                .collect(),
        )
    }

    pub fn into_primitive<A: ArrowPrimitiveType<Native = T>>(self) -> PrimitiveArray<A> {
        let values: Vec<Option<A::Native>> = self.0;
        values.into_iter().collect()
    }
}

impl<T: Copy> Column<T> {
    fn at(&self, row: usize) -> Option<T> {
        self.0[if self.0.len() == 1 { 0 } else { row }]
    }

    fn rows_with<U>(&self, other: &Column<U>) -> usize {
        if self.0.len() == 1 {
            other.0.len()
        } else {
            self.0.len()
        }
    }

    /// Combines two columns row by row. The result is NULL where either is NULL.
    pub fn zip_with<U: Copy, V>(
        self,
        other: Column<U>,
        combine: impl Fn(T, U) -> Result<V>,
    ) -> Result<Column<V>> {
        let rows = self.rows_with(&other);
        let mut combined = Vec::with_capacity(rows);
        for row in 0..rows {
            let pair = self.at(row).zip(other.at(row));
            let value = pair.map(|(one, other)| combine(one, other));
            combined.push(value.transpose()?);
        }
        Ok(Column(combined))
    }

    pub fn zip<U: Copy>(self, other: Column<U>) -> Result<Column<(T, U)>> {
        self.zip_with(other, |one, other| Ok((one, other)))
    }

    /// Like [`Column::zip_with`], but `choose` sees NULL too.
    pub fn merge(self, other: Self, choose: impl Fn(Option<T>, Option<T>) -> Option<T>) -> Self {
        Self(
            (0..self.rows_with(&other))
                .map(|row| choose(self.at(row), other.at(row)))
                .collect(),
        )
    }
}

impl Column<i64> {
    /// Converts microseconds, which must be in range, to dates, timestamps or times.
    pub fn into_times(self, sql_type: SqlType) -> Result<ArrayRef> {
        let array: ArrayRef = match sql_type {
            SqlType::Date => Arc::new(
                self.map(|it| Ok(it.div_euclid(DAY) as i32))?
                    .into_primitive::<Date32Type>(),
            ),
            SqlType::Time => Arc::new(
                self.map(|it| Ok(it.saturating_mul(1_000)))?
                    .into_primitive::<Time64NanosecondType>(),
            ),
            SqlType::TimestampTz => Arc::new(
                self.into_primitive::<TimestampMicrosecondType>()
                    .with_data_type(sql_type.data_type()),
            ),
            _ => Arc::new(self.into_primitive::<TimestampMicrosecondType>()),
        };
        Ok(array)
    }

    pub fn into_integers(self) -> Result<ArrayRef> {
        Ok(Arc::new(self.into_primitive::<Int64Type>()))
    }
}

impl Column<Interval> {
    pub fn into_intervals(self) -> Result<ArrayRef> {
        Ok(Arc::new(
            self.map(|it| Ok(it.to_arrow()))?
                .into_primitive::<IntervalMonthDayNanoType>(),
        ))
    }
}

impl Column<String> {
    pub fn into_texts(self) -> StringArray {
        StringArray::from(self.0)
    }
}

pub(super) fn integers(array: &dyn Array) -> Result<Column<i64>> {
    Ok(Column(
        cast_strictly(array, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .collect(),
    ))
}

pub(super) fn floats(array: &dyn Array) -> Result<Column<f64>> {
    Ok(Column(
        cast_strictly(array, &DataType::Float64)?
            .as_primitive::<Float64Type>()
            .iter()
            .collect(),
    ))
}

/// `array` must hold text.
pub(super) fn texts(array: &dyn Array) -> Column<&str> {
    Column(match array.data_type() {
        DataType::LargeUtf8 => array.as_string::<i64>().iter().collect(),
        DataType::Utf8View => array.as_string_view().iter().collect(),
        _ => array.as_string::<i32>().iter().collect(),
    })
}

/// Reads dates, timestamps or times as microseconds. Text is parsed as a `sql_type`.
pub(super) fn micros(array: &dyn Array, sql_type: SqlType) -> Result<Column<i64>> {
    let unit = match array.data_type() {
        DataType::Date32 => return integers(array)?.map(|days| advance(0, days, DAY)),
        DataType::Time32(_) => {
            return micros(&cast_strictly(array, &SqlType::Time.data_type())?, sql_type);
        }
        DataType::Date64 => TimeUnit::Millisecond,
        DataType::Timestamp(unit, _) | DataType::Time64(unit) => *unit,
        ty if ty.is_string() => return texts(array).map(|text| parse_temporal(text, sql_type)),
        _ => {
            return micros(
                &cast_strictly(array, &SqlType::Timestamp.data_type())?,
                sql_type,
            );
        }
    };
    integers(array)?.map(|count| match unit {
        TimeUnit::Second => advance(0, count, SECOND),
        TimeUnit::Millisecond => advance(0, count, MILLISECOND),
        TimeUnit::Microsecond => advance(0, count, 1),
        TimeUnit::Nanosecond => Ok(count.div_euclid(1_000)),
    })
}

/// Reads intervals. Times and text are converted.
pub(super) fn intervals(array: &dyn Array) -> Result<Column<Interval>> {
    match SqlType::of(array.data_type()) {
        SqlType::Text => texts(array).map(parse_interval),
        SqlType::Time => micros(array, SqlType::Time)?.map(|it| Interval::new(0, 0, it.into())),
        _ => {
            let array = cast_strictly(array, &SqlType::Interval.data_type())?;
            let values = array.as_primitive::<IntervalMonthDayNanoType>().iter();
            Ok(Column(
                values.map(|it| it.map(Interval::from_arrow)).collect(),
            ))
        }
    }
}
