//! Writes results to stdout, and progress and notices to stderr.
//!
//! Every write of a result returns its error, so that a closed pipe ends a command quietly. Text
//! for people has its control characters escaped, so stored data cannot send escape sequences to
//! the terminal.

mod grid;
pub mod progress;
mod results;
mod text;

pub use results::{Output, Rows, set_guard};
pub use text::{counted, duration, line, paragraph, percent, printable};
