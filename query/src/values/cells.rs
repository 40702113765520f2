//! Arrow arrays as withy's values, for results, parameters, INSERT and casts.
//!
//! Arrow has types that withy lacks. A list becomes a JSON array, and a time or an interval becomes
//! the text that PostgreSQL would print.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use withy_model::{Error, Reason, Type, Value};

use super::lists::list_of;
use super::time::format_temporal;
use crate::errors::to_datafusion;
use crate::types::{cast_strictly, item_field, native_type, type_of, uuid_of, values_of};

/// As [`values_of`], but with times and intervals in PostgreSQL's format and not in Arrow's.
pub(crate) fn sql_values_of(array: &dyn Array) -> Result<Vec<Value>> {
    if native_type(array.data_type()).is_none()
        && let Some(texts) = format_temporal(array)?
    {
        let values = texts
            .iter()
            .map(|text| text.map_or(Value::Null, Value::from));
        return Ok(values.collect());
    }
    values_of(array)
}

/// The cells of a column, each with the type that [`type_of`] gives it.
pub(crate) fn cells_of(field: &Field, array: &dyn Array) -> Result<Vec<Value>> {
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
    for value in sql_values_of(array)? {
        cells.push(match (ty, value) {
            (Type::Uuid, Value::Text(text)) => text.parse().map_or(Value::Text(text), Value::Uuid),
            (Type::Uuid, Value::Bytes(bytes)) => uuid_of(&bytes).unwrap_or(Value::Bytes(bytes)),
            (Type::Json, Value::Text(text)) => Value::Json(text),
            (Type::Date | Type::Timestamp, value) => value
                .coerce(ty)
                .map_err(|error| to_datafusion(Error::new(Reason::Overflow, error.message)))?,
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

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use datafusion::arrow::array::FixedSizeBinaryArray;

    use super::*;

    #[test]
    fn a_parameter_of_arrows_uuid_type_is_a_uuid() {
        let extension =
            HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]);
        let field = Field::new("$1", DataType::FixedSizeBinary(16), true).with_metadata(extension);
        let column = FixedSizeBinaryArray::try_from_iter([[0xab_u8; 16]].into_iter()).unwrap();
        let uuid = Value::parse("abababab-abab-abab-abab-abababababab", Type::Uuid).unwrap();
        assert_eq!(cells_of(&field, &column).unwrap(), [uuid]);
    }
}
