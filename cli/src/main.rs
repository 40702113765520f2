//! The `withy` command: it runs a node, and is a client of any cluster.
//!
//! Results go to stdout. Progress, notices and errors go to stderr.
//!
//! Each module uses only those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `output` | Tables, JSON, CSV and progress bars |
//! | `exit` | Failures, exit statuses and signals |
//! | `reports` | The printed forms of the cluster's answers |
//! | `flags` | The flags that several commands share |
//! | `wait` | Polling until the cluster reaches some state |
//! | `commands` | One module for each command |
//! | `command_line` | Parsing the arguments |
//!
//! The doc comments on clap's structs, fields and variants are the text of `--help`. Notes for
//! developers on those items are plain `//` comments.

mod command_line;
mod commands;
mod exit;
mod flags;
mod output;
mod reports;
mod wait;

use std::process::ExitCode;

use clap::CommandFactory;

use crate::command_line::Arguments;
use crate::commands::Command;
use crate::exit::Failure;
use crate::flags::Context;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Arguments { command, context } = match Arguments::read() {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    match run(command, &context) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(context.output),
    }
}

fn run(command: Command, context: &Context) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command.run(context, Arguments::command));
    // Dropping the runtime would wait for a thread that is blocked on stdin.
    runtime.shutdown_background();
    outcome
}
