//! Reading one page of the stored rows of a table, or of the entries of an index.
//!
//! Calls are addressed to partitions, and a position is a place among keys. So a split or a move
//! between two calls, or two pages, changes nothing. Ranges, and hash partitions in no order, are
//! read one after another. Partitions whose keys interleave are read from all groups at once, and
//! merged.

mod merge;
mod plan;
mod reader;

pub(crate) use self::plan::{Order, ScanPlan};
pub(crate) use self::reader::{Found, PAGE_BYTES};
