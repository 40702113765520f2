//! CSV and TSV: delimited text with a header, quoted as in RFC 4180.
//!
//! An empty cell is NULL, and `""` is empty text.

mod delimiter;
mod guard;
mod reader;
mod splitter;
mod writer;

pub use guard::FormulaGuard;
pub(crate) use reader::{CsvOptions, CsvReader};
pub use writer::CsvWriter;

/// The first cell of a row that is all NULL. Without it the row would be blank, and be skipped.
const NULL_ROW: &str = "\\N";
