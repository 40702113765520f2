//! Wires the reader of files into the engine for queries. Neither crate may use the other.

use std::fmt;

use withy_model::{Column, FilePart, FileSet, Filter, Result};
use withy_query::FileReader;
use withy_query::datafusion::arrow::array::ArrayRef;
use withy_transfer::Files;

pub struct Reader(pub Files);

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Files")
    }
}

impl FileReader for Reader {
    fn define(&self, set: &mut FileSet, declared: Vec<Column>) -> Result<Vec<Column>> {
        self.0.define(set, declared)
    }

    fn parts(
        &self,
        set: &FileSet,
        columns: &[Column],
        positions: &[usize],
        conditions: &[Vec<Filter>],
    ) -> Result<Vec<FilePart>> {
        self.0.parts(set, columns, positions, conditions)
    }

    fn read(
        &self,
        set: &FileSet,
        columns: &[Column],
        positions: &[usize],
        part: &FilePart,
        batch_rows: usize,
        sink: &mut dyn FnMut(usize, Vec<ArrayRef>) -> bool,
    ) -> Result<()> {
        self.0.read(set, columns, positions, part, batch_rows, sink)
    }
}
