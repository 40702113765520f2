//! CREATE, ALTER and DROP as tools for PostgreSQL write them, respelled as withy takes them.

use super::words::{Edits, Word, closing, plain_words, span_of};
use crate::failure::Outcome;

/// Options that only say how PostgreSQL lays rows out.
const STORAGE_HINTS: [&str; 5] = [
    "fillfactor",
    "autovacuum_",
    "toast",
    "parallel_workers",
    "deduplicate_items",
];

pub(crate) struct Definition {
    pub text: String,
    pub tag: String,
    pub notices: Vec<String>,
    /// All that may be the name of a table, in lower case.
    pub names: Vec<String>,
    /// Whether it reads rows by a query.
    pub has_query: bool,
}

/// For a type that no column has: how many words spell it, the nearest one, and what differs.
fn nearest_type(words: &[&str]) -> Option<(usize, &'static str, &'static str)> {
    Some(match words {
        ["smallint" | "int2" | "int4", ..] => (1, "bigint", "it takes larger values"),
        ["char" | "character" | "bpchar", "(", ..] => {
            (1, "varchar", "its values are not padded with spaces")
        }
        ["timestamp", "without", "time", "zone", ..] => {
            (4, "timestamptz", "its values are read and sent as UTC")
        }
        _ => return None,
    })
}

/// Whether the word at `place` is where a column's type stands.
fn is_type_place(plain: &[&str], words: &[Word], place: usize) -> bool {
    match plain[..place] {
        [.., "(" | ",", _] => words[place].depth == 1,
        [.., "type"] | [.., "add" | "column" | "exists", _] => words[place].depth == 0,
        _ => false,
    }
}

/// Takes the storage hints out of the `WITH (..)` that `words` is.
fn drop_hints(text: &str, words: &[Word], edits: &mut Edits, notices: &mut Vec<String>) {
    let is_hint = |option: &&[Word]| {
        option
            .first()
            .is_some_and(|name| STORAGE_HINTS.iter().any(|it| name.plain.starts_with(it)))
    };
    let options = words[2..words.len() - 1].split(|it| it.plain == "," && it.depth == 1);
    let (hints, kept): (Vec<_>, Vec<_>) = options.partition(is_hint);
    if !hints.is_empty() {
        notices.extend(
            hints
                .iter()
                .map(|it| format!("{} has no effect in withy", it[0].plain)),
        );
        let kept = Vec::from_iter(kept.iter().map(|it| &text[span_of(it)])).join(", ");
        edits.replace(
            words,
            if kept.is_empty() {
                kept
            } else {
                format!("with ({kept})")
            },
        );
    }
}

pub(super) fn parse(text: &str, words: &[Word], mut edits: Edits) -> Outcome<Definition> {
    let plain = plain_words(words);
    let object = plain
        .iter()
        .find(|it| matches!(**it, "table" | "index" | "view"));
    let query_start = words
        .iter()
        .position(|it| it.plain == "as" && it.depth == 0);
    let query_start = query_start.filter(|_| plain[0] == "create");
    let mut notices = Vec::new();
    for place in 0..query_start.unwrap_or(words.len()) {
        if plain[place..].starts_with(&["with", "("]) && words[place].depth == 0 {
            drop_hints(
                text,
                &words[place..=closing(words, place + 1)?],
                &mut edits,
                &mut notices,
            );
        }
        let nearest = nearest_type(&plain[place..]).filter(|_| is_type_place(&plain, words, place));
        if let Some((count, ty, difference)) = nearest.filter(|_| object == Some(&"table")) {
            edits.replace(&words[place..place + count], ty);
            notices.push(format!(
                "{} becomes {ty}: {difference}",
                plain[place..place + count].join(" ")
            ));
        }
    }
    notices.dedup();
    Ok(Definition {
        text: edits.apply(text, words),
        tag: format!("{} {}", plain[0], object.unwrap_or(&"")).to_uppercase(),
        notices,
        names: words.iter().map(|it| it.value.to_lowercase()).collect(),
        has_query: query_start.is_some() && object == Some(&"table"),
    })
}
