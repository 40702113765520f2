//! Lists as JSON arrays. withy has no list type, so a list in a parameter or in a result row takes
//! this form.

use serde_json::value::RawValue;
use withy_model::{Decimal, Error, Result, Type, Value, limits};

/// Encodes `items` as a JSON array. A value that JSON has no type for becomes a string.
pub(super) fn list_of(items: &[Value]) -> Value {
    let to_json = |item: &Value| match item {
        Value::Null => "null".to_owned(),
        Value::Bool(_) | Value::Int(_) | Value::Decimal(_) | Value::Json(_) => item.to_string(),
        Value::Float(float) if float.is_finite() => item.to_string(),
        _ => serde_json::Value::String(item.to_string()).to_string(),
    };
    let items: Vec<String> = items.iter().map(to_json).collect();
    Value::Json(format!("[{}]", items.join(",")))
}

/// Decodes a JSON array, and infers the type of each item from its JSON form.
pub(crate) fn items_of(list: &str) -> Result<Vec<Value>> {
    let items: Vec<&RawValue> = serde_json::from_str(list)
        .map_err(|cause| Error::invalid(format!("a list is not valid JSON: {cause}")))?;
    items.into_iter().map(|item| item_of(item.get())).collect()
}

/// Decodes one item. A number becomes an integer or a decimal if it fits, to keep all its digits.
fn item_of(json: &str) -> Result<Value> {
    let ty = match json.as_bytes().first() {
        Some(b'"') => Type::Text,
        Some(b't' | b'f') => Type::Bool,
        Some(b'[' | b'{' | b'n') => Type::Json,
        _ if json.parse::<i64>().is_ok() => Type::Int,
        _ => match Decimal::parse(json).and_then(|it| it.fit(limits::DECIMAL_DIGITS, it.scale)) {
            Some(decimal) if decimal.scale <= limits::DECIMAL_DIGITS => {
                return Ok(Value::Decimal(decimal));
            }
            _ => Type::Float,
        },
    };
    Value::from_json(json, ty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_from_their_list() {
        let long = Value::Decimal(Decimal {
            units: 12_345_678_901_234_567_890,
            scale: 2,
        });
        let text = Value::Text("a \"b\", c".to_owned());
        let items = [
            Value::Null,
            Value::Bool(true),
            Value::Int(-7),
            long,
            Value::Float(1e300),
            text,
        ];
        assert_eq!(items_of(&list_of(&items).to_string()).unwrap(), items);
    }
}
