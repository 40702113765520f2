//! How long things last: a row, by its time to live, and a table's history of changes.
//!
//! A row's expiry is the hidden column `_expires`. A table gets that column when it first needs it,
//! so one whose rows never expire pays nothing.

use std::time::Duration;

use super::{Added, Column};
use crate::{Error, Result, Type, Value, limits};

/// The time at which a row is gone, or NULL.
pub const EXPIRY_COLUMN: &str = "_expires";
/// The table whose rows are the places in the queues of locks. Its key is `name text, fence int`.
pub const LOCK_TABLE: &str = "withy_locks";

/// Where a table has [`EXPIRY_COLUMN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpiryColumn {
    /// How many of the spec's columns come before it.
    pub position: usize,
    /// The version of the definition that added it. `None` if it was there from the start.
    pub added_version: Option<u32>,
}

impl ExpiryColumn {
    pub(super) fn column(self) -> Column {
        let mut column = Column::new(EXPIRY_COLUMN, Type::Timestamp);
        column.added = self.added_version.map(|version| Added {
            version,
            fill: Value::Null,
            catalog_number: 0,
        });
        column
    }
}

/// How long a table's changes are kept for watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum History {
    /// Not at all, until the table is watched.
    #[default]
    Auto,
    /// For 24 hours, because it was watched. It returns to `Auto` when nobody has watched for so
    /// long. Only the cluster sets this.
    Watched,
    /// For this long, watched or not.
    Kept(Duration),
    /// Not at all, and a watch is refused.
    Off,
}

impl History {
    /// `None` if no changes are kept.
    pub fn keep(self) -> Option<Duration> {
        match self {
            Self::Auto | Self::Off => None,
            Self::Watched => Some(limits::WATCHED_HISTORY),
            Self::Kept(keep) => Some(keep),
        }
    }

    pub(super) fn check(self) -> Result<()> {
        let allowed = Duration::from_secs(1)..=limits::LONGEST_TTL;
        if self.keep().is_some_and(|keep| !allowed.contains(&keep)) {
            return Err(Error::invalid(
                "a history must be kept for between 1 second and 100 years",
            ));
        }
        Ok(())
    }
}

/// Refuses a time to live that is zero or absurd.
pub fn check_ttl(ttl: Duration) -> Result<Duration> {
    if !(Duration::from_millis(1)..=limits::LONGEST_TTL).contains(&ttl) {
        return Err(Error::invalid(
            "a time to live must be between 1 ms and 100 years",
        ));
    }
    Ok(ttl)
}
