//! Assignment casts: from a value that a statement computed to the type of the column that gets it.
//!
//! They are PostgreSQL's, so a number is rounded to its column. Beyond those, text is read as any
//! type, in the spellings of a put and of a cast.
use withy_model::{Column, Error, Result, Type, Value};

use super::scalar::{cast_scalar, read_bytes};
use crate::types::arrow_type;
use crate::values::time::read_temporal;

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
    match (value, to) {
        (value, _) if value.is_null() || value.suits(to) => Ok(value),
        (Value::Text(text), Type::Bytes) => read_bytes(&text),
        (Value::Text(text), _) => read(text, to),
        (value, _) => value.cast(to),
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
