//! The files of external tables, as a node reads them. Every call blocks, and needs a Tokio runtime for S3.
//!
//! A table reads all files at its location. Those that were there when it was defined are *pinned*, so that one
//! which is gone or changed is an error and never fewer rows.

mod csv;
mod files;
mod local;
mod parquet;
mod places;
mod s3;

pub use self::files::Files;

/// Takes the number of rows in a batch and an array for each column. Returns whether it wants more.
type Sink<'a> = &'a mut dyn FnMut(usize, Vec<arrow::array::ArrayRef>) -> bool;
