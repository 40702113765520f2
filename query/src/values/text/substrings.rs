//! Functions that measure text or bytes, search them, or take a part of them. Positions count from
//! 1.

use datafusion::common::exec_err;
use datafusion::error::Result;

use super::overloads::SqlType::{AnyAsText, Bytes, Int, Text};
use super::overloads::{Overload, TextFunction};
use super::regexp::first_group;
use super::rows::{Row, Value, non_negative};

pub(super) fn definitions() -> Vec<TextFunction> {
    let characters = Overload::new(&[AnyAsText], Int, |row| {
        Ok(Value::count(row.text(0).chars().count()))
    });
    let bytes = Overload::new(&[Bytes], Int, |row| Ok(Value::count(row.bytes(0).len())));
    let text_bytes = Overload::new(&[Text], Int, |row| Ok(Value::count(row.text(0).len())));
    let bits = Overload::new(&[Bytes], Int, |row| {
        Ok(Value::count(8 * row.bytes(0).len()))
    });
    let text_bits = Overload::new(&[Text], Int, |row| Ok(Value::count(8 * row.text(0).len())));
    let of_text = Overload::new(&[Text, Int, Int], Text, substring).requiring(2);
    let of_bytes = Overload::new(&[Bytes, Int, Int], Bytes, substring_bytes).requiring(2);
    let by_regex = Overload::new(&[Text, Text], Text, first_group).nullable();
    let by_similar = Overload::new(&[Text, Text, Text], Text, |_| {
        exec_err!(
            "substring with a pattern of SIMILAR TO is not supported: write substring(text from \
             'regex')"
        )
    });
    let parameters = ["str", "start_pos", "length"];
    let positions = [
        Overload::new(&[Text, Text], Int, position),
        Overload::new(&[Bytes, Bytes], Int, position_bytes),
    ];
    let overlays = [
        Overload::new(&[Text, Text, Int, Int], Text, overlay).requiring(3),
        Overload::new(&[Bytes, Bytes, Int, Int], Bytes, overlay_bytes).requiring(3),
    ];
    vec![
        TextFunction::new("length", &[characters, bytes]),
        TextFunction::new("char_length", &[characters]),
        TextFunction::new("character_length", &[characters]),
        TextFunction::new("octet_length", &[text_bytes, bytes]),
        TextFunction::new("bit_length", &[text_bits, bits]),
        TextFunction::new("substr", &[of_text, of_bytes]).with_parameters(&parameters),
        TextFunction::new("substring", &[of_text, of_bytes, by_regex, by_similar])
            .with_parameters(&parameters),
        TextFunction::new("left", &[Overload::new(&[AnyAsText, Int], Text, left)]),
        TextFunction::new("right", &[Overload::new(&[AnyAsText, Int], Text, right)]),
        TextFunction::new(
            "split_part",
            &[Overload::new(&[Text, Text, Int], Text, split_part)],
        ),
        TextFunction::new("strpos", &positions),
        TextFunction::new("instr", &positions),
        TextFunction::new("position", &positions),
        TextFunction::new("overlay", &overlays),
    ]
}

/// Splits `text` after `count` characters, or at its end if it has fewer.
pub(super) fn split(text: &str, count: usize) -> (&str, &str) {
    let end = if count < text.len() {
        text.char_indices().nth(count)
    } else {
        None
    };
    text.split_at(end.map_or(text.len(), |(offset, _)| offset))
}

fn split_bytes(bytes: &[u8], count: usize) -> (&[u8], &[u8]) {
    bytes.split_at(count.min(bytes.len()))
}

/// How many characters or bytes `substring` skips, and how many it then takes. Positions before 1
/// count toward the length.
fn substring_bounds(row: &Row<'_>) -> Result<(usize, usize)> {
    let start = row.int(1);
    let first = start.max(1);
    let taken = match row.optional_int(2) {
        Some(..0) => return exec_err!("the length of a substring must not be negative"),
        Some(length) => non_negative(start.saturating_add(length).saturating_sub(first)),
        None => usize::MAX,
    };
    Ok((non_negative(first - 1), taken))
}

fn substring<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (skipped, taken) = substring_bounds(row)?;
    let rest = split(row.text(0), skipped).1;
    Ok(Value::Text(split(rest, taken).0.into()))
}

fn substring_bytes<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (skipped, taken) = substring_bounds(row)?;
    let rest = split_bytes(row.bytes(0), skipped).1;
    Ok(Value::Bytes(split_bytes(rest, taken).0.into()))
}

/// Splits `text` `count` characters before its end.
fn split_from_end(text: &str, count: usize) -> (&str, &str) {
    let start = text
        .char_indices()
        .rev()
        .take(count)
        .map(|(offset, _)| offset)
        .min();
    text.split_at(start.unwrap_or(text.len()))
}

fn left<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (part, _) = match row.int(1) {
        count @ 0.. => split(row.text(0), non_negative(count)),
        count => split_from_end(row.text(0), non_negative(count.saturating_neg())),
    };
    Ok(Value::Text(part.into()))
}

fn right<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let (_, part) = match row.int(1) {
        count @ 0.. => split_from_end(row.text(0), non_negative(count)),
        count => split(row.text(0), non_negative(count.saturating_neg())),
    };
    Ok(Value::Text(part.into()))
}

fn split_part<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let delimiter = row.text(1);
    let part = match row.int(2) {
        0 => {
            return exec_err!(
                "split_part counts fields from 1, or back from -1, so it has no field 0"
            );
        }
        number if delimiter.is_empty() => matches!(number, 1 | -1).then_some(text),
        number @ 1.. => text.split(delimiter).nth(non_negative(number - 1)),
        number => {
            // Splitting from the end would find other delimiters where they overlap.
            let index = text
                .split(delimiter)
                .count()
                .checked_sub(non_negative(number.saturating_neg()));
            index.and_then(|index| text.split(delimiter).nth(index))
        }
    };
    Ok(Value::Text(part.unwrap_or_default().into()))
}

fn position<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    Ok(Value::count(
        text.find(row.text(1))
            .map_or(0, |offset| text[..offset].chars().count() + 1),
    ))
}

fn position_bytes<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let wanted = row.bytes(1);
    let offset = if wanted.is_empty() {
        Some(0)
    } else {
        row.bytes(0)
            .windows(wanted.len())
            .position(|it| it == wanted)
    };
    Ok(Value::count(offset.map_or(0, |offset| offset + 1)))
}

/// How many characters or bytes `overlay` keeps before the insertion, and after how many the
/// original resumes.
fn overlay_bounds(row: &Row<'_>, inserted: usize) -> Result<(usize, usize)> {
    let start = row.int(2);
    if start < 1 {
        return exec_err!("the position of overlay must be at least 1");
    }
    let resumed = match row.optional_int(3) {
        Some(length) => non_negative((start - 1).saturating_add(length)),
        None => non_negative(start - 1).saturating_add(inserted),
    };
    Ok((non_negative(start - 1), resumed))
}

fn overlay<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let inserted = row.text(1);
    let (prefix, resumed) = overlay_bounds(row, inserted.chars().count())?;
    let before = split(text, prefix).0;
    let after = split(text, resumed).1;
    Ok(Value::Text([before, inserted, after].concat().into()))
}

fn overlay_bytes<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let bytes = row.bytes(0);
    let inserted = row.bytes(1);
    let (prefix, resumed) = overlay_bounds(row, inserted.len())?;
    let before = split_bytes(bytes, prefix).0;
    let after = split_bytes(bytes, resumed).1;
    Ok(Value::Bytes([before, inserted, after].concat().into()))
}
