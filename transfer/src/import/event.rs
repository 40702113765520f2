//! What an import tells its caller while it runs.

use withy_model::Table;

/// How many rows pass between two reports of progress.
pub(super) const PROGRESS_ROWS: u64 = 4_096;

/// One of an import's passes over the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Choosing the types of a new table.
    Inferring,
    /// Converting every row and looking for duplicate keys, before anything is written.
    Checking,
    /// Reading the table's rows, to find what differs.
    Comparing,
    /// Building the indexes of a table that is replaced.
    Indexing,
    /// Writing the rows.
    Loading,
}

/// What an import passes to its `report` callback.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// How far a pass is. The bytes are those of the file as it is stored, so compressed ones if it
    /// is gzipped.
    Progress {
        stage: Stage,
        done_bytes: u64,
        total_bytes: u64,
    },
    /// The file is read in a way that the user may not expect.
    Notice(String),
    /// The import created a table: a new one, or one that is to replace the old. It is [hidden](Table::is_hidden) until
    /// the import ends, so a caller that cancels the import should
    /// [abandon](withy_client::Client::abandon_table) it.
    Created(Box<Table>),
}
