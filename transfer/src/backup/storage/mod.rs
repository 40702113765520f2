//! Where a backup is kept: a flat set of named files, in a local folder or an S3-compatible store.
//!
//! Each file is written whole or not at all, and is durable once its write returns.

mod folder;
mod location;

pub use location::Location;
