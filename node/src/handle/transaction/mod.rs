//! An SQL transaction at the level of keys and rows: what it has read, what it will write, and its
//! commit. It knows no SQL.
//!
//! It reads at one snapshot, keeps its writes in this node's memory, and commits on the condition
//! that what it read still holds. Nothing else is needed for safety. The [queues for rows](queue)
//! save retries, and [locks on tables](staged) let a large transaction finish.

mod claims;
mod commit;
mod queue;
mod reads;
mod rows;
mod staged;
mod state;
mod unique;
mod validation;
mod writes;

use withy_model::{Error, Reason};

pub use self::commit::Receipt;
pub use self::reads::{Scanned, StatementReads};
pub use self::state::{Transaction, Wait};
pub use self::writes::{Delta, NewRow, TableWrites, WriteSet, is_large, term_of};

/// Why a statement of a transaction did not get to its end.
#[derive(Debug)]
pub enum Setback {
    Failed(Error),
    /// The transaction has moved on to a later snapshot or catalog. The statement is to start again.
    Again,
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// The error for a transaction that has lost to another.
pub fn conflict(why: impl std::fmt::Display) -> Error {
    let message = format!("{why}; nothing is written, so run the transaction again");
    Error::new(Reason::SerializationFailure, message)
}

fn stale_read() -> Error {
    conflict("another transaction has changed a row that this one read")
}

fn reshaped(table: &withy_model::Table) -> Error {
    conflict(format_args!("table {} has changed its shape", table.name()))
}
