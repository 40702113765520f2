//! A compact, self-describing encoding of a list of values, for batches of rows on their way to a
//! node.
//!
//! Each value is a byte for its kind, then a decimal's scale, then the value as in a stored row.
//! Nothing here needs a table's definition, and what comes out has yet to be checked against one.

use super::{stored, take};
use crate::limits::DECIMAL_DIGITS;
use crate::{Error, Result, Type, Value};

/// Encodes `values`. An empty list gives no bytes.
pub fn pack(values: &[Value]) -> Vec<u8> {
    let mut out = Vec::with_capacity(values.iter().map(|value| 2 + value.size_bytes()).sum());
    for value in values {
        match value {
            Value::Null => out.push(0),
            Value::Bool(_) => out.push(1),
            Value::Int(_) => out.push(2),
            Value::Float(_) => out.push(3),
            Value::Decimal(decimal) => out.extend([4, decimal.scale]),
            Value::Text(_) => out.push(5),
            Value::Bytes(_) => out.push(6),
            Value::Date(_) => out.push(7),
            Value::Timestamp(_) => out.push(8),
            Value::Uuid(_) => out.push(9),
            Value::Json(_) => out.push(10),
        }
        stored::encode(value, &mut out);
    }
    out
}

/// The inverse of [`pack`]. Refuses anything but exactly `count` values.
pub fn unpack(mut input: &[u8], count: usize) -> Result<Vec<Value>> {
    let mut values = Vec::with_capacity(count);
    values.extend(std::iter::from_fn(|| take_value(&mut input)).take(count));
    if values.len() != count || !input.is_empty() {
        return Err(Error::invalid(format!(
            "a packed row must hold {count} whole values, one for each of column_names"
        )));
    }
    Ok(values)
}

fn take_value(input: &mut &[u8]) -> Option<Value> {
    let ty = match take(input)? {
        [0] => return Some(Value::Null),
        [1] => Type::Bool,
        [2] => Type::Int,
        [3] => Type::Float,
        [4] => Type::Decimal {
            precision: DECIMAL_DIGITS,
            scale: take::<1>(input)?[0],
        },
        [5] => Type::Text,
        [6] => Type::Bytes,
        [7] => Type::Date,
        [8] => Type::Timestamp,
        [9] => Type::Uuid,
        [10] => Type::Json,
        _ => return None,
    };
    stored::decode(input, ty, true)
}
