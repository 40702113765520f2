//! Whether withy's answer is PostgreSQL's.

use std::cmp::Ordering;

use withy_client::{Column, Error, Reason, Type, Value};

use super::postgres::{Refusal, Rows};
use super::queries::Query;

/// Text that shows Rust's or DataFusion's insides.
const LEAKS: [&str; 18] = [
    "Int64",
    "Int32",
    "Utf8",
    "Float64",
    "Decimal128",
    "Decimal256",
    "Date32",
    "Timestamp(",
    "MonthDayNano",
    "Some(",
    "Column {",
    "Field {",
    "DataFusion",
    "Arrow",
    "Optimizer rule",
    "No field named",
    "Unary operator",
    "Internal",
];

pub struct Answer {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Value>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Same,
    /// PostgreSQL gave no answer to compare with.
    Unanswered,
    /// PostgreSQL gave one, and withy said why it would not.
    Refused,
    OtherRows,
    OtherType,
    MissedError,
    /// An internal error, or one in words that are not ours.
    BadError,
}

/// The verdict, and what led to it.
pub fn judge(
    query: &Query,
    ours: &Result<Answer, Error>,
    theirs: &Result<Rows, Refusal>,
) -> (Verdict, String) {
    match (ours, theirs) {
        (Err(error), _) if !is_proper(error) => (Verdict::BadError, error.to_string()),
        // PostgreSQL found every column, so a planner has lost one.
        (Err(error), Ok(_)) if error.reason == Reason::ColumnNotFound => {
            (Verdict::BadError, error.to_string())
        }
        (Err(error), Ok(_)) => (Verdict::Refused, error.to_string()),
        // The class of errors in data. With no rows, one in a constant need not be met.
        (Ok(ours), Err(refusal))
            if query.is_strict && refusal.sqlstate.starts_with("22") && has_value(ours) =>
        {
            (
                Verdict::MissedError,
                format!("PostgreSQL: {}\nwithy: {:?}", refusal.message, ours.rows),
            )
        }
        (_, Err(refusal)) => (
            Verdict::Unanswered,
            format!("{} {}", refusal.sqlstate, refusal.message),
        ),
        (Ok(ours), Ok(theirs)) => compare(query, ours, theirs),
    }
}

fn has_value(answer: &Answer) -> bool {
    answer
        .rows
        .iter()
        .any(|row| row.last().is_some_and(|value| !value.is_null()))
}

pub fn shows_insides(error: &Error) -> bool {
    LEAKS.iter().any(|leak| error.message.contains(leak))
}

fn is_proper(error: &Error) -> bool {
    matches!(
        error.reason,
        Reason::InvalidArgument | Reason::Overflow | Reason::LimitExceeded | Reason::ColumnNotFound
    ) && !shows_insides(error)
}

fn is_same_type(ours: Type, theirs: &str) -> bool {
    let theirs = theirs.split('(').next().unwrap();
    match ours {
        Type::Bool => theirs == "boolean",
        Type::Int => matches!(theirs, "bigint" | "integer" | "smallint"),
        Type::Float => matches!(theirs, "double precision" | "real"),
        Type::Decimal { .. } => theirs == "numeric",
        // No column of withy's holds an interval or a time of day, so they are sent as text.
        Type::Text => ["text", "character varying", "interval", "time "]
            .iter()
            .any(|it| theirs.starts_with(it)),
        Type::Bytes => theirs == "bytea",
        Type::Date => theirs == "date",
        Type::Timestamp => theirs.starts_with("timestamp"),
        Type::Uuid => theirs == "uuid",
        Type::Json => theirs == "json" || theirs == "jsonb",
    }
}

/// As PostgreSQL prints it, or nearly.
fn spelled(value: &Value) -> Option<String> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => if *flag { "t" } else { "f" }.to_owned(),
        Value::Bytes(bytes) => bytes
            .iter()
            .fold(r"\x".to_owned(), |text, byte| format!("{text}{byte:02x}")),
        Value::Timestamp(_) => value.to_string().replace('T', " ").replace('Z', ""),
        other => other.to_string(),
    })
}

/// One spelling for values that are equal. Which of several equal values a group shows is left open
/// in SQL.
fn normal(text: &str, ty: Type) -> String {
    match ty {
        Type::Float => format!("{:?}", text.parse::<f64>().unwrap() + 0.0),
        Type::Decimal { .. } if text.contains('.') => {
            text.trim_end_matches('0').trim_end_matches('.').to_owned()
        }
        Type::Timestamp => text.trim_end_matches("+00").to_owned(),
        _ => text.to_owned(),
    }
}

/// `jsonb` keeps neither the order of fields nor the spelling of numbers. What `->>` gives is compared exactly.
fn normal_document(document: &serde_json::Value) -> String {
    use serde_json::Value::{Array, Number, Object};
    match document {
        Number(number) => format!("{:?}", number.as_f64().unwrap() + 0.0),
        Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(normal_document)).join(",")
        ),
        Object(fields) => {
            let mut fields = Vec::from_iter(
                fields
                    .iter()
                    .map(|(name, value)| format!("{name:?}:{}", normal_document(value))),
            );
            fields.sort();
            format!("{{{}}}", fields.join(","))
        }
        other => other.to_string(),
    }
}

type Row = Vec<Option<String>>;

fn last_number(row: &Row) -> Option<f64> {
    row.last()?.as_ref()?.parse().ok()
}

fn order(one: &Row, other: &Row, is_approximate: bool) -> Ordering {
    if !is_approximate {
        return one.cmp(other);
    }
    let exact = one.len() - 1;
    let number = |row: &Row| last_number(row).unwrap_or(f64::MIN);
    one[..exact]
        .cmp(&other[..exact])
        .then(number(one).total_cmp(&number(other)))
}

/// A quotient of decimals has 16 places, and floats that are added in another order differ in their
/// last bits.
fn is_close(one: &Row, other: &Row, ty: Type) -> bool {
    let (share, least) = if ty == Type::Float {
        (1e-10, 1e-12)
    } else {
        (1e-14, 1e-16)
    };
    let are_close = |(one, other): (f64, f64)| {
        one.is_finite() && (one - other).abs() <= share * one.abs() + least
    };
    one[..one.len() - 1] == other[..other.len() - 1]
        && last_number(one)
            .zip(last_number(other))
            .is_some_and(are_close)
}

fn compare(query: &Query, ours: &Answer, theirs: &Rows) -> (Verdict, String) {
    let types: Vec<Type> = ours.columns.iter().map(|column| column.ty).collect();
    let mut pairs = types.iter().zip(&theirs.columns);
    if types.len() != theirs.columns.len()
        || !pairs.all(|(ours, (_, theirs))| is_same_type(*ours, theirs))
    {
        return (
            Verdict::OtherType,
            format!("PostgreSQL: {:?}\nwithy: {types:?}", theirs.columns),
        );
    }
    let prepared = |rows: Vec<Row>| {
        let normal_row = |row: Row| {
            row.into_iter()
                .zip(types.iter().zip(&theirs.columns))
                .map(|(cell, (ty, (_, their_type)))| {
                    Some(match their_type.as_str() {
                        "jsonb" => normal_document(&serde_json::from_str(&cell?).unwrap()),
                        _ => normal(&cell?, *ty),
                    })
                })
                .collect()
        };
        let mut rows: Vec<Row> = rows.into_iter().map(normal_row).collect();
        if !query.is_ordered {
            rows.sort_by(|one, other| order(one, other, query.is_approximate));
        }
        rows
    };
    let ours = prepared(
        ours.rows
            .iter()
            .map(|row| row.iter().map(spelled).collect())
            .collect(),
    );
    let theirs = prepared(theirs.rows.clone());
    let is_same = |(one, other): (&Row, &Row)| {
        one == other || (query.is_approximate && is_close(one, other, types[types.len() - 1]))
    };
    let agreed = ours
        .iter()
        .zip(&theirs)
        .take_while(|&pair| is_same(pair))
        .count();
    if agreed == ours.len() && agreed == theirs.len() {
        return (Verdict::Same, String::new());
    }
    let shown = |rows: &[Row]| {
        let line = |row: &Row| {
            row.iter()
                .map(|cell| cell.as_deref().unwrap_or("NULL"))
                .collect::<Vec<_>>()
                .join("|")
        };
        format!(
            "{} rows, {:?}",
            rows.len(),
            rows.iter()
                .skip(agreed)
                .take(4)
                .map(line)
                .collect::<Vec<_>>()
        )
    };
    (
        Verdict::OtherRows,
        format!(
            "from row {}\nPostgreSQL: {}\nwithy: {}",
            agreed + 1,
            shown(&theirs),
            shown(&ours)
        ),
    )
}
