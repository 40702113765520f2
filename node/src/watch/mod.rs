//! Watches: every change to a table, once and in order.
//!
//! Changes are ordered by their *place*: their tick, and then their key. A transaction's changes
//! share a tick, and so come together. A [`cursor`] is a place, so it names no node or group.
//!
//! Each group keeps the changes that it made. A [`merge`] reads them from all leaders, as far as
//! every group is complete. A node runs one merge for each table that is watched there, into a
//! [`feed`] of recent changes, which its [`Watcher`]s share. One that is further behind, or that
//! wants [`initial`] rows, reads for itself a page at a time. Nothing waits for a watcher.

mod change;
pub(crate) mod cursor;
pub(crate) mod feed;
mod histories;
mod initial;
mod merge;
mod watcher;

pub(crate) use self::change::{Change, Op, Place};
pub(crate) use self::histories::Histories;
pub(crate) use self::merge::Merge;
pub(crate) use self::watcher::{EventSink, Start, WatchRequest, Watcher, Watches};
