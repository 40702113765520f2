//! Import and export of tables as CSV, TSV and JSON Lines, and backup and restore, all in bounded memory.
//!
//! An import reads its whole file before it writes anything, so a bad file loads nothing. Where a file can be read in
//! two ways, it is refused with the flag that settles it. What an export writes, an import reads back as the same rows.

mod backup;
mod check;
mod csv_reader;
mod csv_writer;
mod dates;
mod definition;
mod dialect;
mod draft;
mod event;
mod export;
mod format;
mod guard;
mod import;
mod json_reader;
mod lines;
mod number;
mod options;
mod profile;
mod record;
mod repeats;
mod rows;
mod source;
#[cfg(test)]
mod tests;

#[cfg(fuzzing)]
pub use backup::fuzz;
pub use backup::{Location, Progress, RestoreOptions, Summary, backup, restore};
pub use csv_writer::CsvWriter;
pub use event::{Event, Stage};
pub use export::export;
pub use format::Format;
pub use guard::FormulaGuard;
pub use import::import;
pub use options::{ExportOptions, ImportOptions, OnDuplicate};
