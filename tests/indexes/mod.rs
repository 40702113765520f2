//! Secondary indexes, local and global: building them, reading them, and keeping them equal to
//! their tables.

mod builds;
#[cfg(feature = "sql")]
mod computed;
mod constraints;
mod cursors;
mod faults;
mod flights;
mod lookups;
mod verify;
