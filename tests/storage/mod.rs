//! What nodes keep on disk: durability through crashes, full and failing disks, large rows, erasure, and the
//! formats of earlier releases.

mod disk;
mod durability;
mod formats;
mod full_disk;
mod large_rows;
#[cfg(feature = "sql")]
mod purge;
