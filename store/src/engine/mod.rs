//! The row engine: the ordered map on disk that holds rows and the state of groups.
//!
//! After a crash an engine holds every batch up to some point, each whole, and that point is at or
//! after the last sync. Keys that start with a zero byte are the engine's own.

mod faulty;
mod interface;
mod lsm;
mod options;
mod sled;

pub(crate) use lsm_tree::Slice;

pub(crate) use self::interface::{Batch, Engine, Pairs, View, bounds, delete, put};
pub(crate) use self::lsm::from_lsm_error;
pub(crate) use self::options::open;
pub use self::options::{EngineKind, Options};
pub(crate) use self::sled::wait_for_unlock;
