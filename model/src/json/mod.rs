//! The operations of PostgreSQL's `jsonb`, on JSON as withy stores it, which is text.
//!
//! So the order of an object's fields means nothing, the last of two with one name counts, and numbers are equal by
//! value. Reading a part only `scan`s the text, and borrows from it. A change builds a `tree`. Indexes store some of the
//! results, so those never change. Text that is not JSON gives some answer, and no panic.

mod contains;
mod edit;
mod number;
mod order;
mod path;
mod scan;
mod tree;

pub use self::contains::{contains, has_key};
pub use self::edit::{Placing, concat, put, remove_item, remove_keys, remove_path, strip_nulls};
pub use self::order::sort_key;
pub use self::path::{Path, at_path, parse_path};
pub use self::scan::{Shape, elements, field, fields, item, items, length, shape_of};
pub use self::tree::{Style, Tree, distinct, push_string, text_of};
