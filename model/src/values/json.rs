//! Values as JSON. Numbers are read from their text, so no digit is lost on the way.

use std::collections::HashSet;
use std::fmt;

use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::ser::{self, Serialize, Serializer};
use serde_json::value::RawValue;

use super::{Type, Value};
use crate::{Error, Result, excerpt, limits};

/// Checks JSON text and drops the space between its tokens.
pub(super) fn normalize(text: &str) -> Result<Value> {
    let mut compact = String::with_capacity(text.len());
    let mut depth = 0usize;
    let mut in_string = false;
    let mut escaped = false;
    for c in text.chars() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = in_string,
            '"' => in_string = !in_string,
            _ if in_string => {}
            '[' | '{' if depth == limits::JSON_DEPTH => {
                return Err(Error::limit(format!(
                    "JSON is nested deeper than the limit of {depth} levels"
                )));
            }
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            ' ' | '\t' | '\r' | '\n' => continue,
            _ => {}
        }
        compact.push(c);
    }
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|cause| Error::invalid(format!("{} is not valid JSON: {cause}", excerpt(text))))?;
    Ok(Value::Json(compact))
}

/// See [`Value::from_json`].
pub(super) fn parse(json: &str, ty: Type) -> Result<Value> {
    match json.as_bytes().first() {
        _ if json == "null" => Ok(Value::Null),
        _ if ty == Type::Json => normalize(json),
        Some(b'"') => {
            let text: String =
                serde_json::from_str(json).map_err(|cause| Error::invalid(cause.to_string()))?;
            Value::Text(text).coerce(ty)
        }
        Some(b't' | b'f') if matches!(ty, Type::Bool | Type::Text) => Value::parse(json, ty),
        Some(b'-' | b'0'..=b'9') if ty.is_number() || ty == Type::Text => Value::parse(json, ty),
        _ => Err(Error::invalid(format!(
            "expected {ty}, got the JSON value {}",
            excerpt(json)
        ))),
    }
}

/// Splits a JSON object into its fields, in order, each with its value as unparsed JSON. Refuses a
/// repeated name.
pub fn json_fields(object: &str) -> Result<Vec<(String, &str)>> {
    struct Fields;

    impl<'a> Visitor<'a> for Fields {
        type Value = Vec<(String, &'a str)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object such as {\"id\": 1}")
        }

        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            let mut fields = Vec::new();
            while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
                fields.push((name, value.get()));
            }
            let mut seen = HashSet::new();
            if let Some((name, _)) = fields.iter().find(|(name, _)| !seen.insert(name.as_str())) {
                return Err(de::Error::custom(format!(
                    "the field {} appears twice",
                    excerpt(name)
                )));
            }
            Ok(fields)
        }
    }

    let mut reader = serde_json::Deserializer::from_str(object);
    reader
        .deserialize_map(Fields)
        .and_then(|fields| reader.end().map(|()| fields))
        .map_err(|cause| Error::invalid(format!("not a JSON object: {cause}")))
}

/// Integers and finite floats are numbers, `json` is itself, and all else but `bool` and NULL is a
/// string.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_none(),
            Self::Bool(flag) => out.serialize_bool(*flag),
            Self::Int(int) => out.serialize_i64(*int),
            Self::Float(float) if float.is_finite() => out.serialize_f64(*float),
            Self::Json(text) => serde_json::from_str::<&RawValue>(text)
                .map_err(ser::Error::custom)?
                .serialize(out),
            _ => out.collect_str(self),
        }
    }
}
