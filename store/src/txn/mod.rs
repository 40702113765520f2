//! A group's steps in two-phase commit, as they are applied from its log.
//!
//! An *attempt* is one try of a transaction. The other groups first [`prepare`] it: they lock its
//! keys with *intents*, which hold what it would write. The group of its *home* key then
//! [writes the transaction record](record_commit), and that is the commit point. Last, each intent
//! is [resolved](resolve) into a row or dropped, and the record is [forgotten](forget). An attempt
//! that has no record and is not running was aborted (presumed abort).
//!
//! Each step can arrive twice, and late. A repeated prepare leaves the first intent as it is. One
//! that comes after its intent was resolved gets a tick above the commit's, and so is dropped.
//!
//! A write whose rows and index entries all lie in one group takes none of these steps, and commits
//! in [one phase](plan_entries). A large one [stages](stage) its rows under locks on whole tables.

mod conflicts;
mod guards;
mod handover;
mod intents;
mod one_phase;
mod record;
mod staging;
mod turns;

pub use self::conflicts::is_bare;
pub(crate) use self::conflicts::unlocked_targets;
pub(crate) use self::guards::{guards_hold, intents_in_guards};
pub(crate) use self::handover::{SplitChild, hand_over};
pub(crate) use self::intents::{prepare, resolve};
pub(crate) use self::one_phase::{EntryPlan, plan_entries};
pub(crate) use self::record::{forget, inquire, record_commit, record_last_turn};
pub(crate) use self::staging::{stage, unstage};
