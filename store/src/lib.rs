//! What a node keeps on disk: the row engine, the Raft log, and each group's state machine. No network.
//!
//! An `io::Error` from here is a local fault, after which the node must stop. A refusal is a value.

mod apply;
mod audit;
mod clearing;
mod disk;
mod edition;
mod effect;
mod engine;
#[cfg(feature = "faults")]
pub mod faults;
mod folders;
mod forecast;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod intents;
mod keys;
mod locks;
mod log;
mod machine;
pub mod meta;
pub mod migration;
mod pins;
pub mod raft;
mod read;
mod requests;
mod reset;
mod rows;
mod scan;
mod shape;
mod snapshot;
mod split;
mod store;
mod trial;
mod usage;
mod writes;

pub use disk::{Claim, Disk};
pub use edition::Edition;
pub use effect::digest;
pub use engine::EngineKind;
pub use group::Group;
pub use log::Log;
pub use machine::Machine;
pub use pins::expired;
pub use shape::Shape;
pub use snapshot::{Export, SnapshotData, Spool};
pub use store::{Options, Store};
pub use trial::too_many_rows;

/// The version of a folder's layout.
pub const FORMAT: u32 = 2;

/// The error for stored bytes that withy cannot have written.
fn damaged(what: impl std::fmt::Display) -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, what.to_string())
}

fn decode<M: prost::Message + Default>(bytes: impl bytes::Buf) -> std::io::Result<M> {
    M::decode(bytes).map_err(damaged)
}

#[cfg(test)]
mod tests;

/// Whether a test has planted this bug, to show that its checks find it.
#[cfg(feature = "faults")]
pub fn is_planted(bug: &str) -> bool {
    faults::BUG.as_deref() == Some(bug)
}

#[cfg(not(feature = "faults"))]
#[inline(always)]
pub fn is_planted(_bug: &str) -> bool {
    false
}
