//! Functions that pad, trim, repeat and replace, and `chr`.

use std::collections::HashSet;

use datafusion::common::exec_err;
use datafusion::error::Result;

use super::overloads::SqlType::{AnyAsText, Bytes, Int, Text};
use super::overloads::{Overload, TextFunction};
use super::rows::{LONG_BYTES, Row, Run, Value, append, check_size, non_negative};
use super::substrings::split;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Start,
    End,
    Both,
}

pub(super) fn definitions() -> Vec<TextFunction> {
    let both = trimming(
        |row| Ok(trim(row, Side::Both)),
        |row| Ok(trim_bytes(row, Side::Both)),
    );
    let start = trimming(
        |row| Ok(trim(row, Side::Start)),
        |row| Ok(trim_bytes(row, Side::Start)),
    );
    let end = trimming(
        |row| Ok(trim(row, Side::End)),
        |row| Ok(trim_bytes(row, Side::End)),
    );
    vec![
        TextFunction::new("lpad", &padding(|row| pad(row, Side::Start))),
        TextFunction::new("rpad", &padding(|row| pad(row, Side::End))),
        TextFunction::new("trim", &both),
        TextFunction::new("btrim", &both),
        TextFunction::new("ltrim", &start),
        TextFunction::new("rtrim", &end),
        TextFunction::new("repeat", &[Overload::new(&[Text, Int], Text, repeat)]),
        TextFunction::new(
            "replace",
            &[Overload::new(&[Text, Text, Text], Text, replace)],
        ),
        TextFunction::new("chr", &[Overload::new(&[Int], Text, chr)]),
    ]
}

fn padding(run: Run) -> [Overload; 1] {
    [Overload::new(&[AnyAsText, Int, AnyAsText], Text, run).requiring(2)]
}

fn trimming(of_text: Run, of_bytes: Run) -> [Overload; 2] {
    [
        Overload::new(&[Text, Text], Text, of_text).requiring(1),
        Overload::new(&[Bytes, Bytes], Bytes, of_bytes),
    ]
}

fn pad<'a>(row: &Row<'a>, side: Side) -> Result<Value<'a>> {
    let length = non_negative(row.int(1));
    let text = split(row.text(0), length).0;
    let fill = row.optional_text(2).unwrap_or(" ");
    if fill.is_empty() {
        return Ok(Value::Text(text.into()));
    }
    let missing = length - text.chars().count();
    check_size((missing / fill.chars().count()).saturating_mul(fill.len()))?;
    let padding: String = fill.chars().cycle().take(missing).collect();
    let parts = if side == Side::Start {
        [padding.as_str(), text]
    } else {
        [text, padding.as_str()]
    };
    Ok(Value::Text(parts.concat().into()))
}

fn trim<'a>(row: &Row<'a>, side: Side) -> Value<'a> {
    let unwanted = row.optional_text(1).unwrap_or(" ");
    // To search a long list for each character would take quadratic time.
    let set = (unwanted.len() >= LONG_BYTES).then(|| unwanted.chars().collect::<HashSet<_>>());
    let is_unwanted = |character: char| match &set {
        Some(set) => set.contains(&character),
        None => unwanted.contains(character),
    };
    let trimmed = match side {
        Side::Start => row.text(0).trim_start_matches(is_unwanted),
        Side::End => row.text(0).trim_end_matches(is_unwanted),
        Side::Both => row.text(0).trim_matches(is_unwanted),
    };
    Value::Text(trimmed.into())
}

fn trim_bytes<'a>(row: &Row<'a>, side: Side) -> Value<'a> {
    let mut unwanted = [false; 256];
    for &byte in row.bytes(1) {
        unwanted[usize::from(byte)] = true;
    }
    let mut bytes = row.bytes(0);
    let is_unwanted = |byte: &&u8| unwanted[usize::from(**byte)];
    if side != Side::End {
        let leading = bytes.iter().take_while(is_unwanted).count();
        bytes = &bytes[leading..];
    }
    if side != Side::Start {
        let trailing = bytes.iter().rev().take_while(is_unwanted).count();
        bytes = &bytes[..bytes.len() - trailing];
    }
    Value::Bytes(bytes.into())
}

fn repeat<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let times = non_negative(row.int(1));
    check_size(text.len().saturating_mul(times))?;
    Ok(Value::Text(text.repeat(times).into()))
}

fn replace<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let old = row.text(1);
    if old.is_empty() {
        return Ok(Value::Text(text.into()));
    }
    let mut replaced = String::new();
    for (index, part) in text.split(old).enumerate() {
        if index > 0 {
            append(&mut replaced, row.text(2))?;
        }
        replaced.push_str(part);
    }
    Ok(Value::Text(replaced.into()))
}

fn chr<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let code = row.int(0);
    match u32::try_from(code).ok().and_then(char::from_u32) {
        Some('\0') | None => {
            exec_err!("chr takes the code point of a character, from 1 up, and {code} is not one")
        }
        Some(character) => Ok(Value::Text(character.to_string().into())),
    }
}
