//! The model survives the wire, malformed messages are refused, and the public API is documented.

mod comments;
mod conversions;
mod errors;
