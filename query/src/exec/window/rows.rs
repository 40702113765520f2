//! The columns that one call of a window function reads, for some consecutive rows.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{concat, filter};
use datafusion::error::Result;

#[derive(Default)]
pub(super) struct Rows {
    pub arguments: Vec<ArrayRef>,
    /// What frames are measured in: the numbers of the peer groups, or for RANGE with an offset the
    /// key of ORDER BY.
    pub keys: Vec<ArrayRef>,
    /// The condition of FILTER, if there is one.
    conditions: Vec<ArrayRef>,
    /// For a slice, its share by the count of rows.
    bytes: usize,
}

impl Rows {
    pub fn new(arguments: Vec<ArrayRef>, keys: Vec<ArrayRef>, condition: Option<ArrayRef>) -> Self {
        let size = |column: &ArrayRef| {
            let in_slice = column.to_data().get_slice_memory_size();
            in_slice.unwrap_or(column.get_array_memory_size())
        };
        Self {
            bytes: arguments.iter().chain(&keys).map(size).sum(),
            arguments,
            keys,
            conditions: Vec::from_iter(condition),
        }
    }

    pub fn count(&self) -> usize {
        self.keys.first().map_or(0, |key| key.len())
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn slice(&self, rows: Range<usize>) -> Self {
        Self {
            arguments: slices(&self.arguments, &rows),
            keys: slices(&self.keys, &rows),
            conditions: slices(&self.conditions, &rows),
            bytes: self.bytes * rows.len() / self.count().max(1),
        }
    }

    pub fn concat(mut parts: Vec<Self>) -> Result<Self> {
        parts.retain(|part| part.count() > 0);
        if parts.len() <= 1 {
            return Ok(parts.pop().unwrap_or_default());
        }
        let joined = |columns: fn(&Self) -> &[ArrayRef]| -> Result<Vec<ArrayRef>> {
            let mut whole = Vec::new();
            for index in 0..columns(&parts[0]).len() {
                let pieces = parts.iter().map(|part| columns(part)[index].as_ref());
                whole.push(concat(&pieces.collect::<Vec<_>>())?);
            }
            Ok(whole)
        };
        Ok(Self {
            arguments: joined(|part| &part.arguments)?,
            keys: joined(|part| &part.keys)?,
            conditions: joined(|part| &part.conditions)?,
            bytes: parts.iter().map(Self::bytes).sum(),
        })
    }

    /// The arguments in those of `rows` that pass FILTER.
    pub fn passing_arguments(&self, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let mut arguments = slices(&self.arguments, &rows);
        for condition in slices(&self.conditions, &rows) {
            for argument in &mut arguments {
                *argument = filter(argument.as_ref(), condition.as_boolean())?;
            }
        }
        Ok(arguments)
    }
}

fn slices(columns: &[ArrayRef], rows: &Range<usize>) -> Vec<ArrayRef> {
    let slice = |column: &ArrayRef| column.slice(rows.start, rows.len());
    columns.iter().map(slice).collect()
}
