//! The parts of a table's definition, spelled in SQL with PostgreSQL's names.

use withy_model::{Column, ColumnDefault, Type, Value};

/// The name of a column's type, without its length or precision.
pub(crate) fn type_name(column: &Column) -> &'static str {
    match column.ty {
        Type::Bool => "boolean",
        Type::Int => "bigint",
        Type::Float => "double precision",
        Type::Decimal { .. } => "numeric",
        Type::Text if column.max_chars.is_some() => "character varying",
        Type::Text => "text",
        Type::Bytes => "bytea",
        Type::Date => "date",
        Type::Timestamp => "timestamp with time zone",
        Type::Uuid => "uuid",
        Type::Json => "json",
    }
}

/// PostgreSQL's internal name for the type (`udt_name`), by which many tools tell types apart.
pub(super) fn short_type_name(column: &Column) -> &'static str {
    match column.ty {
        Type::Bool => "bool",
        Type::Int => "int8",
        Type::Float => "float8",
        Type::Text if column.max_chars.is_some() => "varchar",
        Type::Timestamp => "timestamptz",
        _ => type_name(column),
    }
}

/// The type with its length or precision, as CREATE TABLE takes it.
pub(super) fn full_type_name(column: &Column) -> String {
    let name = type_name(column);
    match (column.ty, column.max_chars) {
        (Type::Decimal { precision, scale }, _) => format!("{name}({precision},{scale})"),
        (_, Some(length)) => format!("{name}({length})"),
        _ => name.to_owned(),
    }
}

/// The name of a table's primary key. withy keeps none for it, so it is PostgreSQL's default.
pub fn key_name(table: &str) -> String {
    format!("{table}_pkey")
}

pub(super) fn is_nullable(column: &Column) -> &'static str {
    if column.not_null { "NO" } else { "YES" }
}

pub(super) fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn literal(value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(_) | Value::Int(_) | Value::Decimal(_) => value.to_string(),
        Value::Float(float) if float.is_finite() => value.to_string(),
        Value::Bytes(bytes) => {
            let digits: Vec<String> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("X'{}'", digits.concat())
        }
        _ => quoted(&value.to_string()),
    }
}

/// An identity column has none, and a serial one names the sequence that PostgreSQL would make.
pub fn default_of(table: &str, column: &Column) -> Option<String> {
    Some(match column.default.as_ref()? {
        ColumnDefault::Constant(value) => literal(value),
        ColumnDefault::Now if column.ty == Type::Date => "CURRENT_DATE".to_owned(),
        ColumnDefault::Now => "now()".to_owned(),
        ColumnDefault::Uuid => "gen_random_uuid()".to_owned(),
        ColumnDefault::Serial => {
            let sequence = quoted(&format!("{table}_{}_seq", column.name));
            format!("nextval({sequence}::regclass)")
        }
        ColumnDefault::Identity => return None,
    })
}
