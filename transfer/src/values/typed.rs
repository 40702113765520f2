//! A value that has a type already, for a column of another.

use withy_model::{Result, Type, Value};

/// Converts `value` to `ty` if nothing is lost. Any but bytes can be text, and a midnight a date.
pub(crate) fn fit(value: Value, ty: Type) -> Result<Value> {
    match (value, ty) {
        (value @ (Value::Null | Value::Text(_) | Value::Bytes(_)), _) => value.coerce(ty),
        (value, Type::Text) | (value @ Value::Timestamp(_), Type::Date) => {
            Value::parse(&value.to_string(), ty)
        }
        (value, _) => value.coerce(ty),
    }
}
