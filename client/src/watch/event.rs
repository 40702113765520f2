//! What a watch gives: changes, and marks of its progress.

use withy_model::{Row, Value};

/// One item of a [`Watcher`](crate::Watcher).
#[derive(Clone, Debug, PartialEq)]
pub enum WatchEvent {
    Change(Change),
    Progress(Progress),
}

/// One change to a row, or one initial row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    pub op: Op,
    /// One value for each column of the table's key.
    pub key: Vec<Value>,
    /// The row afterwards, if there is one.
    pub row: Option<Row>,
    /// The row before, if there was one.
    pub old: Option<Row>,
    /// The write's version, which all changes of one transaction share. For an initial row, the
    /// row's.
    pub version: u64,
    /// Whether this is the watch's last change of that transaction. False for an initial row.
    pub last: bool,
    /// A watch [after](crate::Watch::after) it goes on with the next change, on any node.
    pub cursor: String,
}

/// What happened to a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// It was stored or changed.
    Put,
    Delete,
    /// Its time to live ran out.
    Expire,
    /// Nothing: it is a row of the [initial](crate::Watch::initial) snapshot.
    Row,
}

impl Op {
    /// The name in lower case, as the command line prints it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Delete => "delete",
            Self::Expire => "expire",
            Self::Row => "row",
        }
    }
}

/// How far a watch has come. A mark follows each batch of changes, and one comes at least every
/// second while nothing changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// A watch [after](crate::Watch::after) it goes on with the next change, on any node.
    pub cursor: String,
    /// Every change up to this version has been given, and every initial row. It is 0 while initial
    /// rows are to come.
    pub complete_version: u64,
}
