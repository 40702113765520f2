//! The files of a backup, as docs/formats.md specifies them.
//!
//! The manifest carries its own checksum and that of every piece, so damage to any file is found
//! when it is read. Field names here are stored in the manifest, and must not change.

pub(super) mod definition;
pub(super) mod function;
pub(super) mod manifest;
pub(super) mod piece;
pub(super) mod view;
