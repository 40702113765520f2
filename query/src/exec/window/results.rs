//! Collects the results of one call until they make a column of a batch.
//!
//! It is full by rows or by bytes, since one result, as of `string_agg`, can be far larger than any
//! row of the input.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

pub(super) struct Results {
    arrays: Vec<ArrayRef>,
    /// The results after those of `arrays`.
    values: Vec<ScalarValue>,
    room_rows: usize,
    room_bytes: usize,
}

/// The size of a value beyond that of a number.
fn extra_bytes(value: &ScalarValue) -> usize {
    value.size().saturating_sub(size_of::<ScalarValue>())
}

impl Results {
    pub fn new(room_rows: usize, room_bytes: usize) -> Self {
        Self {
            arrays: Vec::new(),
            values: Vec::new(),
            room_rows,
            room_bytes,
        }
    }

    pub fn is_full(&self) -> bool {
        self.room_rows == 0 || self.room_bytes == 0
    }

    /// It must not be full, as for the other ways to add results.
    pub fn push(&mut self, value: ScalarValue) {
        self.room_rows -= 1;
        self.room_bytes = self.room_bytes.saturating_sub(extra_bytes(&value));
        self.values.push(value);
    }

    /// Adds up to `count` copies of `value`, and returns how many.
    pub fn push_copies(&mut self, value: &ScalarValue, count: usize) -> Result<usize> {
        let bytes = extra_bytes(value);
        let fitting = self.room_bytes.div_ceil(bytes.max(1));
        let count = count.min(self.room_rows).min(fitting);
        if count == 1 {
            self.push(value.clone());
        } else {
            self.room_bytes = self.room_bytes.saturating_sub(count * bytes);
            self.push_array(&value.to_array_of_size(count)?)?;
        }
        Ok(count)
    }

    /// Adds the first rows of `array`, and returns how many.
    pub fn push_array(&mut self, array: &ArrayRef) -> Result<usize> {
        self.convert_values()?;
        let count = array.len().min(self.room_rows);
        self.room_rows -= count;
        self.arrays.push(array.slice(0, count));
        Ok(count)
    }

    fn convert_values(&mut self) -> Result<()> {
        if !self.values.is_empty() {
            let array = ScalarValue::iter_to_array(self.values.drain(..))?;
            self.arrays.push(array);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        self.convert_values()?;
        let arrays: Vec<_> = self.arrays.iter().map(AsRef::as_ref).collect();
        Ok(concat(&arrays)?)
    }
}
