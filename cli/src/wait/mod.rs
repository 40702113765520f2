//! Waits until the cluster reaches some state, as `--wait` asks, and shows progress meanwhile.
//!
//! A wait outlasts failing nodes and lost majorities, and has no limit unless `--timeout` is given.
//! Ending one changes nothing in the cluster.

pub mod build;
pub mod drain;
pub mod health;
pub mod job;
mod poll;
