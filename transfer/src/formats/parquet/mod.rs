//! Parquet, by way of Arrow arrays. Unlike text, it has types of its own, and they are kept.
//!
//! A column is read as the withy type that holds all of its values exactly, or else refused by name. Its arrays
//! have the one form that SQL has for that type.

mod arrays;
mod file;
mod pruning;
mod records;
mod shape;
mod windows;
mod writer;

pub(crate) use self::arrays::{array_of, values_of};
pub(crate) use self::file::ParquetFile;
pub(crate) use self::pruning::may_match;
pub(crate) use self::records::ParquetRecords;
pub(crate) use self::windows::ReadAt;
pub(crate) use self::writer::write_parquet;
