//! The engine on sled.
//!
//! sled 0.34 keeps a page of over a quarter of a segment in a file of its own, which it never
//! syncs, and it deletes the page's old file at once. A crash then loses rows that were synced long
//! ago. So segments are large here and values are [cut into chunks](chunks), which keeps every page
//! in sled's one file.

mod backwards;
mod chunks;
mod engine;
mod files;
mod views;

pub(crate) use self::engine::Sled;
pub(crate) use self::files::wait_for_unlock;
