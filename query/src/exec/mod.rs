//! Running plans: the operators that DataFusion lacks, and the tasks in which a node runs its share
//! of a query.
//!
//! The nodes of a query are listed in order of id, and a node's index in that list is its *slot*. A
//! plan is cut into *stages* wherever rows move between nodes. A *span* is a set of rows of one
//! table: a range of keys, a list of keys, or a range of an index.

mod files;
mod join;
mod own_rows;
mod reader;
mod route;
mod scan;
mod spans;
mod step;
mod stream;
pub(crate) mod tasks;
mod window;

pub(crate) use self::join::can_convert;
pub(crate) use self::spans::{KeyConstraint, span_of};
pub(crate) use self::step::{Codec, StepExec};
pub(crate) use self::stream::Plan;
pub(crate) use self::window::{aggregate_of, window_calls};
