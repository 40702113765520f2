//! The root of the command line, and the printing of help and usage errors.

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};

use super::settings;
use crate::commands::Command;
use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::negative_numbers::{allow_negative_numbers, escape_numbers};
use crate::output::Output;

const EPILOGUE: &str = "\
Try `withy demo` for a tour, or `withy start` for a store of your own.

Exit status: 0 done; 1 the answer is no; 2 bad usage or input; 3 cluster unavailable or outcome \
unknown;
4 not allowed.";

#[derive(clap::Parser)]
#[command(name = "withy", version, about, after_help = EPILOGUE, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten)]
    pub context: Context,
}

impl Arguments {
    /// Reads this process's arguments. Help and usage errors are printed here, and give the exit
    /// status.
    pub fn read() -> Result<Self, ExitCode> {
        let words = escape_numbers(std::env::args_os().collect());
        Self::parse(words.clone()).map_err(|error| report(&error, &words))
    }

    /// `withy start` is parsed twice: once to see which flags were typed, and again with the others
    /// added from its settings.
    fn parse(mut words: Vec<OsString>) -> Result<Self, clap::Error> {
        let command = allow_negative_numbers(Self::command());
        let mut matches = command.clone().try_get_matches_from(&words)?;
        if let Some(start) = command.find_subcommand("start")
            && let Some(typed) = matches.subcommand_matches("start")
        {
            let more = settings::flags(start, typed)
                .map_err(|why| clap::Error::raw(ErrorKind::InvalidValue, format!("{why}\n")))?;
            words.extend(more);
            matches = command.try_get_matches_from(words)?;
        }
        Self::from_arg_matches(&matches)
    }
}

/// Prints a usage error, or the help or version that clap also returns as an error. Returns the
/// exit status.
fn report(error: &clap::Error, words: &[OsString]) -> ExitCode {
    if error.use_stderr() && asks_for_json(words) {
        // The first paragraph holds the cause. Tips and the usage follow it.
        let text = error.to_string();
        let mut paragraphs = text.trim_start_matches("error: ").split("\n\n");
        let cause = paragraphs.next().unwrap_or_default();
        let one_line = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        return Failure::usage(one_line).report(Output::Json);
    }
    error.print().ok();
    ExitCode::from(if error.use_stderr() { 2u8 } else { 0 })
}

/// Whether `--output json` is given. It looks at the raw words, since a command line that was
/// refused has no parsed flags.
fn asks_for_json(words: &[OsString]) -> bool {
    let flags = words.split(|word| word == "--").next().unwrap_or_default();
    flags.iter().any(|word| word == "--output=json")
        || flags
            .windows(2)
            .any(|pair| pair[0] == "--output" && pair[1] == "json")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn the_commands_are_well_formed() {
        allow_negative_numbers(Arguments::command()).debug_assert();
    }

    #[test]
    fn negative_numbers_are_values() {
        for line in [
            "withy get --table t -1 -2.5 -.5 -1e-3 -Infinity --output json",
            "withy put -1 -1e-3",
            "withy scan --eq -1 --from -1e-3 --to -.5 --count",
            "withy table create t --columns x --split-at -Infinity --split-at -1",
            "withy partition split --table t --at -1 --at -1e-3 --output json",
        ] {
            let command = allow_negative_numbers(Arguments::command());
            assert!(
                command
                    .try_get_matches_from(escape_numbers(words(line)))
                    .is_ok(),
                "{line}"
            );
        }
    }

    #[test]
    fn json_is_asked_for_only_by_the_flag() {
        assert!(asks_for_json(&words("withy nonsense --output json")));
        assert!(asks_for_json(&words("withy --output=json")));
        assert!(!asks_for_json(&words("withy put -- --output json")));
    }
}
