//! Secondary index maintenance: from a row's old and new values to the changes of its index
//! entries, and from a lookup to a range of entries' keys. Everything here is pure.
//!
//! A row's *term* is the values of its indexed columns. An index's entries are rows of [a table of
//! their own](withy_model::Index::entries), keyed by the term and the row's key.

mod constraints;
mod decode;
mod entry;
mod lookup;

pub use constraints::{Conflict, about_row, check_terms, find_conflict, name_row, violation};
pub use decode::{owner_of, row_of, term_keys, term_values};
pub use entry::{Change, Entry, changes, entry_of};
pub use lookup::{Bounds, key_range};
