//! The text forms of columns, name lists, partitionings, filters and assignments, with a
//! recursive-descent parser for each.
//!
//! A name goes in double quotes, and a constant in single quotes, when it holds more than a word; a
//! quote inside is doubled. What `Display` writes here parses back to the same thing.

mod assignment;
mod cursor;
mod definition;
mod filter;
mod names;

pub(super) use assignment::parse_assignment;
pub use definition::parse_columns;
pub(super) use filter::parse_filters;
pub use names::{parse_names, parse_terms, quote_name};
