//! Clusters of real processes on loopback, for every example here.
//!
//! Dropping a cluster kills its processes and then removes its folder.

#![allow(dead_code, reason = "each example uses a part of this")]

mod process;
mod withy;

pub use process::{Process, interrupted, wait_for};
pub use withy::Withy;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
