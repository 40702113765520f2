//! The retry policy: whether a failed request is sent again, where to, and after what pause.
//!
//! This module only decides, and does no I/O. The one loop that sends and sleeps is
//! [`Connection::call_as`](crate::connection::Connection::call_as).
//!
//! A write keeps its request id through every attempt, which makes it idempotent. Once an attempt
//! may have been applied, the write is *in doubt*: it is never reported as surely not applied, and
//! it is repeated only while groups still remember the id.

mod backoff;
mod classify;
mod state;

pub(crate) use backoff::ConflictBackoff;
pub(crate) use classify::{Effect, attempt_error, is_recorded, is_transient, may_run_again};
pub(crate) use state::{CallKind, RetryState, UNBOUNDED};
