//! Between values and Arrow arrays in SQL's form, in which a uuid and a JSON value are text.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::*;
use withy_model::{Decimal, Result, Type, Value};

/// The time zone of every timestamp, as Arrow spells it.
pub(super) const UTC: &str = "+00:00";

pub(crate) fn values_of(array: &dyn Array, ty: Type) -> Result<Vec<Value>> {
    fn each<T>(
        cells: impl IntoIterator<Item = Option<T>>,
        wrap: impl Fn(T) -> Value,
    ) -> Vec<Value> {
        let cells = cells.into_iter();
        cells.map(|it| it.map_or(Value::Null, &wrap)).collect()
    }
    Ok(match ty {
        Type::Bool => each(array.as_boolean(), Value::Bool),
        Type::Int => each(array.as_primitive::<Int64Type>(), Value::Int),
        Type::Float => each(array.as_primitive::<Float64Type>(), Value::Float),
        Type::Decimal { scale, .. } => {
            let decimal = |units| Value::Decimal(Decimal { units, scale });
            each(array.as_primitive::<Decimal128Type>(), decimal)
        }
        Type::Text => each(array.as_string::<i32>(), Value::from),
        Type::Json => each(array.as_string::<i32>(), |it| Value::Json(it.to_owned())),
        Type::Uuid => {
            let texts = values_of(array, Type::Text)?.into_iter();
            texts.map(|it| it.coerce(ty)).collect::<Result<_>>()?
        }
        Type::Bytes => each(array.as_binary::<i32>(), Value::from),
        Type::Date => each(array.as_primitive::<Date32Type>(), Value::Date),
        Type::Timestamp => each(
            array.as_primitive::<TimestampMicrosecondType>(),
            Value::Timestamp,
        ),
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
