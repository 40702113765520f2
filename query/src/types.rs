//! Between withy's values and Arrow's columns.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::*;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use withy_model::{Column, Decimal, Type, Value};

use crate::errors::to_datafusion;
use crate::values::list_of;

pub(crate) const UTC: &str = "+00:00";
/// Marks a column of text as `uuid` or `json`.
const TYPE_KEY: &str = "withy.type";

pub(crate) fn arrow_type(ty: Type) -> DataType {
    match ty {
        Type::Bool => DataType::Boolean,
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        Type::Text | Type::Uuid | Type::Json => DataType::Utf8,
        Type::Bytes => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
    }
}

pub(crate) fn field_of(column: &Column) -> Field {
    let mark = matches!(column.ty, Type::Uuid | Type::Json).then(|| (TYPE_KEY.to_owned(), column.ty.to_string()));
    Field::new(&column.name, arrow_type(column.ty), !column.not_null).with_metadata(HashMap::from_iter(mark))
}

/// The schema that DataFusion sees.
pub(crate) fn schema_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    let fields = columns.into_iter().map(|column| field_of(column).with_name(column.name.to_lowercase()));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The type that holds every value of an Arrow type, if there is one.
fn holder(data_type: &DataType) -> Option<Type> {
    use DataType::*;
    Some(match data_type {
        Boolean => Type::Bool,
        integer if integer.is_integer() => Type::Int,
        Float16 | Float32 | Float64 => Type::Float,
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) => {
            Type::decimal(*digits, u8::try_from(*scale).ok()?).ok()?
        }
        Utf8 | LargeUtf8 | Utf8View | Null => Type::Text,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Type::Bytes,
        Date32 | Date64 => Type::Date,
        Timestamp(..) => Type::Timestamp,
        Dictionary(_, values) => holder(values)?,
        _ => return None,
    })
}

/// What each list holds, if it is a column of lists.
fn item_field(field: &Field) -> Option<&FieldRef> {
    match field.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// What a column of a result is sent as.
pub(crate) fn type_of(field: &Field) -> Type {
    match holder(field.data_type()) {
        Some(Type::Text) => field.metadata().get(TYPE_KEY).and_then(|name| name.parse().ok()).unwrap_or(Type::Text),
        Some(Type::Bytes) if field.extension_type_name() == Some("arrow.uuid") => Type::Uuid,
        None if item_field(field).is_some() => Type::Json,
        other => other.unwrap_or(Type::Text),
    }
}

/// `None` unless there are 16 bytes.
pub(crate) fn uuid_of(bytes: &[u8]) -> Option<Value> {
    let number = u128::from_be_bytes(bytes.try_into().ok()?);
    Value::parse(&format!("{number:032x}"), Type::Uuid).ok()
}

/// Fails where Arrow's own cast would give NULL.
pub(crate) fn cast_strictly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The least precision that holds a decimal.
pub(crate) fn precision_of(decimal: Decimal) -> u8 {
    (decimal.units.unsigned_abs().to_string().len() as u8).max(decimal.scale)
}

/// The cells of a column. Text stays text, and what has no type of withy's is spelled out.
pub(crate) fn values_of(array: &dyn Array) -> Result<Vec<Value>> {
    fn each<T>(cells: impl IntoIterator<Item = Option<T>>, wrap: impl Fn(T) -> Value) -> Vec<Value> {
        cells.into_iter().map(|cell| cell.map_or(Value::Null, &wrap)).collect()
    }
    let Some(ty) = holder(array.data_type()) else {
        let (speller, nulls) = (ArrayFormatter::try_new(array, &FormatOptions::new())?, array.logical_nulls());
        let rows = (0..array.len()).map(|row| nulls.as_ref().is_none_or(|it| it.is_valid(row)).then_some(row));
        return Ok(each(rows, |row| speller.value(row).to_string().into()));
    };
    let array = cast_strictly(array, &arrow_type(ty))?;
    Ok(match ty {
        Type::Bool => each(array.as_boolean(), Value::Bool),
        Type::Int => each(array.as_primitive::<Int64Type>(), Value::Int),
        Type::Float => each(array.as_primitive::<Float64Type>(), Value::Float),
        Type::Decimal { scale, .. } => {
            each(array.as_primitive::<Decimal128Type>(), |units| Value::Decimal(Decimal { units, scale }))
        }
        Type::Text | Type::Uuid | Type::Json => each(array.as_string::<i32>(), Value::from),
        Type::Bytes => each(array.as_binary::<i32>(), Value::from),
        Type::Date => each(array.as_primitive::<Date32Type>(), Value::Date),
        Type::Timestamp => each(array.as_primitive::<TimestampMicrosecondType>(), Value::Timestamp),
    })
}

/// The cells of a column, each with the type that [`type_of`] gives it.
fn cells_of(field: &Field, array: &dyn Array) -> Result<Vec<Value>> {
    let mut cells = Vec::with_capacity(array.len());
    if let Some(item) = item_field(field) {
        let lists = cast_strictly(array, &DataType::List(item.clone()))?;
        for list in lists.as_list::<i32>().iter() {
            cells.push(match list {
                Some(list) => list_of(&cells_of(item, &list)?),
                None => Value::Null,
            });
        }
        return Ok(cells);
    }
    let ty = type_of(field);
    for value in values_of(array)? {
        cells.push(match (ty, value) {
            (Type::Uuid, Value::Text(text)) => text.parse().map_or(Value::Text(text), Value::Uuid),
            (Type::Uuid, Value::Bytes(bytes)) => uuid_of(&bytes).unwrap_or(Value::Bytes(bytes)),
            (Type::Json, Value::Text(text)) => Value::Json(text),
            (Type::Date | Type::Timestamp, value) => value.coerce(ty).map_err(to_datafusion)?,
            (_, value) => value,
        });
    }
    Ok(cells)
}

/// The rows of a result, or of parameters.
pub(crate) fn rows_of(batch: &RecordBatch) -> Result<Vec<Vec<Value>>> {
    let mut rows = vec![Vec::with_capacity(batch.num_columns()); batch.num_rows()];
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        for (row, value) in rows.iter_mut().zip(cells_of(field, array)?) {
            row.push(value);
        }
    }
    Ok(rows)
}

/// `value` must have the type `ty`.
pub(crate) fn scalar_of(value: &Value, ty: Type) -> Result<ScalarValue> {
    let mut builder = Builder::new(ty, 1);
    builder.push(value);
    ScalarValue::try_from_array(&builder.finish(), 0)
}

/// The bytes of a batch's own rows, whatever else shares its buffers.
pub(crate) fn bytes_of(batch: &RecordBatch) -> usize {
    let bytes = |array: &ArrayRef| array.to_data().get_slice_memory_size().unwrap_or(array.get_array_memory_size());
    batch.columns().iter().map(bytes).sum()
}

/// A column that is being filled from rows.
pub(crate) enum Builder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal(Decimal128Builder),
    Text(StringBuilder),
    Bytes(BinaryBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
}

impl Builder {
    pub fn new(ty: Type, rows: usize) -> Self {
        match ty {
            Type::Bool => Self::Bool(BooleanBuilder::with_capacity(rows)),
            Type::Int => Self::Int(Int64Builder::with_capacity(rows)),
            Type::Float => Self::Float(Float64Builder::with_capacity(rows)),
            Type::Decimal { .. } => {
                Self::Decimal(Decimal128Builder::with_capacity(rows).with_data_type(arrow_type(ty)))
            }
            Type::Text | Type::Uuid | Type::Json => Self::Text(StringBuilder::with_capacity(rows, rows)),
            Type::Bytes => Self::Bytes(BinaryBuilder::with_capacity(rows, rows)),
            Type::Date => Self::Date(Date32Builder::with_capacity(rows)),
            Type::Timestamp => Self::Timestamp(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone(UTC)),
        }
    }

    /// `value` is NULL or of the column's type.
    pub fn push(&mut self, value: &Value) {
        match (self, value) {
            (Self::Bool(column), Value::Bool(flag)) => column.append_value(*flag),
            (Self::Int(column), Value::Int(int)) => column.append_value(*int),
            // Arrow tells NaNs apart by their bits, and keys do not.
            (Self::Float(column), Value::Float(it)) => column.append_value(if it.is_nan() { f64::NAN } else { *it }),
            (Self::Decimal(column), Value::Decimal(decimal)) => column.append_value(decimal.units),
            (Self::Text(column), Value::Text(text) | Value::Json(text)) => column.append_value(text),
            (Self::Text(column), Value::Uuid(uuid)) => {
                column.append_value(uuid.hyphenated().encode_lower(&mut [0; 36]))
            }
            (Self::Bytes(column), Value::Bytes(bytes)) => column.append_value(bytes),
            (Self::Date(column), Value::Date(days)) => column.append_value(*days),
            (Self::Timestamp(column), Value::Timestamp(micros)) => column.append_value(*micros),
            (Self::Bool(column), _) => column.append_null(),
            (Self::Int(column), _) => column.append_null(),
            (Self::Float(column), _) => column.append_null(),
            (Self::Decimal(column), _) => column.append_null(),
            (Self::Text(column), _) => column.append_null(),
            (Self::Bytes(column), _) => column.append_null(),
            (Self::Date(column), _) => column.append_null(),
            (Self::Timestamp(column), _) => column.append_null(),
        }
    }

    pub fn finish(self) -> ArrayRef {
        match self {
            Self::Bool(mut column) => Arc::new(column.finish()),
            Self::Int(mut column) => Arc::new(column.finish()),
            Self::Float(mut column) => Arc::new(column.finish()),
            Self::Decimal(mut column) => Arc::new(column.finish()),
            Self::Text(mut column) => Arc::new(column.finish()),
            Self::Bytes(mut column) => Arc::new(column.finish()),
            Self::Date(mut column) => Arc::new(column.finish()),
            Self::Timestamp(mut column) => Arc::new(column.finish()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_of_arrows_uuid_type_is_a_uuid() {
        let extension = HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]);
        let field = Field::new("$1", DataType::FixedSizeBinary(16), true).with_metadata(extension);
        let column = FixedSizeBinaryArray::try_from_iter([[0xab_u8; 16]].into_iter()).unwrap();
        let uuid = Value::parse("abababab-abab-abab-abab-abababababab", Type::Uuid).unwrap();
        assert_eq!(cells_of(&field, &column).unwrap(), [uuid]);
    }
}
