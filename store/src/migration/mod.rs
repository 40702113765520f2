//! Turning a folder of format 1 into format 2, safely against a crash at any point.
//!
//! [`prepare`] writes what is new beside the old, which a binary of format 1 can still open. The
//! caller then marks the folder as format 2, and that is the commit point. Each start after that
//! swaps in whichever new parts are left.
//!
//! | Part | Format 1 | Format 2 |
//! |---|---|---|
//! | `log/` | A fjall database | Append-only files, copied from it |
//! | `rows/` on fjall | A fjall database | Its tree alone, once the journal is flushed into it |
//! | `rows/` on sled | Whole values | Values in chunks, copied from it |

mod database;
mod journals;
mod steps;

pub(crate) use self::steps::finish;
pub use self::steps::prepare;
