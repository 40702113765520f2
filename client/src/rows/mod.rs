//! Rows, keys and the writes to them, and their conversion to and from protobuf messages. No I/O.

mod convert;
mod write;

pub(crate) use convert::{found_row, key_of, named_row, row_from};
pub use write::{Condition, Update, Write};
pub(crate) use write::{delete_message, put_message};
