//! `withy completions`: the script with which a shell completes commands and flags.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Arguments;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that is to load it
    shell: Shell,
}

pub fn run(args: Args) -> Result<(), Failure> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Arguments::command(), "withy", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
