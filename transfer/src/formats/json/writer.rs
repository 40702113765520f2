//! Writes rows as JSON Lines that an import reads back unchanged.

use std::io::{self, Write};

use withy_model::{Row, Value};

use super::JSON_NULL_FIELD;

pub(crate) fn write_json_line(out: &mut impl Write, row: Row) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &mark_json_nulls(row))?;
    out.write_all(b"\n")
}

/// NULL and JSON's `null` are written alike, so a row that holds the latter gets a
/// [`JSON_NULL_FIELD`] that names those columns.
fn mark_json_nulls(row: Row) -> Row {
    let is_json_null = |value: &Value| matches!(value, Value::Json(json) if json == "null");
    let marked: Vec<&str> = row
        .iter()
        .filter(|&(_, value)| is_json_null(value))
        .map(|(name, _)| name)
        .collect();
    if marked.is_empty() {
        return row;
    }
    let list = Value::Json(serde_json::Value::from(marked).to_string());
    row.iter()
        .map(|(name, value)| (name, value.clone()))
        .chain([(JSON_NULL_FIELD, list)])
        .collect()
}
