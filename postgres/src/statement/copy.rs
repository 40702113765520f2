//! The COPY statement, with its options in the present syntax or the older one.

use super::words::{Word, closing, plain_words, span_of};
use crate::copy::{Kind, Layout};
use crate::failure::{
    FEATURE_NOT_SUPPORTED, Failure, INVALID_PARAMETER_VALUE, Outcome, SYNTAX_ERROR,
};
use crate::types::text::parse_bool;

pub(crate) struct Copy {
    /// The rows that go out, or the columns that come in.
    pub query: String,
    /// The table that rows come into, as the statement spells it.
    pub into: Option<String>,
    pub layout: Layout,
}

/// Whether `words` are names with `separator` between them.
fn is_list(words: &[Word], separator: &str) -> bool {
    let mut parts = words.split(|it| it.plain == separator);
    parts.all(|it| matches!(it, [word] if word.is_name))
}

fn check_query(words: &[Word]) -> Outcome<()> {
    let is_query = words
        .first()
        .is_some_and(|it| matches!(it.plain.as_str(), "select" | "with" | "values" | "("));
    let writes = |it: &Word| matches!(it.plain.as_str(), "insert" | "update" | "delete");
    if !is_query || words.iter().any(writes) {
        return Err(Failure::unsupported(
            "COPY of a statement other than a plain query",
        ));
    }
    Ok(())
}

pub(super) fn parse(text: &str, words: &[Word]) -> Outcome<Copy> {
    let plain = plain_words(words);
    let is_direction = |it: &Word| it.depth == 0 && matches!(it.plain.as_str(), "from" | "to");
    let direction = words.iter().position(is_direction).filter(|&it| it > 1);
    let direction = direction.ok_or_else(|| {
        Failure::new(
            SYNTAX_ERROR,
            "COPY takes a table, and FROM STDIN or TO STDOUT",
        )
    })?;
    let comes_in = match plain[direction..] {
        ["from", "stdin", ..] => true,
        ["to", "stdout", ..] => false,
        _ => {
            return Err(Failure::new(
                FEATURE_NOT_SUPPORTED,
                r"COPY reaches no file of the server's; use STDIN or STDOUT, as psql's \copy does",
            ));
        }
    };
    let bracket = plain[..direction].iter().position(|it| *it == "(");
    let table = &text[span_of(&words[1..bracket.unwrap_or(direction)])];
    if !table.is_empty() && !is_list(&words[1..bracket.unwrap_or(direction)], ".") {
        return Err(Failure::new(
            SYNTAX_ERROR,
            "COPY takes one table, or a query in brackets",
        ));
    }
    let inner = match bracket {
        Some(start) if closing(words, start)? + 1 == direction => {
            let inner = &words[start + 1..direction - 1];
            if table.is_empty() {
                check_query(inner)?;
            } else if !is_list(inner, ",") {
                return Err(Failure::new(
                    SYNTAX_ERROR,
                    "COPY takes names of columns after its table",
                ));
            }
            &text[span_of(inner)]
        }
        Some(_) => {
            return Err(Failure::new(
                SYNTAX_ERROR,
                "COPY takes FROM or TO after its brackets",
            ));
        }
        None => "*",
    };
    Ok(Copy {
        query: match table {
            "" if comes_in => {
                return Err(Failure::new(
                    SYNTAX_ERROR,
                    "COPY FROM takes a table, not a query",
                ));
            }
            "" => inner.to_owned(),
            _ => format!("select {inner} from {table}"),
        },
        into: comes_in.then(|| table.to_owned()),
        layout: layout_of(&words[direction + 2..])?,
    })
}

/// Each option's name and value, which is empty if it has none.
fn options_of(words: &[Word]) -> Vec<(&str, &str)> {
    let is_filler = |it: &&Word| matches!(it.plain.as_str(), "with" | "as" | "(" | ")" | ",");
    let mut rest = words.iter().filter(|it| !is_filler(it)).peekable();
    let mut options = Vec::new();
    while let Some(name) = rest.next() {
        options.push(match name.plain.as_str() {
            "csv" | "binary" => ("format", name.plain.as_str()),
            flag @ ("header" | "freeze") => (
                flag,
                rest.next_if(|it| parse_bool(&it.value).is_some())
                    .map_or("on", |it| &it.value),
            ),
            other => (other, rest.next().map_or("", |it| &it.value)),
        });
    }
    options
}

fn layout_of(words: &[Word]) -> Outcome<Layout> {
    let options = options_of(words);
    let invalid = |name: &str, value: &str| {
        Failure::new(
            INVALID_PARAMETER_VALUE,
            format!("COPY's {name} cannot be \"{value}\" here"),
        )
    };
    let format = options
        .iter()
        .find(|(name, _)| *name == "format")
        .map_or("text", |it| it.1);
    let kind = match format.to_lowercase().as_str() {
        "text" => Kind::Text,
        "csv" => Kind::Csv,
        "binary" => Kind::Binary,
        _ => return Err(invalid("format", format)),
    };
    let mut layout = Layout::new(kind);
    let mut escape = None;
    for (name, value) in options {
        // In the text format these would be taken for escapes.
        let is_ambiguous = |byte: u8| {
            kind == Kind::Text
                && (byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"\\.".contains(&byte))
        };
        match (name, value.as_bytes(), kind) {
            ("format" | "freeze", ..) => {}
            ("encoding", ..) if value.replace('-', "").eq_ignore_ascii_case("utf8") => {}
            (_, [b'\n' | b'\r'], _) | (_, _, Kind::Binary) => return Err(invalid(name, value)),
            ("header", ..) => layout.has_header = parse_bool(value) == Some(true),
            ("null", ..) => value.clone_into(&mut layout.null),
            ("delimiter", &[byte], _) if !is_ambiguous(byte) => layout.delimiter = byte,
            ("quote", &[byte], Kind::Csv) => layout.quote = byte,
            ("escape", &[byte], Kind::Csv) => escape = Some(byte),
            ("delimiter" | "quote" | "escape" | "encoding", ..) => {
                return Err(invalid(name, value));
            }
            _ => {
                return Err(Failure::unsupported(format_args!(
                    "COPY's option {}",
                    name.to_uppercase()
                )));
            }
        }
    }
    layout.escape = escape.unwrap_or(layout.quote);
    if layout.null.as_bytes().contains(&layout.delimiter)
        || (kind == Kind::Csv && layout.delimiter == layout.quote)
    {
        return Err(invalid(
            "delimiter",
            &char::from(layout.delimiter).to_string(),
        ));
    }
    Ok(layout)
}
