//! Makes a negative number a value wherever it stands, never a flag.
//!
//! clap accepts the plain forms, such as `-1` and `-2.5`. The others are escaped with a prefix
//! before clap sees them, and the arguments that may be numbers take it off again.

use std::convert::Infallible;
use std::ffi::OsString;

/// Goes in front of a word that clap would take for a flag. No real argument can hold a NUL byte.
pub const ESCAPE: &str = "\0";

/// Lets every argument that takes a value take a negative number, in all subcommands.
pub fn allow_negative_numbers(command: clap::Command) -> clap::Command {
    command
        .mut_args(|arg| {
            if arg.get_action().takes_values() {
                arg.allow_negative_numbers(true)
            } else {
                arg
            }
        })
        .mut_subcommands(allow_negative_numbers)
}

/// Escapes the negative numbers that clap would take for flags, unless they follow a flag as its
/// value.
pub fn escape_numbers(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut after_flag = false;
    for word in &mut words {
        let text = word.to_str().unwrap_or_default().to_owned();
        if !after_flag && needs_escape(&text) {
            *word = format!("{ESCAPE}{text}").into();
        }
        after_flag = text.starts_with("--") && !text.contains('=');
    }
    words
}

/// Whether `word` is a negative number in a form that clap does not recognize, such as `-.5`,
/// `-1e-3` or `-Infinity`.
fn needs_escape(word: &str) -> bool {
    let Some(unsigned) = word.strip_prefix('-') else {
        return false;
    };
    let is_plain =
        unsigned.starts_with(|c: char| c.is_ascii_digit()) && !unsigned.contains(['+', '-']);
    !is_plain && word.parse::<f64>().is_ok()
}

/// The value parser for a positional argument that may be a number.
pub fn unescape(word: &str) -> Result<String, Infallible> {
    Ok(word.strip_prefix(ESCAPE).unwrap_or(word).to_owned())
}

#[cfg(test)]
mod tests {
    use super::needs_escape;

    #[test]
    fn only_numbers_that_clap_would_miss_are_escaped() {
        for word in ["-.5", "-1e-3", "-Infinity"] {
            assert!(needs_escape(word), "{word}");
        }
        for word in ["-1", "-2.5", ".5", "-t", "-", "--table"] {
            assert!(!needs_escape(word), "{word}");
        }
    }
}
