//! JSON Lines: one object a line. Objects may differ in their fields, and names match in any letter case.

use std::collections::HashMap;

use withy_model::{Error, Result, json_fields, limits};

use crate::lines::Lines;
use crate::record::{Record, Records, Syntax};

pub(crate) struct JsonReader {
    lines: Lines,
    names: Vec<String>,
    /// Positions in `names`, by name in lower case.
    fields: HashMap<String, usize>,
}

impl JsonReader {
    pub fn new(lines: Lines) -> Self {
        Self { lines, names: Vec::new(), fields: HashMap::new() }
    }
}

impl Records for JsonReader {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.lines.advance_to_text()? {
            return Ok(false);
        }
        let (line, object) = (self.lines.number(), self.lines.content().trim());
        let members = json_fields(object).map_err(|error| {
            let advice = match object {
                "{" => "; each object must be on one line, as `jq -c .` writes them",
                _ if object.starts_with('[') => "; `jq -c '.[]'` turns an array into one object a line",
                _ if self.names.is_empty() => "; pass --skip-rows for a title, or --format for another format",
                _ => "",
            };
            Error::invalid(format!("line {line}: {}{advice}", error.message.replace(" at line 1 column ", " at byte ")))
        })?;
        record.start(line);
        for (place, (name, json)) in members.into_iter().enumerate() {
            let field = if self.names.get(place) == Some(&name) {
                place
            } else {
                *self.fields.entry(name.trim().to_lowercase()).or_insert_with(|| {
                    self.names.push(name.trim().to_owned());
                    self.names.len() - 1
                })
            };
            if field >= limits::COLUMNS || name.len() > limits::NAME_BYTES {
                return Err(Error::limit(format!(
                    "line {line}: the fields are over the limit of {} columns, with names of {} bytes",
                    limits::COLUMNS,
                    limits::NAME_BYTES
                )));
            }
            record.append(json);
            record.end_cell(field, Syntax::Json);
        }
        Ok(true)
    }
}
