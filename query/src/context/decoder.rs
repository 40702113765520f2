//! Turning stored rows into Arrow arrays. Only the wanted columns are decoded.

use datafusion::arrow::array::{Array, ArrayRef};
use withy_model::{Result, Table, Value, stored};

use crate::errors::interrupted;
use crate::types::Builder;

pub(crate) struct Decoder<'a> {
    table: &'a Table,
    positions: &'a [usize],
    is_wanted: Vec<bool>,
    builders: Vec<Builder>,
    /// A buffer that each row is decoded into.
    row: Vec<Value>,
}

impl<'a> Decoder<'a> {
    /// For the columns at `positions`, of about so many `rows`.
    pub fn new(table: &'a Table, positions: &'a [usize], rows: usize) -> Result<Self> {
        let mut is_wanted = vec![false; table.columns().len()];
        let mut builders = Vec::with_capacity(positions.len());
        for &position in positions {
            let column = table.columns().get(position);
            let column = column.ok_or_else(|| interrupted("a node lacks a new column"))?;
            is_wanted[position] = true;
            builders.push(Builder::new(column.ty, rows));
        }
        Ok(Self {
            table,
            positions,
            is_wanted,
            builders,
            row: Vec::new(),
        })
    }

    pub fn push(&mut self, key: &[u8], stored_row: &[u8]) -> Result<()> {
        self.push_body(key, stored::split(stored_row)?.1)
    }

    pub fn push_body(&mut self, key: &[u8], body: &[u8]) -> Result<()> {
        if self.positions.is_empty() {
            return Ok(());
        }
        let is_wanted = |position| self.is_wanted[position];
        self.table
            .decode_into(key, body, is_wanted, &mut self.row)?;
        for (builder, &position) in self.builders.iter_mut().zip(self.positions) {
            builder.push(&self.row[position]);
        }
        Ok(())
    }

    /// One array for each position, with no room to spare.
    pub fn finish(self) -> Vec<ArrayRef> {
        let mut arrays: Vec<_> = self.builders.into_iter().map(Builder::finish).collect();
        arrays.iter_mut().for_each(Array::shrink_to_fit);
        arrays
    }
}
