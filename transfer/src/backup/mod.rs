//! Backups: one snapshot of every table, kept as pieces of rows and a manifest. docs/formats.md has the format.
//!
//! The manifest is written last, so a backup that has one is whole. Nothing in it depends on the cluster's size, its
//! partition count or its engine.

mod bucket;
mod definition;
mod folder;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod journal;
mod location;
mod manifest;
mod piece;
mod plan;
mod restore;
mod save;

pub use location::Location;
pub use restore::{RestoreOptions, restore};
pub use save::backup;

/// What a backup or a restore tells its caller while it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// `stage` is a few words for people. The count starts again when it changes.
    Rows { stage: String, done: u64, total: Option<u64> },
    /// Something that the operator may not expect.
    Notice(String),
}

/// What was backed up or restored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Tells this backup from every other.
    pub id: String,
    /// When its snapshot was opened, in RFC 3339.
    pub taken_at: String,
    /// `kv` is one of them.
    pub tables: u64,
    pub indexes: u64,
    pub rows: u64,
    /// The size of the rows in the backup, compressed.
    pub bytes: u64,
}

type Report<'a> = &'a (dyn Fn(Progress) + Sync);
