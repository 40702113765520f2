//! Loads a file into a table, in a few passes over the file.
//!
//! 1. If the table is new, `definition` infers its columns.
//! 2. `check` converts every row and looks for duplicates, after `rejects` has set bad lines aside.
//! 3. For a reload, `compare` and `reload` find what differs from the table. Nothing has been written so far.
//! 4. For a table that exists, `load` converts the rows again and writes them. A new table gets the
//!    rows that the check has sorted for a bulk load, and is hidden until it has them all.
//!
//! Reading the file again for each pass, and sorting on disk, is what keeps memory bounded.

pub(crate) mod check;
mod compare;
pub(crate) mod definition;
mod duplicates;
mod event;
mod line_set;
mod load;
mod options;
mod outcome;
mod rejects;
mod reload;
pub(crate) mod rows;
mod run;
pub(crate) mod source;
mod terms;

pub use compare::Changes;
pub use event::{Event, Stage};
pub use options::{ImportOptions, OnDuplicate};
pub use run::{Imported, import};
