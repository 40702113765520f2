//! JSON Lines: one object a line. Objects may differ in their fields, and names match in any letter
//! case.

mod reader;
mod writer;

pub(crate) use reader::JsonReader;
pub(crate) use writer::write_json_line;

/// A `null` in a file is NULL. A line may have this extra field, which lists the fields whose
/// `null` is a value of type `json` instead.
pub(crate) const JSON_NULL_FIELD: &str = "$json_null";
