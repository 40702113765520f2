//! Between values and Arrow arrays in SQL's form, in which a uuid and a JSON value are text.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;
use withy_model::{Decimal, Result, Type, Value};

/// The time zone of every timestamp, as Arrow spells it.
pub(super) const UTC: &str = "+00:00";

pub(crate) fn values_of(array: &dyn Array, ty: Type) -> Result<Vec<Value>> {
    (0..array.len())
        .map(|row| value_at(array, ty, row))
        .collect()
}

#[inline]
pub(super) fn value_at(array: &dyn Array, ty: Type, row: usize) -> Result<Value> {
    if array.is_null(row) {
        return Ok(Value::Null);
    }
    let text = || array.as_string::<i32>().value(row);
    Ok(match ty {
        Type::Bool => Value::Bool(array.as_boolean().value(row)),
        Type::Int => Value::Int(array.as_primitive::<Int64Type>().value(row)),
        Type::Float => Value::Float(array.as_primitive::<Float64Type>().value(row)),
        Type::Decimal { scale, .. } => {
            let units = array.as_primitive::<Decimal128Type>().value(row);
            Value::Decimal(Decimal { units, scale })
        }
        Type::Text => text().into(),
        Type::Json => Value::Json(text().to_owned()),
        Type::Uuid => Value::parse(text(), ty)?,
        Type::Bytes => array.as_binary::<i32>().value(row).into(),
        Type::Date => Value::Date(array.as_primitive::<Date32Type>().value(row)),
        Type::Timestamp => {
            Value::Timestamp(array.as_primitive::<TimestampMicrosecondType>().value(row))
        }
    })
}

/// Each of `values` must be NULL or of the type `ty`.
pub(crate) fn array_of(values: &[Value], ty: Type) -> ArrayRef {
    macro_rules! collect {
        ($array:ty, $pattern:pat => $cell:expr) => {
            <$array>::from_iter(values.iter().map(|value| match value {
                $pattern => Some($cell),
                _ => None,
            }))
        };
    }
    match ty {
        Type::Bool => Arc::new(collect!(BooleanArray, Value::Bool(it) => *it)),
        Type::Int => Arc::new(collect!(Int64Array, Value::Int(it) => *it)),
        Type::Float => Arc::new(collect!(Float64Array, Value::Float(it) => with_one_nan(*it))),
        Type::Decimal { precision, scale } => {
            let units = collect!(Decimal128Array, Value::Decimal(it) => it.units);
            Arc::new(units.with_data_type(DataType::Decimal128(precision, scale as i8)))
        }
        Type::Text | Type::Json => {
            Arc::new(collect!(StringArray, Value::Text(it) | Value::Json(it) => it))
        }
        Type::Uuid => Arc::new(collect!(StringArray, Value::Uuid(it) => it.to_string())),
        Type::Bytes => Arc::new(collect!(BinaryArray, Value::Bytes(it) => it)),
        Type::Date => Arc::new(collect!(Date32Array, Value::Date(it) => *it)),
        Type::Timestamp => Arc::new(
            collect!(TimestampMicrosecondArray, Value::Timestamp(it) => *it).with_timezone(UTC),
        ),
    }
}

/// Arrow tells NaNs apart by their bits, while withy has only one.
pub(super) fn with_one_nan(number: f64) -> f64 {
    if number.is_nan() { f64::NAN } else { number }
}
