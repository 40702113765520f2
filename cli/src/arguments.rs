//! Reading the command line. A negative number is a value wherever it stands, never a flag.

use std::convert::Infallible;
use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches};

use crate::commands::Command;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::Output;
use crate::settings;

/// Goes in front of a word that clap would take for a flag. No real argument can hold it.
pub const MARK: &str = "\0";

const EPILOGUE: &str = "\
Try `withy demo` for a tour, or `withy start` for a store of your own.

Exit status: 0 done; 1 the answer is no; 2 bad usage or input; 3 cluster unavailable or outcome unknown;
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
    /// Reads this process's arguments. Help and usage errors are printed here, and give the exit status.
    pub fn read() -> Result<Self, ExitCode> {
        let words = mark_numbers(std::env::args_os().collect());
        Self::parse(words.clone()).map_err(|error| {
            if error.use_stderr() && asks_for_json(&words) {
                let text = error.to_string();
                let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
                return Failure::usage(cause.split_whitespace().collect::<Vec<_>>().join(" ")).report(Output::Json);
            }
            error.print().ok();
            ExitCode::from(if error.use_stderr() { 2u8 } else { 0 })
        })
    }

    fn parse(mut words: Vec<OsString>) -> Result<Self, clap::Error> {
        let command = allow_negative_numbers(Self::command());
        let mut matches = command.clone().try_get_matches_from(&words)?;
        if let Some((start, typed)) = command.find_subcommand("start").zip(matches.subcommand_matches("start")) {
            let more = settings::flags(start, typed);
            words.extend(more.map_err(|why| clap::Error::raw(ErrorKind::InvalidValue, format!("{why}\n")))?);
            matches = command.try_get_matches_from(words)?;
        }
        Self::from_arg_matches(&matches)
    }
}

fn allow_negative_numbers(command: clap::Command) -> clap::Command {
    command
        .mut_args(|arg| if arg.get_action().takes_values() { arg.allow_negative_numbers(true) } else { arg })
        .mut_subcommands(allow_negative_numbers)
}

/// Marks `-.5`, `-1e-3` and `-Infinity`, which clap does not know for numbers, unless they follow a flag.
fn mark_numbers(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut after_flag = false;
    for word in &mut words {
        let text = word.to_str().unwrap_or_default().to_owned();
        let is_odd = |digits: &str| !digits.starts_with(|c: char| c.is_ascii_digit()) || digits.contains(['+', '-']);
        if !after_flag && text.parse::<f64>().is_ok() && text.strip_prefix('-').is_some_and(is_odd) {
            *word = format!("{MARK}{text}").into();
        }
        after_flag = text.starts_with("--") && !text.contains('=');
    }
    words
}

/// The parser of a positional argument that may be a number.
pub fn unmarked(word: &str) -> Result<String, Infallible> {
    Ok(word.strip_prefix(MARK).unwrap_or(word).to_owned())
}

/// Looks at the bare words, since a command line that was refused has no parsed flags.
fn asks_for_json(words: &[OsString]) -> bool {
    let flags = words.split(|word| word == "--").next().unwrap_or_default();
    flags.iter().any(|word| word == "--output=json")
        || flags.windows(2).any(|pair| pair[0] == "--output" && pair[1] == "json")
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
            assert!(command.try_get_matches_from(mark_numbers(words(line))).is_ok(), "{line}");
        }
    }

    #[test]
    fn json_is_asked_for_only_by_the_flag() {
        assert!(asks_for_json(&words("withy nonsense --output json")));
        assert!(asks_for_json(&words("withy --output=json")));
        assert!(!asks_for_json(&words("withy put -- --output json")));
    }
}
