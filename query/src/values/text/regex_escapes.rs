//! The escapes and character classes of PostgreSQL's regular expressions, in the syntax of the
//! `regex` crate.

use datafusion::common::exec_err;
use datafusion::error::Result;

use super::regex_flags::Flags;

const ALNUM: &str = r"[\p{Alphabetic}\p{Nd}]";
const WORD: &str = r"[\p{Alphabetic}\p{Nd}_]";
/// Whitespace, without the no-break spaces and U+0085.
const SPACE: &str = r"[\s--[\x{85}\x{a0}\x{2007}\x{202f}]]";
const UNPRINTABLE: &str = r"[\p{Cc}\p{Cn}\p{Zl}\p{Zp}]";

/// The meaning of an escape, or of a member of a bracket expression.
pub(super) enum Item {
    Character(char),
    Class(String),
    Anchor(&'static str),
}

pub(super) fn invalid<T>(cause: &str) -> Result<T> {
    exec_err!("a regular expression is not valid: {cause}")
}

pub(super) fn from_code_point(digits: &str, radix: u32) -> Result<Item> {
    match u32::from_str_radix(digits, radix)
        .ok()
        .and_then(char::from_u32)
    {
        Some(character) => Ok(Item::Character(character)),
        None => invalid("an escape has a code that no character has"),
    }
}

/// Translates a backslash followed by `letter`.
pub(super) fn escaped(letter: char) -> Result<Item> {
    Ok(match letter {
        'd' => Item::Class("[0-9]".to_owned()),
        'D' => Item::Class("[^0-9]".to_owned()),
        's' => Item::Class(SPACE.to_owned()),
        'S' => Item::Class(format!("[^{SPACE}]")),
        'w' => Item::Class(WORD.to_owned()),
        'W' => Item::Class(format!("[^{WORD}]")),
        'A' => Item::Anchor(r"\A"),
        'Z' | 'z' => Item::Anchor(r"\z"),
        'm' => Item::Anchor(r"\b{start}"),
        'M' => Item::Anchor(r"\b{end}"),
        'y' => Item::Anchor(r"\b"),
        'Y' => Item::Anchor(r"\B"),
        _ => Item::Character(escaped_character(letter)?),
    })
}

fn escaped_character(letter: char) -> Result<char> {
    Ok(match letter {
        'a' => '\x07',
        'b' => '\x08',
        'B' => '\\',
        'e' => '\x1b',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        _ if letter.is_ascii_alphabetic() => {
            return invalid(&format!("\\{letter} is not an escape"));
        }
        _ => letter,
    })
}

/// Translates a class such as `[:alpha:]`, for use within a bracket expression.
pub(super) fn named_class(name: &str, flags: Flags) -> Result<String> {
    Ok(match name {
        "alpha" => format!("[{ALNUM}--[0-9]]"),
        "upper" | "lower" if flags.ignores_case => return named_class("alpha", flags),
        "upper" => r"[\p{Uppercase}\p{Lt}]".to_owned(),
        "lower" => r"[\p{Lowercase}\x{1c5}\x{1c8}\x{1cb}\x{1f2}]".to_owned(),
        "alnum" => ALNUM.to_owned(),
        "word" => WORD.to_owned(),
        "space" => SPACE.to_owned(),
        "cntrl" => r"\p{Cc}".to_owned(),
        "print" => format!("[^{UNPRINTABLE}]"),
        "graph" => format!("[^{UNPRINTABLE}{SPACE}]"),
        "punct" => format!("[^{UNPRINTABLE}{SPACE}{ALNUM}]"),
        "ascii" | "blank" | "digit" | "xdigit" => format!("[:{name}:]"),
        _ => return invalid("a class in [: :] has an unknown name"),
    })
}
