//! The order-sensitive aggregates: `array_agg`, `string_agg` and `nth_value`.
//!
//! DataFusion's need all the calls of a query to agree on one order. Its `string_agg` also takes no
//! bytes, no column as the separator, and no sliding frame.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType::{
    self, Binary, BinaryView, FixedSizeBinary, LargeBinary, Utf8,
};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{ScalarValue, exec_err, internal_datafusion_err, resources_err};
use datafusion::error::Result;

use super::super::literals::is_untyped;
use super::udaf::{Aggregate, Method};
use crate::types::cast_strictly;

/// The longest value that an Arrow column of text can hold.
const MOST_BYTES: usize = i32::MAX as usize;

pub(super) fn aggregates() -> Vec<Aggregate> {
    vec![
        Aggregate {
            name: "array_agg",
            takes: "one value",
            returns: list_type,
            method: Method::Rows(list),
        },
        Aggregate {
            name: "string_agg",
            takes: "a value and a separator, which are both text or both bytes",
            returns: joined_type,
            method: Method::Rows(join),
        },
        Aggregate {
            name: "nth_value",
            takes: "a value and an integer",
            returns: nth_type,
            method: Method::Rows(nth),
        },
    ]
}

fn list_type(types: &[DataType]) -> Option<DataType> {
    let [item] = types else { return None };
    Some(DataType::new_list(item.clone(), true))
}

fn list(arguments: &[ArrayRef]) -> Result<ScalarValue> {
    let items = arguments[0].clone();
    if items.is_empty() {
        return ScalarValue::try_from(&DataType::new_list(items.data_type().clone(), true));
    }
    Ok(SingleRowListArrayBuilder::new(items).build_list_scalar())
}

fn is_bytes(ty: &DataType) -> bool {
    matches!(ty, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

/// The return type of `string_agg`. A value that is neither text nor bytes is cast to text.
fn joined_type(types: &[DataType]) -> Option<DataType> {
    if types.len() != 2 || types.iter().any(DataType::is_nested) {
        None
    } else if types.iter().any(is_bytes) {
        types
            .iter()
            .all(|ty| is_bytes(ty) || is_untyped(ty))
            .then_some(Binary)
    } else {
        Some(Utf8)
    }
}

/// `string_agg`. Each value but the first is preceded by the separator of its own row.
fn join(arguments: &[ArrayRef]) -> Result<ScalarValue> {
    let ty = if arguments.iter().any(|it| is_bytes(it.data_type())) {
        Binary
    } else {
        Utf8
    };
    let values = cast_strictly(&cast_strictly(&arguments[0], &ty)?, &LargeBinary)?;
    let separators = cast_strictly(&cast_strictly(&arguments[1], &ty)?, &LargeBinary)?;
    let values = values.as_binary::<i64>();
    let separators = separators.as_binary::<i64>();
    let most_bytes = values.values().len() + separators.values().len();
    let mut joined: Option<Vec<u8>> = None;
    for (value, separator) in values.iter().zip(separators) {
        let Some(value) = value else { continue };
        if let Some(bytes) = &mut joined {
            bytes.extend_from_slice(separator.unwrap_or_default());
        }
        let bytes = joined.get_or_insert_with(|| Vec::with_capacity(most_bytes));
        bytes.extend_from_slice(value);
    }
    if joined.as_ref().is_some_and(|it| it.len() > MOST_BYTES) {
        return resources_err!("string_agg makes at most {MOST_BYTES} bytes");
    }
    if ty == Binary {
        return Ok(ScalarValue::Binary(joined));
    }
    let text = joined.map(String::from_utf8).transpose();
    let text = text.map_err(|cause| internal_datafusion_err!("{cause}"))?;
    Ok(ScalarValue::Utf8(text))
}

fn nth_type(types: &[DataType]) -> Option<DataType> {
    let [value, count] = types else { return None };
    (count.is_integer() || is_untyped(count)).then(|| value.clone())
}

/// `nth_value`. A negative count goes back from the last row.
fn nth(arguments: &[ArrayRef]) -> Result<ScalarValue> {
    let values = &arguments[0];
    let counts = cast_strictly(&arguments[1], &DataType::Int64)?;
    let mut counts = counts.as_primitive::<Int64Type>().iter();
    let count = counts.next().flatten();
    if count == Some(0) || counts.any(|it| it != count) {
        return exec_err!(
            "nth_value counts from 1, and needs the same count in all the rows of a group"
        );
    }
    let index = count.map(|count| {
        if count < 0 {
            values.len() as i64 + count
        } else {
            count - 1
        }
    });
    let index = index.and_then(|it| usize::try_from(it).ok());
    match index.filter(|it| *it < values.len()) {
        Some(index) => ScalarValue::try_from_array(values, index),
        None => ScalarValue::try_from(values.data_type()),
    }
}
