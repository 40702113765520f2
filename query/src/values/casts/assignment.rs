//! Assignment casts: from a value that a statement computed to the type of the column that gets it.
//!
//! They are PostgreSQL's, so a number is rounded to its column. Beyond those, text is read as any
//! type, in the spellings of a put and of a cast.
use withy_model::{Column, Error, Result, Type, Value};

use super::scalar::{cast_scalar, read_bytes};
use crate::errors::from_datafusion;
use crate::types::{arrow_type, nearest_float, scalar_of};
use crate::values::time::{format_temporal, read_temporal};

const DAY_MICROS: i64 = 86_400_000_000;

/// Converts a value, and enforces the column's `not null` and length.
pub(crate) fn assign(value: Value, column: &Column) -> Result<Value> {
    let mut value = convert(value, column.ty).map_err(|error| column.blame(error))?;
    if let (Value::Text(text), Some(max_chars)) = (&mut value, column.max_chars)
        && let Some((end, _)) = text.char_indices().nth(max_chars as usize)
        && text[end..].bytes().all(|byte| byte == b' ')
    {
        text.truncate(end);
    }
    column.admit(value)
}

fn convert(value: Value, to: Type) -> Result<Value> {
    use Value::*;
    let cast = |value| cast_scalar(value, &arrow_type(to));
    match (value, to) {
        (value, _) if value.is_null() || value.suits(to) => Ok(value),
        (Text(text), Type::Bytes) => read_bytes(&text),
        (Text(text), _) => read(text, to),
        (Int(int), Type::Float) => Ok(Float(int as f64)),
        (Decimal(decimal), Type::Float) => Ok(Float(nearest_float(decimal))),
        (value @ (Int(_) | Decimal(_)), Type::Decimal { .. }) => cast(Text(value.to_string())),
        (value @ (Float(_) | Decimal(_)), Type::Int | Type::Decimal { .. }) => cast(value),
        (value @ (Float(_) | Bytes(_)), Type::Text) => cast(value),
        (value @ Timestamp(_), Type::Text) => format_timestamp(&value),
        (value, Type::Text) => Ok(Text(value.to_string())),
        (Timestamp(micros), Type::Date) => Ok(Date(micros.div_euclid(DAY_MICROS) as i32)),
        (value, _) => Ok(value),
    }
}

fn read(text: String, to: Type) -> Result<Value> {
    let refusal: Error = match Value::parse(&text, to) {
        Ok(value) => return Ok(value),
        Err(refusal) => refusal,
    };
    match to {
        Type::Date | Type::Timestamp => read_temporal(&text, to).ok_or(refusal),
        Type::Uuid | Type::Json => Err(refusal),
        _ => cast_scalar(Value::Text(text), &arrow_type(to)),
    }
}

fn format_timestamp(value: &Value) -> Result<Value> {
    let format = || format_temporal(&scalar_of(value, Type::Timestamp)?.to_array()?);
    let texts = format().map_err(from_datafusion)?;
    Ok(texts.map_or(Value::Null, |texts| texts.value(0).into()))
}
