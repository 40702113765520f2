//! From a row's old and new values to the changes of its indexes, and from a lookup to a range of entries' keys.
//! Everything here is pure. [`withy_model::Index`] describes how entries are encoded.

mod entry;
mod lookup;
mod words;

pub use entry::{Change, Entry, changes, check_terms, entry_of, owner_of, row_of, term_keys};
pub use lookup::{Bounds, key_range};
pub use words::{name_row, violation};
