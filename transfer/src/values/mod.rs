//! Conversion between the text of cells and typed values.
//!
//! A cell that is ambiguous, such as `6,718` or `01/02/2025`, is never guessed at. It is refused,
//! and the error names the flag that says how to read it.

pub(crate) mod date_hints;
pub(crate) mod dates;
pub(crate) mod dialect;
pub(crate) mod key;
pub(crate) mod number;
pub(crate) mod typed;
