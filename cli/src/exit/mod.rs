//! The ways in which a command ends early: a failure, with its message and exit status, or a
//! signal.

mod failure;
mod signals;

pub use failure::Failure;
pub use signals::Signals;
