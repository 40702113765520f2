//! The operators, casts and functions that expressions are made of, read from the files in
//! `forms/`.
//!
//! A line is `RESULT TEMPLATE`, and then `=> TEMPLATE` if PostgreSQL must be asked in other words,
//! or `=> ?` if it cannot be asked at all. A result is the name of a [`Kind`], after `~` if its
//! last digits may differ. In a template:
//!
//! | Hole | Is filled with |
//! |---|---|
//! | `{int}`, or another kind | Any expression of that kind |
//! | `{stored int}` | A table's column or a literal. Its sign of zero and its places are certain. |
//! | `{near tame}` | Any expression of that kind, with NULL in place of its one far-out value |
//! | `{bare int}` | A value in quotes with no type, or NULL |
//! | `{'a'\|'b'}` | One of these spellings |
//! | `{1}` | The same as the first hole |
//! | `{over}` | An aggregate's FILTER and OVER, which otherwise go last |
//!
//! PostgreSQL's template must put no hole in a subquery, where a window function would see one row.
//!
//! The kind `any` stands for one kind throughout a line, and `peer` for one that can be compared
//! with it. After an aggregate's result, `!` says that it takes no OVER. After a window function's,
//! it says that ties do it no harm.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use super::kinds::{Kind, ORDERED};

#[derive(Clone, Debug)]
pub enum Hole {
    Expression(Kind),
    Stored(Kind),
    Near(Kind),
    Bare(Kind),
    Peer(Kind),
    OneOf(Vec<String>),
}

#[derive(Clone, Debug)]
pub enum Piece {
    Text(String),
    /// The place of a hole.
    Filling(usize),
    Over,
}

#[derive(Clone, Debug)]
pub struct Form {
    pub result: Kind,
    pub is_approximate: bool,
    pub is_marked: bool,
    pub holes: Vec<Hole>,
    pub withy: Vec<Piece>,
    pub postgres: Equivalent,
    /// How often it should be chosen.
    pub weight: usize,
}

#[derive(Clone, Debug)]
pub enum Equivalent {
    Same,
    Other(Vec<Piece>),
    None,
}

#[derive(Default)]
pub struct Forms {
    pub scalars: Vec<Form>,
    pub aggregates: Vec<Form>,
    pub windows: Vec<Form>,
    /// Of all the files.
    pub text: String,
}

pub static FORMS: LazyLock<Forms> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/query/oracle/forms");
    let mut files: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    let mut forms = Forms::default();
    for file in files {
        let text = fs::read_to_string(&file).unwrap();
        let (list, weight) = match file.file_stem().unwrap().to_str().unwrap() {
            "aggregates" => (&mut forms.aggregates, 1),
            "totals" => (&mut forms.aggregates, 6),
            "windows" => (&mut forms.windows, 1),
            "common" => (&mut forms.scalars, 12),
            _ => (&mut forms.scalars, 1),
        };
        for line in text
            .lines()
            .filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
        {
            list.extend(instances(line).iter().map(|line| Form {
                weight,
                ..parse(line)
            }));
        }
        forms.text.push_str(&text);
    }
    forms
});

/// The line with each kind in place of `any`.
fn instances(line: &str) -> Vec<String> {
    if !line.contains("any}") {
        return vec![line.to_owned()];
    }
    let mut kinds = ORDERED.to_vec();
    kinds.dedup();
    kinds.push(Kind::Interval);
    let instance = |kind: Kind| {
        let name = kind.name();
        let line = line
            .strip_prefix("any")
            .map_or(line.to_owned(), |rest| format!("{name}{rest}"));
        line.replace("any}", &format!("{name}}}"))
            .replace("{peer}", &format!("{{peer {name}}}"))
    };
    kinds.into_iter().map(instance).collect()
}

fn parse(line: &str) -> Form {
    let (result, templates) = line.split_once(' ').unwrap();
    let (withy, postgres) = templates
        .split_once(" => ")
        .map_or((templates, None), |(one, other)| (one, Some(other)));
    let mut holes = Vec::new();
    let withy = pieces(withy.trim(), &mut holes);
    let postgres = match postgres.map(str::trim) {
        None => Equivalent::Same,
        Some("?") => Equivalent::None,
        Some(template) => Equivalent::Other(pieces(template, &mut holes)),
    };
    Form {
        result: kind(result.trim_matches(['~', '!'])),
        is_approximate: result.starts_with('~'),
        is_marked: result.ends_with('!'),
        holes,
        withy,
        postgres,
        weight: 1,
    }
}

fn kind(name: &str) -> Kind {
    Kind::named(name).unwrap_or_else(|| panic!("{name} is no kind"))
}

/// Splits at each `separator` that has no backslash before it.
fn split(text: &str, separators: &[char]) -> Vec<String> {
    let mut parts = vec![String::new()];
    let mut rest = text.chars().peekable();
    while let Some(next) = rest.next() {
        let escaped = if next == '\\' {
            rest.next_if(|after| separators.contains(after))
        } else {
            None
        };
        match escaped {
            None if separators.contains(&next) => parts.push(String::new()),
            _ => parts.last_mut().unwrap().push(escaped.unwrap_or(next)),
        }
    }
    parts
}

fn pieces(template: &str, holes: &mut Vec<Hole>) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for (place, part) in split(template, &['{', '}']).into_iter().enumerate() {
        pieces.push(match part.parse::<usize>() {
            _ if place % 2 == 0 => Piece::Text(part),
            Ok(number) => Piece::Filling(number - 1),
            Err(_) if part == "over" => Piece::Over,
            Err(_) => {
                holes.push(hole(&part));
                Piece::Filling(holes.len() - 1)
            }
        });
    }
    pieces
}

fn hole(text: &str) -> Hole {
    match (split(text, &['|']), text.split_once(' ')) {
        (options, _) if options.len() > 1 => Hole::OneOf(options),
        (_, Some(("stored", name))) => Hole::Stored(kind(name)),
        (_, Some(("near", name))) => Hole::Near(kind(name)),
        (_, Some(("bare", name))) => Hole::Bare(kind(name)),
        (_, Some(("peer", name))) => Hole::Peer(kind(name)),
        _ => Hole::Expression(kind(text)),
    }
}
