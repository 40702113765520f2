//! Writes at a group's leader, and two-phase commit across groups.
//!
//! A write within one group is one log entry. So is one that changes a global index, if the group
//! holds all of that. Any other transaction or write to a table with a global index needs more
//! groups. The group of its first key, the *home*, then coordinates:
//!
//! 1. **Prepare.** Each key in another group is locked by an *intent*, which holds the new value.
//! 2. **Commit.** One entry in the home's log applies the home's own writes and stores the
//!    *transaction record*. That entry is the commit point, and the client is answered after it.
//! 3. **Resolve.** In the background the intents become rows, and then the record is removed.
//!
//! Whoever meets an intent can ask the home for the transaction's status and resolve the intent, so
//! a coordinator may die at any point. With no record, the transaction has aborted (presumed
//! abort). Conflicts are decided by wait-die, so there is no deadlock. Transactions
//! that queue for one key of a home are [`combined`] into one attempt.
//!
//! An SQL transaction that has scanned rows, or is large, commits as [`guarded`] describes.

mod attempt;
mod combined;
pub(crate) mod conflicts;
mod coordinator;
mod expiry;
mod guarded;
pub(crate) mod holders;
mod index_entries;
mod janitor;
mod participants;
mod resolver;
pub(crate) mod steps;
mod writer;

pub(crate) use self::attempt::UNSTAGE_TIME;
pub(crate) use self::expiry::{Expirer, Sweeper};
pub(crate) use self::janitor::Janitor;
pub(crate) use self::resolver::IntentResolver;
pub(crate) use self::writer::Writer;
