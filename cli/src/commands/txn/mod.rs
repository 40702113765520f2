//! `withy txn`: runs a transaction that is written as JSON. Its answer is JSON too, whatever
//! `--output` says.

mod command;
mod script;

pub use command::{Args, run};
