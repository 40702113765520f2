//! Table definitions and partitioning, and importing and exporting files.

mod blocks;
mod checks;
mod definitions;
mod flights;
mod import;
mod reloads;
mod stopped_imports;
