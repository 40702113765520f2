//! Clusters of real processes on loopback, and ways to measure them, for every example here.
//!
//! Dropping a cluster kills its processes and then removes its folder.

#![allow(dead_code, unused_imports, reason = "each example uses a part of this")]

mod figures;
pub mod idle;
pub mod load;
pub mod memory;
mod process;
pub mod rest;
pub mod table;
mod withy;

pub use figures::{Figures, rounded};
pub use process::{Process, free_addresses, until_interrupted, wait_for};
pub use withy::Withy;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;
