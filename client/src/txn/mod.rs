//! One-shot transactions: conditions, reads and writes over any keys of any tables, all at one
//! instant or not at all.
//!
//! A transaction is one request, and a node runs its two-phase commit. The client holds no locks.

mod builder;
mod commit;
mod modify;

pub use builder::Txn;
pub use commit::TxnOutcome;
pub(crate) use commit::commit;
pub(crate) use modify::modify;
