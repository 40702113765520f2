//! The `withy` command: it runs a node, and is a client of any cluster.
//!
//! Results go to stdout. Progress, notices and errors go to stderr.

mod arguments;
mod authority;
mod commands;
mod context;
mod demo;
mod failure;
mod grid;
mod listing;
mod output;
mod progress;
mod querying;
mod reports;
mod script;
mod selection;
mod settings;
mod signals;
mod target;
mod wait;

use std::process::ExitCode;

use crate::arguments::Arguments;
use crate::failure::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Arguments { command, context } = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let outcome = tokio::runtime::Runtime::new().map_err(Failure::from).and_then(|runtime| {
        let outcome = runtime.block_on(command.run(&context));
        // Dropping the runtime would wait for a thread that is blocked on stdin.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(|failure| failure.report(context.output), |()| ExitCode::SUCCESS)
}
