//! Tokenizes PostgreSQL's template patterns for dates and times, such as `YYYY-MM-DD"T"HH24:MI`.
//!
//! PostgreSQL copies a letter that starts no field. Here that is an error, so that a field which
//! withy lacks, or a suffix such as `th`, is never taken for plain text.

use datafusion::common::exec_err;
use datafusion::error::Result;

/// The longest pattern. It bounds the text that formatting one batch of rows can make.
const PATTERN_BYTES: usize = 4 << 10;

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

/// The names of the fields. Each comes before its own prefixes, so the first match is the longest.
const FIELDS: &str = "YYYY YYY YY Y,YYY Y IYYY IYY IY IW IDDD ID I Q MONTH MON MM \
    DAY DY DDD DD D WW W J CC HH24 HH12 HH MI SSSSS SSSS SS MS US AM PM TZH TZM TZ OF";

#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// The name in upper case.
    pub name: &'static str,
    /// The name as the pattern has it. Its letter case decides that of the output.
    pub written: &'a str,
    /// False after the prefix FM (fill mode).
    pub is_padded: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Field(Field<'a>),
    Plain(char),
    Quoted(char),
}

/// Tokenizes `pattern`. `function` names the caller in error messages.
pub(super) fn tokens<'a>(pattern: &'a str, function: &str) -> Result<Vec<Token<'a>>> {
    if pattern.len() > PATTERN_BYTES {
        return exec_err!("{function} takes a pattern of at most {PATTERN_BYTES} bytes");
    }
    let mut tokens = Vec::new();
    let mut is_quoted = false;
    let mut rest = pattern.chars();
    loop {
        let here = rest.as_str();
        match rest.next() {
            None => return Ok(tokens),
            Some('"') => is_quoted = !is_quoted,
            Some('\\') if is_quoted => tokens.push(Token::Quoted(rest.next().unwrap_or('\\'))),
            Some('\\') if rest.as_str().starts_with('"') => {
                tokens.extend(rest.next().map(Token::Plain))
            }
            Some(other) if is_quoted => tokens.push(Token::Quoted(other)),
            Some('%')
                if rest
                    .as_str()
                    .starts_with(|it: char| it.is_ascii_alphabetic()) =>
            {
                return exec_err!(
                    "{function} takes patterns such as YYYY-MM-DD; for those with %, use \
                     date_format"
                );
            }
            Some(letter) if letter.is_ascii_alphabetic() => {
                let Some((field, after)) = split_field(here) else {
                    let word: String = here
                        .chars()
                        .take_while(char::is_ascii_alphanumeric)
                        .collect();
                    return unsupported(function, &word);
                };
                tokens.push(Token::Field(field));
                rest = after.chars();
            }
            Some(other) => tokens.push(Token::Plain(other)),
        }
    }
}

pub(super) fn unsupported<T>(function: &str, word: &str) -> Result<T> {
    exec_err!("{function} does not support the pattern {word}; put plain text in double quotes")
}

fn split_field(pattern: &str) -> Option<(Field<'_>, &str)> {
    let unpadded = pattern
        .strip_prefix("FM")
        .or_else(|| pattern.strip_prefix("fm"));
    let pattern = unpadded.unwrap_or(pattern);
    let name = FIELDS.split(' ').find(|name| starts_with(pattern, name))?;
    let (written, rest) = pattern.split_at(name.len());
    let field = Field {
        name,
        written,
        is_padded: unpadded.is_none(),
    };
    Some((field, rest))
}

/// Whether `pattern` starts with the field `name`, in upper or in lower case. The field for the
/// name of a month or a day may also be capitalized.
fn starts_with(pattern: &str, name: &str) -> bool {
    let Some(written) = pattern
        .get(..name.len())
        .filter(|it| it.eq_ignore_ascii_case(name))
    else {
        return false;
    };
    let may_be_capitalized = matches!(name, "MONTH" | "MON" | "DAY" | "DY");
    let mut letters = written.bytes().skip(usize::from(may_be_capitalized));
    written == name || !letters.any(|it| it.is_ascii_uppercase())
}
