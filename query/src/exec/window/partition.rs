//! The evaluation of one call over one partition.

use datafusion::error::Result;

use super::results::Results;
use super::rows::Rows;

pub(super) trait Partition: Send {
    /// Takes the next rows. Before that, `produce` must have given all that it could.
    fn add(&mut self, rows: Rows);

    /// Gives the next results, until `results` is full or more rows are needed. `is_complete` says
    /// that all rows were added.
    fn produce(&mut self, is_complete: bool, results: &mut Results) -> Result<()>;

    /// The memory that it holds, or will need for a moment to evaluate what it holds.
    fn size_bytes(&self) -> usize;
}
