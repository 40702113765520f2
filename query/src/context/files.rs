//! What reads the files of external tables. It is given to the engine, since file formats lie in another crate.

use datafusion::arrow::array::ArrayRef;
use withy_model::{Column, FilePart, FileSet, Filter, Result};

/// Every call may block. `withy_transfer::Files` says what each does.
pub trait FileReader: std::fmt::Debug + Send + Sync {
    fn define(&self, set: &mut FileSet, declared: Vec<Column>) -> Result<Vec<Column>>;

    fn parts(
        &self,
        set: &FileSet,
        columns: &[Column],
        positions: &[usize],
        conditions: &[Vec<Filter>],
    ) -> Result<Vec<FilePart>>;

    fn read(
        &self,
        set: &FileSet,
        columns: &[Column],
        positions: &[usize],
        part: &FilePart,
        batch_rows: usize,
        sink: &mut dyn FnMut(usize, Vec<ArrayRef>) -> bool,
    ) -> Result<()>;
}
