//! Restores a backup into a cluster, and resumes a restore that was cut off.
//!
//! The tables are hidden until their rows are loaded and their indexes built, and are then
//! published together. Only `kv` cannot be hidden.
//!
//! Every step is idempotent. A row is put only where its key is free, so a piece that is loaded
//! again changes nothing, and no row that someone else wrote is replaced.

mod journal;
mod load;
mod plan;
mod retention;
mod run;
mod select;

pub use run::restore;
pub use select::RestoreOptions;
