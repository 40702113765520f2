//! A Parquet file as the records of an import. A record's line is its row's number, from 1.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use withy_model::{Result, Type};

use super::arrays::value_at;
use super::file::{Batches, ParquetFile};
use crate::formats::{Record, RecordReader};

const BATCH_ROWS: usize = 1_024;

pub(crate) struct ParquetRecords {
    source: Arc<File>,
    file: Arc<ParquetFile>,
    names: Vec<String>,
    types: Vec<Type>,
    next_row_group: usize,
    batches: Option<Batches>,
    batch: Vec<ArrayRef>,
    /// The rows of `batch` that are left.
    unread: Range<usize>,
    rows: u64,
}

impl ParquetRecords {
    pub fn open(source: File, file_bytes: u64) -> Result<Self> {
        let source = Arc::new(source);
        let file = ParquetFile::open(source.clone(), file_bytes)?;
        let names: Vec<_> = file.names().map(str::to_owned).collect();
        Ok(Self {
            types: (0..names.len())
                .map(|it| file.type_of(it))
                .collect::<Result<_>>()?,
            names,
            source,
            file: Arc::new(file),
            next_row_group: 0,
            batches: None,
            batch: Vec::new(),
            unread: 0..0,
            rows: 0,
        })
    }

    /// Returns false at the end of the file.
    fn refill(&mut self) -> Result<bool> {
        loop {
            if let Some(batches) = &mut self.batches
                && let Some((rows, arrays)) = batches.next()?
            {
                (self.batch, self.unread) = (arrays, 0..rows);
                return Ok(true);
            }
            if self.next_row_group == self.file.row_groups() {
                return Ok(false);
            }
            let all = (0..self.names.len()).collect();
            let batches =
                self.file
                    .batches(self.source.clone(), self.next_row_group, all, BATCH_ROWS);
            self.batches = Some(batches?);
            self.next_row_group += 1;
        }
    }
}

impl RecordReader for ParquetRecords {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn types(&self) -> Option<&[Type]> {
        Some(&self.types)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        let row = loop {
            match self.unread.next() {
                Some(row) => break row,
                None if self.refill()? => {}
                None => return Ok(false),
            }
        };
        self.rows += 1;
        record.start(self.rows);
        for (array, &ty) in self.batch.iter().zip(&self.types) {
            record.values.push(value_at(array.as_ref(), ty, row)?);
        }
        Ok(true)
    }
}
