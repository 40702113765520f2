//! Loads a file into a table, in up to three passes over the file.
//!
//! 1. If the table is new, `definition` infers its columns.
//! 2. `check` converts every row and looks for duplicates. Nothing has been written so far.
//! 3. For a table that exists, `load` converts the rows again and writes them. A new table gets the
//!    rows that the check has sorted for a bulk load, and is hidden until it has them all.
//!
//! Reading the file again for each pass, and sorting on disk, is what keeps memory bounded.

pub(crate) mod check;
pub(crate) mod definition;
mod duplicates;
mod event;
mod load;
mod options;
mod outcome;
pub(crate) mod rows;
mod run;
pub(crate) mod source;
mod terms;

pub use event::{Event, Stage};
pub use options::{ImportOptions, OnDuplicate};
pub use run::import;
