//! Watches: the changes to a table, in order of version, from a server stream.
//!
//! Each message of the stream ends with a cursor that any node accepts. A stream that breaks is
//! opened again after the last whole message, so no change is skipped or repeated. No task and no
//! queue stand between the stream and its reader: a slow reader holds back its own stream alone, by
//! HTTP/2 flow control.

mod builder;
mod decoder;
mod event;
mod feed;
mod watcher;

pub use builder::Watch;
pub use event::{Change, Op, Progress, WatchEvent};
pub use watcher::Watcher;
