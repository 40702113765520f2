//! Reaching a Raft group from any node.
//!
//! The [`Router`] makes *one attempt* at a call, to its best guess of the group's leader. The macro
//! [`retry!`] is the loop around attempts, and [`RetryState`] decides whether and when it goes on.
//! The rest of this module are the calls that every later layer needs: reading and changing the
//! cluster's state, asking nodes how they are, and telling the time.

mod clocks;
mod greeter;
mod meta;
mod reports;
mod retry;
mod router;

use withy_model::Error;

pub(crate) use self::clocks::{Clocks, needs_time};
pub(crate) use self::greeter::Greeter;
pub(crate) use self::meta::MetaClient;
pub(crate) use self::reports::Reports;
pub(crate) use self::retry::{AttemptError, RetryState, retry};
pub(crate) use self::router::{LocalReplicas, Router};

/// The error for a reply of another kind or length than its call asks for.
pub(crate) fn mismatched() -> Error {
    Error::internal("a leader's reply does not match its request")
}
