//! Reading a replica's rows, as they are or as a read snapshot sees them.
//!
//! Nothing here makes a read linearizable. The caller has passed the group's read barrier, and has
//! waited for the intents on what it reads.

mod get;
mod history;
mod merge;
mod page;
mod scan;
mod split_point;
mod view;

pub(crate) use self::get::get;
pub use self::history::cursor_expired;
pub(crate) use self::history::history;
pub use self::page::DUE_ROWS;
pub(crate) use self::scan::scan;
pub(crate) use self::split_point::split_point;
pub(crate) use self::view::ReadView;
