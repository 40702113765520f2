//! What a backup or a restore reports: progress while it runs, and a summary at its end.

/// What a backup or a restore tells its caller while it runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Progress {
    /// `stage` is a few words for people. The count starts again when it changes.
    Rows {
        stage: String,
        done: u64,
        total: Option<u64>,
    },
    /// Something that the operator may not expect.
    Notice(String),
}

/// What was backed up or restored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Identifies this backup among all others.
    pub id: String,
    /// When its snapshot was opened, in RFC 3339.
    pub taken_at: String,
    /// The number of tables, `kv` included.
    pub tables: u64,
    pub indexes: u64,
    pub views: u64,
    pub functions: u64,
    pub rows: u64,
    /// The size of the rows in the backup, compressed.
    pub bytes: u64,
}

/// The caller's callback.
pub(super) type Report<'a> = &'a (dyn Fn(Progress) + Sync);
