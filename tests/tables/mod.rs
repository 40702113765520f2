//! Table definitions and partitioning, and importing and exporting files.

mod definitions;
mod flights;
mod import;
mod stopped_imports;
