//! [`Watch`]: the bounds and filters of a watch, and where it begins.

use withy_model::{Error, Filter, Result, Value};
use withy_proto::{encode_all, v1};

/// Which changes to watch for. The default is every later change to the table.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Watch {
    /// Whole values of leading columns of the key.
    pub equal: Vec<Value>,
    /// The start of the next column of the key, which is text or bytes.
    pub prefix: Option<Value>,
    /// The lowest values, included, of the columns after `equal`.
    pub from: Vec<Value>,
    /// The values of the columns after `equal` that rows stay below.
    pub to: Vec<Value>,
    /// Tests that a row must all pass before its change, or after it.
    pub filters: Vec<Filter>,
    /// Begin with the rows of one snapshot.
    pub initial: bool,
    /// In place of `initial`: begin after this cursor.
    pub after: Option<String>,
}

impl Watch {
    /// Fixes one more leading column of the key.
    pub fn equal(mut self, value: impl Into<Value>) -> Self {
        self.equal.push(value.into());
        self
    }

    /// Keeps the rows whose next key column, after those fixed by `equal`, begins with `start`.
    pub fn prefix(mut self, start: impl Into<Value>) -> Self {
        self.prefix = Some(start.into());
        self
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

    /// Adds a test. A change is given if its row passes every test before it, or after it.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.filters.push(filter);
        self
    }

    /// First gives the rows of one snapshot, in key order, and then every change after it.
    pub fn initial(mut self) -> Self {
        self.initial = true;
        self
    }

    /// Goes on after the cursor of a [`Change`](crate::Change) or a [`Progress`](crate::Progress).
    pub fn after(mut self, cursor: impl Into<String>) -> Self {
        self.after = Some(cursor.into());
        self
    }

    pub(super) fn into_message(self, table: &str) -> Result<v1::WatchRequest> {
        if self.initial && self.after.is_some() {
            return Err(Error::invalid(
                "a watch begins with initial rows or after a cursor, not both",
            ));
        }
        // The API would take it for no cursor, and skip all that has happened since.
        if self.after.as_deref() == Some("") {
            return Err(Error::invalid("the cursor to watch after is empty"));
        }
        Ok(v1::WatchRequest {
            table: table.to_owned(),
            equal: encode_all(self.equal),
            prefix: self.prefix.map(Into::into),
            from: encode_all(self.from),
            to: encode_all(self.to),
            filters: encode_all(self.filters),
            initial: self.initial,
            after: self.after.unwrap_or_default(),
        })
    }
}
