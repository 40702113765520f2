//! The mapping between withy's types and Arrow's, and between values and columns.
//!
//! A uuid and a JSON value are both text in Arrow. A *mark* in the field's metadata tells them from
//! plain text.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::*;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use withy_model::cast::nearest_float;
use withy_model::{Column, Decimal, Type, Value};

/// The time zone of every stored timestamp, as Arrow spells it.
pub(crate) const UTC: &str = "+00:00";
/// The key in a field's metadata that marks its text as `uuid` or `json`.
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
    Field::new(&column.name, arrow_type(column.ty), !column.not_null)
        .with_metadata(type_mark(column.ty))
}

/// The metadata for a field of this type: a mark for `uuid` and `json`, and otherwise empty.
pub(crate) fn type_mark(ty: Type) -> HashMap<String, String> {
    match ty {
        Type::Uuid | Type::Json => HashMap::from([(TYPE_KEY.to_owned(), ty.to_string())]),
        _ => HashMap::new(),
    }
}

/// The SQL name of an Arrow type, for error messages.
pub(crate) fn type_name(ty: &DataType) -> String {
    match ty {
        DataType::Null => "null".to_owned(),
        DataType::Int8 => "tinyint".to_owned(),
        DataType::Int16 => "smallint".to_owned(),
        DataType::Int32 => "int4".to_owned(),
        DataType::Float32 => "real".to_owned(),
        DataType::Decimal256(..) => "decimal".to_owned(),
        DataType::Interval(_) | DataType::Duration(_) => "interval".to_owned(),
        DataType::Time32(_) | DataType::Time64(_) => "time".to_owned(),
        DataType::Struct(_) => "row".to_owned(),
        other => native_type(other).map_or_else(|| "list".to_owned(), |ty| ty.to_string()),
    }
}

/// The schema that DataFusion sees for these columns. Its names are in lower case.
pub(crate) fn schema_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    let fields = columns
        .into_iter()
        .map(|column| field_of(column).with_name(column.name.to_lowercase()));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The withy type that stands for an Arrow type, if there is one.
pub(crate) fn native_type(data_type: &DataType) -> Option<Type> {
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
        Dictionary(_, values) => native_type(values)?,
        _ => return None,
    })
}

/// The type in which a client gets values of an Arrow type, if their field has no mark.
pub(crate) fn sent_type(data_type: &DataType) -> Type {
    native_type(data_type).unwrap_or(Type::Text)
}

/// The field of the items, if `field` is a column of lists.
pub(crate) fn item_field(field: &Field) -> Option<&FieldRef> {
    match field.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            Some(item)
        }
        _ => None,
    }
}

/// The type in which a client gets this column of a result.
pub(crate) fn type_of(field: &Field) -> Type {
    match native_type(field.data_type()) {
        Some(Type::Text) => field
            .metadata()
            .get(TYPE_KEY)
            .and_then(|name| name.parse().ok())
            .unwrap_or(Type::Text),
        Some(Type::Bytes) if field.extension_type_name() == Some("arrow.uuid") => Type::Uuid,
        None if item_field(field).is_some() => Type::Json,
        other => other.unwrap_or(Type::Text),
    }
}

/// The uuid with these bytes. `None` unless there are 16.
pub(crate) fn uuid_of(bytes: &[u8]) -> Option<Value> {
    let number = u128::from_be_bytes(bytes.try_into().ok()?);
    Value::parse(&format!("{number:032x}"), Type::Uuid).ok()
}

/// A cast that fails where Arrow's default cast would give NULL.
pub(crate) fn cast_strictly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    if let (&DataType::Decimal128(_, scale @ 0..), DataType::Float64) = (array.data_type(), to) {
        let scale = scale.unsigned_abs();
        let decimals = array.as_primitive::<Decimal128Type>();
        let floats: Float64Array = decimals.unary(|units| nearest_float(Decimal { units, scale }));
        return Ok(Arc::new(floats));
    }
    Ok(cast_with_options(
        array,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )?)
}

/// Casts a batch to the schema that its reader was told to expect.
pub(crate) fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let pairs = batch.columns().iter().zip(schema.fields());
    let columns = pairs.map(|(column, field)| cast_strictly(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}

/// The least precision that holds a decimal.
pub(crate) fn precision_of(decimal: Decimal) -> u8 {
    (decimal.units.unsigned_abs().to_string().len() as u8).max(decimal.scale)
}

/// The cells of a column. Marks are not looked at, so a uuid stays text. A type that withy lacks
/// becomes text in Arrow's format.
pub(crate) fn values_of(array: &dyn Array) -> Result<Vec<Value>> {
    fn each<T>(
        cells: impl IntoIterator<Item = Option<T>>,
        wrap: impl Fn(T) -> Value,
    ) -> Vec<Value> {
        cells
            .into_iter()
            .map(|cell| cell.map_or(Value::Null, &wrap))
            .collect()
    }
    let Some(ty) = native_type(array.data_type()) else {
        let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
        let nulls = array.logical_nulls();
        let rows = (0..array.len()).map(|row| {
            nulls
                .as_ref()
                .is_none_or(|it| it.is_valid(row))
                .then_some(row)
        });
        return Ok(each(rows, |row| formatter.value(row).to_string().into()));
    };
    let array = cast_strictly(array, &arrow_type(ty))?;
    Ok(match ty {
        Type::Bool => each(array.as_boolean(), Value::Bool),
        Type::Int => each(array.as_primitive::<Int64Type>(), Value::Int),
        Type::Float => each(array.as_primitive::<Float64Type>(), Value::Float),
        Type::Decimal { scale, .. } => each(array.as_primitive::<Decimal128Type>(), |units| {
            Value::Decimal(Decimal { units, scale })
        }),
        Type::Text | Type::Uuid | Type::Json => each(array.as_string::<i32>(), Value::from),
        Type::Bytes => each(array.as_binary::<i32>(), Value::from),
        Type::Date => each(array.as_primitive::<Date32Type>(), Value::Date),
        Type::Timestamp => each(
            array.as_primitive::<TimestampMicrosecondType>(),
            Value::Timestamp,
        ),
    })
}

/// `value`, which must have the type `ty`, as a literal for DataFusion.
pub(crate) fn scalar_of(value: &Value, ty: Type) -> Result<ScalarValue> {
    let mut builder = Builder::new(ty, 1);
    builder.push(value);
    ScalarValue::try_from_array(&builder.finish(), 0)
}

/// The bytes of a batch's own rows, whatever else shares its buffers.
pub(crate) fn bytes_of(batch: &RecordBatch) -> usize {
    let bytes = |array: &ArrayRef| {
        array
            .to_data()
            .get_slice_memory_size()
            .unwrap_or(array.get_array_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}

/// Builds one Arrow column from withy's values.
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
            Type::Text | Type::Uuid | Type::Json => {
                Self::Text(StringBuilder::with_capacity(rows, rows))
            }
            Type::Bytes => Self::Bytes(BinaryBuilder::with_capacity(rows, rows)),
            Type::Date => Self::Date(Date32Builder::with_capacity(rows)),
            Type::Timestamp => {
                Self::Timestamp(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone(UTC))
            }
        }
    }

    /// Appends `value`, which must be NULL or of the column's type.
    pub fn push(&mut self, value: &Value) {
        match (self, value) {
            (Self::Bool(column), Value::Bool(flag)) => column.append_value(*flag),
            (Self::Int(column), Value::Int(int)) => column.append_value(*int),
            // Arrow tells NaNs apart by their bits, while withy's keys have only one NaN.
            (Self::Float(column), Value::Float(it)) => {
                column.append_value(if it.is_nan() { f64::NAN } else { *it })
            }
            (Self::Decimal(column), Value::Decimal(decimal)) => column.append_value(decimal.units),
            (Self::Text(column), Value::Text(text) | Value::Json(text)) => {
                column.append_value(text)
            }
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

/// The cells at `position` of some rows, which have the type `ty`, as one column.
pub(crate) fn array_of(rows: &[Vec<Value>], position: usize, ty: Type) -> ArrayRef {
    let mut builder = Builder::new(ty, rows.len());
    rows.iter().for_each(|row| builder.push(&row[position]));
    builder.finish()
}
