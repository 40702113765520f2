//! The flags that several commands share, and the parsing of the keys, values and filters in them.
//!
//! Each struct here is a group of flags that a command flattens into its own, together with the
//! code that acts on the group.

mod context;
pub mod listing;
pub mod negative_numbers;
pub mod querying;
pub mod readable;
pub mod replicas;
pub mod retention;
pub mod selection;
mod target;
pub mod values;

pub use context::{Context, parse_duration};
pub use target::Target;
