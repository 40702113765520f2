//! Shows an encoded key in an error message.

use withy_model::{Table, Value, excerpt};

/// Gives text such as `(town = "Leeds", id = 1)`. Long text and bytes are cut short.
pub(crate) fn describe_key(table: &Table, key: &[u8]) -> String {
    let mut parts = Vec::new();
    for (column, value) in table.key_columns().zip(table.decode_key_prefix(key)) {
        let shown = match value {
            Value::Text(_) | Value::Bytes(_) => excerpt(&value.to_string()),
            _ => value.to_string(),
        };
        parts.push(format!("{} = {shown}", column.name));
    }
    format!("({})", parts.join(", "))
}
