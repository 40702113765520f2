//! What an import tells its caller while it runs.

use withy_model::Table;

/// How many rows pass between two reports of progress.
pub(crate) const PROGRESS_ROWS: u64 = 4_096;

/// One reading of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Choosing the types of a new table.
    Inferring,
    Checking,
    Loading,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// The bytes are those of the file as it is stored, so compressed ones if it is gzipped.
    Progress { stage: Stage, done_bytes: u64, total_bytes: u64 },
    /// A reading of the file that its owner may not expect.
    Notice(String),
    /// The table did not exist, and now does.
    Created(Box<Table>),
}
