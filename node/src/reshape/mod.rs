//! The jobs that change a table's shape while it serves. They run on the meta group's leader.
//!
//! A new key, partitioning or type is made as online schema changes are elsewhere: copy, replay, swap.
//!
//! 1. Every group keeps the table's changes from some tick on, as for a watch.
//! 2. The job [copies](copy) the rows that are no newer than that tick into a *shadow* table, and has
//!    its indexes built.
//! 3. It [replays](replay) the later changes, until little is left.
//! 4. It freezes the table, replays the rest, and [swaps](swap) the two.
//!
//! So a client's write costs only an entry in the history, and never fails for the shadow's sake. A NOT
//! NULL or a check takes the same steps with no shadow, and only tests each row.
//!
//! The last write to a key of the shadow is always a put of a row as its source still has it, or a
//! delete. So the shadow can lack a row, if two shared a key, but holds no wrong one. Most such pairs are
//! seen as they meet, and comparing the counts of the two tables before the swap finds the rest.
//!
//! Each step can be taken again from its checkpoint. Whoever takes a job over gives the shadow a new
//! version first, which fences off the writes of its predecessor.

mod copy;
mod driver;
mod replay;
mod swap;
mod trim;
mod work;

pub(crate) use self::driver::Reshaper;
pub(crate) use self::trim::Trimmer;
pub(crate) use self::work::Parts;
