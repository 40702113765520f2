//! Logical backup and restore: one snapshot of every table, kept as *pieces* (files of a few MiB of
//! rows) and a manifest that lists them. docs/formats.md has the format.
//!
//! The manifest is written last, as the commit point, so a backup that has one is whole. Nothing in
//! it depends on the cluster's size, its partition count or its engine.

mod catalog;
mod check;
mod format;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod progress;
mod restore;
mod save;
mod storage;

pub use check::{Contents, TableContents, check_backup};
pub use progress::{Progress, Summary};
pub use restore::{RestoreOptions, restore};
pub use save::{backup, backup_tables};
pub use storage::Location;
