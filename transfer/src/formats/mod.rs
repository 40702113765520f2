//! The syntax of CSV, TSV, JSON Lines and Parquet files, for reading and for writing.
//!
//! A reader of text gives records of cells that are still text: types are the job of `values` and
//! `inference`. Every reader streams, and bounds the size of a record.

mod csv;
mod format;
mod ignoring;
mod json;
mod lines;
mod markers;
#[cfg(feature = "arrow")]
pub(crate) mod parquet;
mod record;

pub(crate) use csv::{CsvOptions, CsvReader};
pub use csv::{CsvWriter, FormulaGuard};
pub use format::Format;
pub(crate) use format::{PARQUET_MAGIC, check_extension, has_gzip_extension};
pub(crate) use ignoring::Ignoring;
pub(crate) use json::{JSON_NULL_FIELD, JsonReader, write_json_line};
pub(crate) use lines::Lines;
pub(crate) use markers::{is_missing_marker, is_spreadsheet_error};
pub(crate) use record::{CAUSE_FIELD, Cell, Record, RecordReader, Syntax};
