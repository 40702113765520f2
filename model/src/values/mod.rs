//! Column types and their values: order, conversion, and the forms as text and as JSON.
//!
//! A coercion that would lose something is refused. Only a cast, and reading a float from text, round.

#[doc(hidden)]
pub mod case;
#[doc(hidden)]
pub mod cast;
mod decimal;
mod json;
mod text;
mod time;
mod types;
mod value;

pub use decimal::Decimal;
pub use json::json_fields;
pub(crate) use text::parse_as_level_1;
pub(crate) use time::{DAY_MICROS, DAYS, MICROS};
pub use types::Type;
pub use value::Value;
pub(crate) use value::float_rank;
