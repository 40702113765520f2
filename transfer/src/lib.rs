//! Import and export of tables as CSV, TSV, JSON Lines and Parquet, the files of external tables, and backup
//! and restore, all in bounded memory.
//!
//! An import checks its whole file before it writes anything, so a bad file loads nothing. A file
//! that can be read in two ways is refused, and the error names the flag that chooses between them.
//! What an export writes, an import reads back as the same rows.
//!
//! An imported row passes through these modules:
//!
//! | Module | Job |
//! |---|---|
//! | `formats` | Turns bytes into lines, and lines into records of untyped cells |
//! | `inference` | Chooses the column types of a new table from those cells |
//! | `values` | Parses a cell as a value of its column's type |
//! | `import` | Builds rows, checks them all, and then writes them to the cluster |
//! | `bulk`, `sort` | Sort the rows of a new table, and send them in blocks |

mod atomic_file;
mod backup;
mod bucket;
mod bulk;
mod export;
#[cfg(feature = "arrow")]
mod external;
mod formats;
mod import;
mod inference;
mod task;
#[cfg(test)]
mod tests;
mod values;

#[cfg(fuzzing)]
pub use backup::fuzz;
pub use backup::{
    Contents, Location, Progress, RestoreOptions, Summary, TableContents, backup, backup_tables,
    check_backup, restore,
};
pub use export::{ExportOptions, export, export_view};
#[cfg(feature = "arrow")]
pub use external::Files;
pub use formats::{CsvWriter, Format, FormulaGuard};
pub use import::{Changes, Event, ImportOptions, Imported, OnDuplicate, Stage, import};
