//! The `regexp_*` functions. Each takes the text first and the pattern second.

use datafusion::common::exec_err;
use datafusion::error::Result;
use regex::{Captures, Match, Regex};

use super::overloads::SqlType::{AnyAsText, Bool, Int, List, Text};
use super::overloads::{Overload, TextFunction};
use super::regex_flags::Flags;
use super::rows::{LONG_BYTES, Row, Value, append, non_negative};
use super::substrings::split;
use crate::work_limits::check_cancelled;

pub(super) const REGEXP_LIKE: &str = "regexp_like";

pub(super) fn definitions() -> [TextFunction; 6] {
    let replacing = [
        Overload::new(&[AnyAsText, AnyAsText, AnyAsText, Text], Text, replace).requiring(3),
        Overload::new(&[Text, Text, Text, Int, Int, Text], Text, replace_from).requiring(4),
    ];
    let locating = [
        Overload::new(
            &[AnyAsText, AnyAsText, Int, Int, Int, Text, Int],
            Int,
            instr,
        )
        .requiring(2),
        // DataFusion's signature, which cannot ask for the end of the match.
        Overload::new(&[AnyAsText, AnyAsText, Int, Int, Text, Int], Int, |row| {
            locate(row, 4, false)
        })
        .requiring(5),
    ];
    let extracting = Overload::new(&[Text, Text, Int, Int, Text, Int], Text, substr)
        .requiring(2)
        .nullable();
    [
        regexp_like(),
        TextFunction::new(
            "regexp_match",
            &[Overload::new(&[AnyAsText, AnyAsText, Text], List, groups)
                .requiring(2)
                .nullable()],
        ),
        TextFunction::new(
            "regexp_count",
            &[Overload::new(&[AnyAsText, AnyAsText, Int, Text], Int, count).requiring(2)],
        ),
        TextFunction::new("regexp_replace", &replacing),
        TextFunction::new("regexp_instr", &locating),
        TextFunction::new("regexp_substr", &[extracting]),
    ]
}

pub(super) fn regexp_like() -> TextFunction {
    TextFunction::new(
        REGEXP_LIKE,
        &[Overload::new(&[Text, Text, Text], Bool, is_match).requiring(2)],
    )
    .with_like(as_like)
}

/// The LIKE pattern for a regular expression that is plain text, with or without anchors.
fn as_like(constants: &[&str]) -> Option<String> {
    let &[pattern] = constants else { return None };
    let (before, rest) = pattern
        .strip_prefix('^')
        .map_or(("%", pattern), |rest| ("", rest));
    let (plain, after) = rest
        .strip_suffix('$')
        .map_or((rest, "%"), |plain| (plain, ""));
    let is_plain = plain
        .chars()
        .all(|it| it.is_alphanumeric() || " !\"#&',-/:;<=>@".contains(it));
    is_plain.then(|| format!("{before}{plain}{after}"))
}

fn is_match<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let regex = row.regex(1, Flags::without_global(row.text(2))?)?;
    Ok(Value::Bool(regex.is_match(row.text(0))))
}

/// `regexp_match`: the groups of the first match, or the whole match if the pattern has no group.
fn groups<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let regex = row.regex(1, Flags::without_global(row.text(2))?)?;
    let Some(found) = regex.captures(row.text(0)) else {
        return Ok(Value::Null);
    };
    let skipped = usize::from(found.len() > 1);
    Ok(Value::List(
        found
            .iter()
            .skip(skipped)
            .map(|group| group.map(|it| it.as_str()))
            .collect(),
    ))
}

/// `substring(text from pattern)`.
pub(super) fn first_group<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let regex = row.regex(1, Flags::default())?;
    let found = regex.captures(row.text(0));
    Ok(text_of(
        found.and_then(|found| found.get(usize::from(found.len() > 1))),
    ))
}

fn text_of(found: Option<Match<'_>>) -> Value<'_> {
    found.map_or(Value::Null, |found| Value::Text(found.as_str().into()))
}

/// The matches after the first `skipped` characters. Unlike in `Regex::find_iter`, an empty match
/// may directly follow another match.
///
/// Each search may read all the rest of the text, so the matches end early if the query is
/// cancelled. [`evaluate`](super::rows::evaluate) then fails.
fn matches_after<'t>(
    regex: &Regex,
    text: &'t str,
    skipped: usize,
) -> impl Iterator<Item = Match<'t>> {
    let before = split(text, skipped).0;
    let mut next = (before.chars().count() == skipped).then_some(before.len());
    std::iter::from_fn(move || {
        if text.len() >= LONG_BYTES {
            check_cancelled().ok()?;
        }
        let found = regex.find_at(text, next?)?;
        let end = found.end();
        next = if found.is_empty() {
            text[end..].chars().next().map(|it| end + it.len_utf8())
        } else {
            Some(end)
        };
        Some(found)
    })
}

/// Reads an optional argument whose minimum and default are `least`, as an offset from `least`.
/// `meaning` names it in an error.
fn offset_argument(row: &Row<'_>, index: usize, least: i64, meaning: &str) -> Result<usize> {
    let number = row.optional_int(index).unwrap_or(least);
    if number < least {
        return exec_err!(
            "the {meaning} for a regular expression must be at least {least}, and is {number}"
        );
    }
    Ok(non_negative(number - least))
}

fn count<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let skipped = offset_argument(row, 2, 1, "start")?;
    let regex = row.regex(1, Flags::without_global(row.text(3))?)?;
    Ok(Value::count(
        matches_after(&regex, row.text(0), skipped).count(),
    ))
}

/// The match or group that a call selects. The third argument is the start, the fourth the number
/// of the match, and the one after the flags the number of the group.
fn selected_match<'a>(row: &Row<'a>, flags_index: usize) -> Result<Option<Match<'a>>> {
    let text = row.text(0);
    let skipped = offset_argument(row, 2, 1, "start")?;
    let index = offset_argument(row, 3, 1, "number of the match")?;
    let group = offset_argument(row, flags_index + 1, 0, "number of the group")?;
    let regex = row.regex(1, Flags::without_global(row.text(flags_index))?)?;
    let found = matches_after(&regex, text, skipped).nth(index);
    // In a pattern with no groups, group 1 is the whole match.
    if group == 0 || (group == 1 && regex.captures_len() == 1) {
        return Ok(found);
    }
    if group >= regex.captures_len() {
        return Ok(None);
    }
    Ok(found.and_then(|found| regex.captures_at(text, found.start())?.get(group)))
}

fn substr<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    selected_match(row, 4).map(text_of)
}

fn instr<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    match row.int(4) {
        option @ (0 | 1) => locate(row, 5, option == 1),
        _ => exec_err!(
            "the fifth argument of regexp_instr must be 0 for the start of the match, or 1 for \
             its end"
        ),
    }
}

fn locate<'a>(row: &Row<'a>, flags_index: usize, wants_end: bool) -> Result<Value<'a>> {
    let Some(found) = selected_match(row, flags_index)? else {
        return Ok(Value::count(0));
    };
    let offset = if wants_end {
        found.end()
    } else {
        found.start()
    };
    Ok(Value::count(row.text(0)[..offset].chars().count() + 1))
}

fn replace<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let flags = Flags::default().with(row.text(3))?;
    replaced(row, flags, 0, usize::from(!flags.is_global))
}

fn replace_from<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let skipped = offset_argument(row, 3, 1, "start")?;
    let number = if row.width() > 4 {
        offset_argument(row, 4, 0, "number of the match")?
    } else {
        1
    };
    replaced(row, Flags::default().with(row.text(5))?, skipped, number)
}

/// Replaces the match that has this `number`, counted from 1, or all if that is 0.
fn replaced<'a>(row: &Row<'a>, flags: Flags, skipped: usize, number: usize) -> Result<Value<'a>> {
    let text = row.text(0);
    let template = row.text(2);
    let regex = row.regex(1, flags)?;
    let max_matches = if number == 0 { usize::MAX } else { 1 };
    let mut result = String::new();
    let mut copied = 0;
    let matches = matches_after(&regex, text, skipped);
    for found in matches.skip(number.saturating_sub(1)).take(max_matches) {
        result.push_str(&text[copied..found.start()]);
        copied = found.end();
        if !template.contains('\\') {
            append(&mut result, template)?;
        } else if let Some(captures) = regex.captures_at(text, found.start()) {
            expand(&mut result, template, &captures)?;
        }
    }
    result.push_str(&text[copied..]);
    Ok(Value::Text(result.into()))
}

/// Appends a replacement text, in which `\1` to `\9` are groups, `\&` is the whole match and `\\`
/// is a backslash. Everything else is literal.
fn expand(result: &mut String, template: &str, captures: &Captures<'_>) -> Result<()> {
    let group = |number: u8| {
        captures
            .get(usize::from(number))
            .map_or("", |it| it.as_str())
    };
    let mut rest = template;
    while let Some((plain, after)) = rest.split_once('\\') {
        let (meaning, length) = match after.bytes().next() {
            Some(digit @ b'1'..=b'9') => (group(digit - b'0'), 1),
            Some(b'&') => (group(0), 1),
            Some(b'\\') => ("\\", 1),
            _ => ("\\", 0),
        };
        append(result, plain)?;
        append(result, meaning)?;
        rest = &after[length..];
    }
    append(result, rest)
}
