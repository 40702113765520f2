//! Reads JSON Lines as records. A cell keeps its JSON text unparsed, so that no digit of a number
//! is lost.

use crate::formats::CAUSE_FIELD;
use std::collections::HashMap;
use std::io::{self, Write};

use withy_model::{Error, Result, json_fields, limits};

use super::JSON_NULL_FIELD;
use crate::formats::lines::Lines;
use crate::formats::record::{Record, RecordReader, Syntax};

pub(crate) struct JsonReader {
    lines: Lines,
    names: Vec<String>,
    /// Positions in `names`, by name in lower case.
    fields: HashMap<String, usize>,
}

impl JsonReader {
    pub fn new(lines: Lines) -> Self {
        Self {
            lines,
            names: Vec::new(),
            fields: HashMap::new(),
        }
    }
}

/// Removes [`JSON_NULL_FIELD`] from a line's fields, and returns the names that it lists.
fn take_json_nulls(members: &mut Vec<(String, &str)>) -> Result<Vec<String>> {
    let Some(place) = members.iter().position(|(name, _)| name == JSON_NULL_FIELD) else {
        return Ok(Vec::new());
    };
    let (_, list) = members.remove(place);
    let is_null_field = |listed: &String| {
        members
            .iter()
            .any(|(name, json)| name == listed && *json == "null")
    };
    match serde_json::from_str::<Vec<String>>(list) {
        Ok(names) if names.iter().all(is_null_field) => Ok(names),
        _ => Err(Error::invalid(format!(
            "{JSON_NULL_FIELD} must be a list of the line's fields that are null"
        ))),
    }
}

/// Whether `NaN` or `Infinity` stands outside the strings of `line`, as Python's `json.dumps`
/// writes them.
fn has_bare_non_finite(line: &str) -> bool {
    let unescaped = line.replace("\\\\", "").replace("\\\"", "");
    unescaped
        .split('"')
        .step_by(2)
        .any(|outside| outside.contains("NaN") || outside.contains("Infinity"))
}

/// What to append to the error for a line that is no JSON object. It is empty if the cause is not a
/// known one.
fn advise_on_bad_line(object: &str, is_first: bool) -> &'static str {
    if object == "{" {
        "; each object must be on one line, as `jq -c .` writes them"
    } else if object.starts_with('[') {
        "; `jq -c '.[]'` turns an array into one object a line"
    } else if object.starts_with("{'") {
        "; JSON's names and strings stand in double quotes"
    } else if object.starts_with('{') && has_bare_non_finite(object) {
        "; JSON has no bare NaN or Infinity: put it in quotes, or write null for a missing value"
    } else if is_first && !object.starts_with('{') {
        "; pass --skip-rows for a title, or --format for another format"
    } else {
        ""
    }
}

impl RecordReader for JsonReader {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.lines.advance_to_text()? {
            return Ok(false);
        }
        let line = self.lines.number();
        let object = self.lines.content().trim();
        record.start(line);
        let mut members = json_fields(object).map_err(|error| {
            let advice = advise_on_bad_line(object, self.names.is_empty());
            // The parser saw this line alone, so its own line number would mislead.
            let problem = error.message.replace(" at line 1 column ", " at byte ");
            record.malformed(Error::invalid(format!("line {line}: {problem}{advice}")))
        })?;
        let json_nulls = take_json_nulls(&mut members)
            .map_err(|error| record.malformed(error.context(format_args!("line {line}"))))?;
        for (place, (name, json)) in members.into_iter().enumerate() {
            // Most files have the same fields in the same order on every line, which saves the
            // lookup.
            let field = if self.names.get(place) == Some(&name) {
                place
            } else {
                let known = self.fields.entry(name.trim().to_lowercase());
                *known.or_insert_with(|| {
                    self.names.push(name.trim().to_owned());
                    self.names.len() - 1
                })
            };
            if field >= limits::COLUMNS || name.len() > limits::NAME_BYTES {
                return Err(Error::limit(format!(
                    "line {line}: the fields are over the limit of {} columns, with names of {} \
                     bytes",
                    limits::COLUMNS,
                    limits::NAME_BYTES
                )));
            }
            let syntax = if json_nulls.contains(&name) {
                Syntax::JsonNull
            } else {
                Syntax::Json
            };
            record.append(json);
            record.end_cell(field, syntax);
        }
        Ok(true)
    }

    fn write_rejected(&self, _: &Record, cause: &str, out: &mut dyn Write) -> io::Result<()> {
        let line = self.lines.content().trim();
        let fields = line.strip_prefix('{').unwrap_or(line);
        let comma = if fields.trim_start().starts_with('}') {
            ""
        } else {
            ","
        };
        writeln!(
            out,
            "{{\"{CAUSE_FIELD}\":{}{comma}{fields}",
            serde_json::Value::from(cause)
        )
    }
}
