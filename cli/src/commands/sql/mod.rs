//! `withy sql`: runs the statements of its argument or of stdin in turn, or a shell on a terminal.

mod command;
mod runner;
mod shell;
mod statements;

pub use command::{Args, run};
