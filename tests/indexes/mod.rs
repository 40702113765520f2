//! Secondary indexes, local and global: building them, reading them, and keeping them equal to
//! their tables.

mod builds;
mod constraints;
mod faults;
mod flights;
mod lookups;
mod verify;
