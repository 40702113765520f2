//! `withy lock`: runs a command while a named lock is held, and ends it if the lock is lost.

mod command;
mod job;
mod processes;

pub use command::{Args, run};
