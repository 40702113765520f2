//! Which withy type a column of a Parquet file has, and the conversion of its arrays to that. Nothing is rounded.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options, max, min};
use arrow::datatypes::*;
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::schema::types::ColumnDescPtr;
use uuid::Uuid;
use withy_model::{Decimal, Error, Result, Type, Value};

use super::arrays::{UTC, array_of, values_of, with_one_nan};

const DAY_MILLIS: i64 = 86_400_000;

/// A column, or a part of a nested one.
pub(super) enum Shape {
    Plain(Type),
    List(Box<Shape>),
    /// With each field's name as a JSON string.
    Struct(Vec<(String, Shape)>),
    Map(Box<Shape>, Box<Shape>),
}

fn no_type(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!(
        "no type of withy holds {what} exactly; write the file with the column as text or a number"
    ))
}

fn plain_type(ty: &DataType, leaf: &ColumnDescPtr) -> Result<Type> {
    use DataType::*;
    let logical = leaf.logical_type_ref();
    let is_json =
        logical == Some(&LogicalType::Json) || leaf.converted_type() == ConvertedType::JSON;
    Ok(match ty {
        Dictionary(_, values) => plain_type(values, leaf)?,
        Boolean => Type::Bool,
        UInt64 => Type::decimal(20, 0)?,
        integer if integer.is_integer() => Type::Int,
        Float16 | Float32 | Float64 => Type::Float,
        Decimal32(digits, scale)
        | Decimal64(digits, scale)
        | Decimal128(digits, scale)
        | Decimal256(digits, scale) => {
            let decimal = Type::decimal(*digits, scale.cast_unsigned());
            decimal.map_err(|_| no_type(format_args!("decimal({digits},{scale})")))?
        }
        Utf8 | LargeUtf8 | Utf8View if is_json => Type::Json,
        Binary if logical == Some(&LogicalType::Enum) => Type::Text,
        Utf8 | LargeUtf8 | Utf8View | Null => Type::Text,
        FixedSizeBinary(16) if logical == Some(&LogicalType::Uuid) => Type::Uuid,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::Bytes,
        Date32 | Date64 => Type::Date,
        Timestamp(..) => Type::Timestamp,
        Time32(_) | Time64(_) => return Err(no_type("a time of day")),
        Duration(_) | Interval(_) => return Err(no_type("a duration")),
        other => return Err(no_type(other)),
    })
}

/// A cast that fails where Arrow's default would give NULL.
fn cast(array: &dyn Array, to: DataType) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    cast_with_options(array, &to, &options).map_err(|cause| Error::invalid(cause.to_string()))
}

/// Fails unless the lowest and the highest value of `array` lie in the range of `ty`.
fn check_range<T: ArrowNumericType>(
    array: &PrimitiveArray<T>,
    ty: Type,
    wrap: impl Fn(T::Native) -> Value,
) -> Result<()> {
    let mut extremes = min(array).into_iter().chain(max(array));
    extremes.try_for_each(|it| wrap(it).coerce(ty).map(drop))
}

pub(super) fn too_fine() -> Error {
    Error::invalid(
        "a time is finer than a microsecond, and nothing is rounded; write the file with microseconds",
    )
}

fn timestamps(array: &dyn Array, unit: TimeUnit) -> Result<ArrayRef> {
    let counts = cast(array, DataType::Int64)?;
    let micros = counts
        .as_primitive::<Int64Type>()
        .try_unary(|count| match unit {
            TimeUnit::Second => Ok(count.saturating_mul(1_000_000)),
            TimeUnit::Millisecond => Ok(count.saturating_mul(1_000)),
            TimeUnit::Microsecond => Ok(count),
            TimeUnit::Nanosecond if count % 1_000 == 0 => Ok(count / 1_000),
            TimeUnit::Nanosecond => Err(too_fine()),
        });
    let micros: TimestampMicrosecondArray = micros?;
    check_range(&micros, Type::Timestamp, Value::Timestamp)?;
    Ok(Arc::new(micros.with_timezone(UTC)))
}

fn dates(array: &dyn Array) -> Result<ArrayRef> {
    let days: Date32Array = match array.as_primitive_opt::<Date64Type>() {
        Some(millis) => millis.try_unary(|it| match it % DAY_MILLIS {
            0 => Ok(i32::try_from(it / DAY_MILLIS).unwrap_or(i32::MAX)),
            _ => Err(Error::invalid("a date has a time of day")),
        })?,
        None => array.as_primitive().clone(),
    };
    check_range(&days, Type::Date, Value::Date)?;
    Ok(Arc::new(days))
}

fn plain(array: &dyn Array, ty: Type) -> Result<ArrayRef> {
    match (array.data_type(), ty) {
        (DataType::Dictionary(_, values), _) => plain(&cast(array, DataType::clone(values))?, ty),
        (&DataType::Timestamp(unit, _), _) => timestamps(array, unit),
        (_, Type::Date) => dates(array),
        (_, Type::Float) => {
            let floats = cast(array, DataType::Float64)?;
            let floats: Float64Array = floats.as_primitive::<Float64Type>().unary(with_one_nan);
            Ok(Arc::new(floats))
        }
        (_, Type::Decimal { precision, scale }) => {
            let decimals = cast(array, DataType::Decimal128(precision, scale as i8))?;
            let decimal = |units| Value::Decimal(Decimal { units, scale });
            let units = decimals.as_primitive::<Decimal128Type>();
            // No magnitude is above this, which is much quicker to find than the extremes.
            let bound = (units.values().iter()).fold(0, |bits, it| bits | it.unsigned_abs());
            if bound >= 10_u128.pow(precision.into()) {
                check_range(units, ty, decimal)?;
            }
            Ok(decimals)
        }
        (_, Type::Uuid) => {
            let uuids = array.as_fixed_size_binary().iter();
            let uuids = uuids.map(|it| Uuid::from_slice(it?).ok());
            Ok(array_of(&Vec::from_iter(uuids.map(Value::from)), ty))
        }
        (_, Type::Json) => as_json(values_of(&cast(array, DataType::Utf8)?, Type::Text)?),
        (_, Type::Bool) => cast(array, DataType::Boolean),
        (_, Type::Int) => cast(array, DataType::Int64),
        (_, Type::Bytes) => cast(array, DataType::Binary),
        _ => cast(array, DataType::Utf8),
    }
}

fn as_json(texts: impl IntoIterator<Item = Value>) -> Result<ArrayRef> {
    let values = texts.into_iter().map(|it| it.coerce(Type::Json));
    Ok(array_of(&values.collect::<Result<Vec<_>>>()?, Type::Json))
}

fn json_text(value: Value) -> Result<String> {
    match value {
        Value::Decimal(exact) => Ok(exact.to_string()),
        other => serde_json::to_string(&other).map_err(|cause| Error::invalid(cause.to_string())),
    }
}

/// The `items` between each two `offsets`, within brackets.
fn gather(items: &[String], offsets: &[i32], [open, close]: [char; 2]) -> Vec<String> {
    let text = |it: &[i32]| {
        format!(
            "{open}{}{close}",
            items[it[0] as usize..it[1] as usize].join(",")
        )
    };
    offsets.windows(2).map(text).collect()
}

impl Shape {
    /// `leaves` are the columns in which the file stores it, in order.
    pub fn of(ty: &DataType, leaves: &[ColumnDescPtr]) -> Result<Self> {
        // A time past the year 2262 would wrap around.
        if ty.is_nested()
            && leaves
                .iter()
                .any(|it| it.physical_type() == Physical::INT96)
        {
            return Err(no_type("a nested time of the old type INT96"));
        }
        Self::take(ty, &mut leaves.iter())
    }

    fn take(ty: &DataType, leaves: &mut std::slice::Iter<'_, ColumnDescPtr>) -> Result<Self> {
        use DataType::*;
        let mut of = |field: &FieldRef| Self::take(field.data_type(), leaves);
        Ok(match ty {
            List(item) | LargeList(item) | FixedSizeList(item, _) => {
                Self::List(Box::new(of(item)?))
            }
            Struct(fields) => {
                let named = |it: &FieldRef| Ok((json_text(it.name().as_str().into())?, of(it)?));
                Self::Struct(fields.iter().map(named).collect::<Result<_>>()?)
            }
            Map(entries, _) => match entries.data_type() {
                Struct(pair) if pair.len() == 2 => {
                    Self::Map(Box::new(of(&pair[0])?), Box::new(of(&pair[1])?))
                }
                other => return Err(no_type(other)),
            },
            _ => Self::Plain(plain_type(ty, leaves.next().ok_or_else(|| no_type(ty))?)?),
        })
    }

    pub fn ty(&self) -> Type {
        match self {
            Self::Plain(ty) => *ty,
            _ => Type::Json,
        }
    }

    /// From the form in which the file's reader gives it.
    pub fn convert(&self, array: &dyn Array) -> Result<ArrayRef> {
        if let Self::Plain(ty) = self {
            return plain(array, *ty);
        }
        let texts = self.json_texts(array)?.into_iter().enumerate();
        as_json(texts.map(|(row, text)| array.is_valid(row).then_some(text).into()))
    }

    fn json_texts(&self, array: &dyn Array) -> Result<Vec<String>> {
        let mut texts = match (self, array.data_type()) {
            (Self::Plain(ty), _) => {
                let values = values_of(&plain(array, *ty)?, *ty)?;
                return values.into_iter().map(json_text).collect();
            }
            (Self::List(_), DataType::LargeList(item) | DataType::FixedSizeList(item, _)) => {
                return self.json_texts(&cast(array, DataType::List(item.clone()))?);
            }
            (Self::List(item), _) => {
                let lists = array.as_list::<i32>();
                gather(
                    &item.json_texts(lists.values())?,
                    lists.offsets(),
                    ['[', ']'],
                )
            }
            (Self::Map(key, value), _) => {
                let maps = array.as_map();
                let mut entries = Vec::new();
                let keys = key.json_texts(maps.keys())?.into_iter();
                for (key, value) in keys.zip(value.json_texts(maps.values())?) {
                    let key = if key.starts_with('"') {
                        key
                    } else {
                        json_text(key.into())?
                    };
                    entries.push(format!("{key}:{value}"));
                }
                gather(&entries, maps.offsets(), ['{', '}'])
            }
            (Self::Struct(fields), _) => {
                let mut rows = vec![Vec::new(); array.len()];
                for ((name, shape), column) in fields.iter().zip(array.as_struct().columns()) {
                    for (row, text) in rows.iter_mut().zip(shape.json_texts(column)?) {
                        row.push(format!("{name}:{text}"));
                    }
                }
                rows.iter()
                    .map(|it| format!("{{{}}}", it.join(",")))
                    .collect()
            }
        };
        for row in (0..array.len()).filter(|&row| array.is_null(row)) {
            texts[row] = "null".to_owned();
        }
        Ok(texts)
    }
}
