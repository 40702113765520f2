//! The rebalance: a plan's steps, carried out over time. The cluster's state holds it as its `Job`.
//!
//! Starting a step is one edit of what its group is wanted to be, committed together with the
//! step's new state. So it happens once, whichever node is the controller. Each step has a test
//! that says when it is done. A move can be rolled back until the new replica votes, and after that
//! it is always finished.

mod advance;
mod lifecycle;
pub(super) mod obstacles;
mod steps;

pub(super) use self::advance::{advance, start_if_due};
pub(crate) use self::lifecycle::{cancel, is_open, is_splitting, pause, resume};
pub(super) use self::lifecycle::{check_none_is_open, start, start_by_hand, state};
