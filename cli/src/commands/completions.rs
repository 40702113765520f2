//! `withy completions`: the script with which a shell completes commands and flags.

use std::io::{self, Write};

use clap_complete::Shell;

use crate::exit::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// The shell that is to load it
    shell: Shell,
}

/// `definition` is that of the whole command line.
pub fn run(args: Args, mut definition: clap::Command) -> Result<(), Failure> {
    // The script is buffered, since the generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut definition, "withy", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
