//! Levels: the versions of what nodes log and send, which make a rolling upgrade possible.
//!
//! A binary speaks its own level and the one before. The cluster rises to a level once every
//! member's binary has it, and until then nothing of that level is logged. Each feature that needs
//! a level is named here.

use crate::{Error, Reason};

/// The level of the first release.
pub const FIRST: u32 = 1;
/// The lowest level that this binary speaks.
pub const OLDEST: u32 = 1;
/// The highest level that this binary speaks.
pub const OWN: u32 = 2;

/// Something that a cluster can do only from some level on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    pub level: u32,
    /// The words for the feature in the error of [`Self::not_reached`].
    name: &'static str,
}

pub const REQUEST_DIGESTS: Feature = Feature {
    level: 2,
    name: "telling two requests under one id apart",
};
pub const MAX_CHARS: Feature = Feature {
    level: 2,
    name: "varchar(n)",
};
pub const CHECKS: Feature = Feature {
    level: 2,
    name: "a CHECK constraint",
};
pub const SERIAL_COLUMNS: Feature = Feature {
    level: 2,
    name: "a serial or identity column",
};
pub const HIDDEN_TABLES: Feature = Feature {
    level: 2,
    name: "hiding a table while it is loaded",
};
/// A replica of level 1 reads JSON's `null` as NULL in these places.
pub const JSON_NULL: Feature = Feature {
    level: 2,
    name: "JSON's null in an update, a condition or a default",
};
pub const ONE_PHASE_INDEXES: Feature = Feature {
    level: 2,
    name: "writing a global index in the log entry of its row",
};
pub const COMBINED_ATTEMPTS: Feature = Feature {
    level: 2,
    name: "committing several transactions in one attempt",
};
/// Below this level a snapshot is opened by two entries in the log of every group.
pub const UNLOGGED_SNAPSHOTS: Feature = Feature {
    level: 2,
    name: "opening a snapshot without the log",
};
pub const INDEX_PARTITIONS: Feature = Feature {
    level: 2,
    name: "naming the partitions of an index",
};
/// Below this level a query runs on its coordinator alone, since a node of level 1 lacks functions
/// that its plan may call.
pub const SQL_FUNCTIONS: Feature = Feature {
    level: 2,
    name: "running a query on several nodes",
};
pub const EXPIRY: Feature = Feature {
    level: 2,
    name: "a time to live",
};
pub const HISTORY: Feature = Feature {
    level: 2,
    name: "a watch or a history",
};
pub const LOCKS: Feature = Feature {
    level: 2,
    name: "a lock",
};

pub const SQL_WRITES: Feature = Feature {
    level: 2,
    name: "UPDATE, DELETE, TRUNCATE, ON CONFLICT, RETURNING or an SQL transaction",
};

pub const ALTER_TABLE: Feature = Feature {
    level: 2,
    name: "changing a table's shape",
};
pub const VIEWS: Feature = Feature {
    level: 2,
    name: "a view",
};
pub const TABLE_TOKENS: Feature = Feature {
    level: 2,
    name: "a token for some tables",
};

/// Below this level a replica of a group with partitions serves reads of the present only as its leader.
pub const FOLLOWER_READS: Feature = Feature {
    level: 2,
    name: "a read with a bound on its staleness",
};
pub const FUNCTIONS: Feature = Feature {
    level: 2,
    name: "a user's function",
};
pub const COMPUTED_INDEXES: Feature = Feature {
    level: 2,
    name: "an index on an expression, or on some rows",
};
/// Below this level a stored answer has only a reason and a message.
pub const ERROR_FIELDS: Feature = Feature {
    level: 2,
    name: "the fields of an error",
};
pub const REPLACE_TABLE: Feature = Feature {
    level: 2,
    name: "replacing a table",
};
pub const RUNNING_QUERIES: Feature = Feature {
    level: 2,
    name: "listing, cancelling or timing out statements",
};
pub const PURGE: Feature = Feature {
    level: 2,
    name: "a purge",
};

impl Feature {
    /// The error for using the feature while the cluster is below its level. `behind` names the
    /// nodes that must still be upgraded.
    pub fn not_reached(self, behind: &[&str]) -> Error {
        let remedy = match behind {
            [] => "every node has it, so try again in a moment".to_owned(),
            names => format!("upgrade {} first", names.join(", ")),
        };
        Error::new(
            Reason::Refused,
            format!(
                "{} needs the cluster at level {}; {remedy}",
                self.name, self.level
            ),
        )
    }
}
