//! [`Scan`]: the bounds, filters, columns and order of a scan.

use withy_model::{Filter, Value};

use crate::snapshot::Snapshot;

/// Which rows to read. The default is all of them, in key order.
///
/// A scan returns, once and in order, every row that exists throughout it. It reads one instant
/// only [`at`](Self::at) a snapshot.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// Whole values of leading columns of the key.
    pub equal: Vec<Value>,
    /// The start of the next column of the key, which is text or bytes.
    pub prefix: Option<Value>,
    /// The lowest values, included, of the columns after `equal`.
    pub from: Vec<Value>,
    /// The values of the columns after `equal` that rows stay below.
    pub to: Vec<Value>,
    /// Tests that a row must all pass.
    pub filters: Vec<Filter>,
    /// The columns to return. Empty means all but `_id` and `_expires`.
    pub columns: Vec<String>,
    /// From the highest key down; `from` and `to` keep their meaning.
    pub reverse: bool,
    /// Any order will do, which is faster on a hash table.
    pub unordered: bool,
    /// The most rows to return.
    pub limit: Option<u64>,
    /// The most rows to fetch at a time.
    pub page_size: Option<u32>,
    /// A [`Page::cursor`](crate::Page::cursor) to go on from.
    pub after: Option<String>,
    pub(super) snapshot: Option<Snapshot>,
}

impl Scan {
    pub(crate) fn has_snapshot(&self) -> bool {
        self.snapshot.is_some()
    }

    /// Fixes one more leading column of the key.
    pub fn equal(mut self, value: impl Into<Value>) -> Self {
        self.equal.push(value.into());
        self
    }

    /// Keeps the rows whose next key column, after those fixed by `equal`, begins with `start`.
    pub fn prefix(self, start: impl Into<Value>) -> Self {
        Self {
            prefix: Some(start.into()),
            ..self
        }
    }

    /// Extends the lower bound by one column.
    pub fn from(mut self, value: impl Into<Value>) -> Self {
        self.from.push(value.into());
        self
    }

    /// Extends the upper bound by one column.
    pub fn to(mut self, value: impl Into<Value>) -> Self {
        self.to.push(value.into());
        self
    }

    /// Adds a test that rows must pass.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    /// Stops after this many rows.
    pub fn limit(self, rows: u64) -> Self {
        Self {
            limit: Some(rows),
            ..self
        }
    }

    /// Goes on from the cursor of an earlier [page](crate::Page), of any process. All else but the limit and the
    /// page size must be as it was then.
    pub fn after(self, cursor: impl Into<String>) -> Self {
        Self {
            after: Some(cursor.into()),
            ..self
        }
    }

    /// Reads `snapshot`, and holds it until the scan is over.
    pub fn at(self, snapshot: &Snapshot) -> Self {
        Self {
            snapshot: Some(snapshot.clone()),
            ..self
        }
    }
}
