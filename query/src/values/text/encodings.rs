//! `encode` and `decode`, which convert between bytes and the text formats hex, base64 and escape.

use datafusion::common::{ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};
use withy_model::excerpt;

use super::overloads::SqlType::{AnyAsText, Bytes, Text};
use super::overloads::{Overload, TextFunction, text_literal};
use super::rows::{Row, Value, check_size};

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
/// The bytes that fill one line of base64, which has 76 characters.
const LINE_BYTES: usize = 57;
const BLANKS: [char; 4] = [' ', '\t', '\n', '\r'];

pub(super) fn definitions() -> [TextFunction; 2] {
    [
        TextFunction::new("encode", &[Overload::new(&[Bytes, Text], Text, encode)]),
        TextFunction::new(
            "decode",
            &[Overload::new(&[AnyAsText, Text], Bytes, decode)],
        ),
    ]
}

/// Parses PostgreSQL's input format for `bytea`: hex after `\x`, and otherwise the escape format.
pub(crate) fn parse_bytea(text: &str) -> Option<Vec<u8>> {
    text.strip_prefix("\\x")
        .map_or_else(|| from_escaped(text), from_hex)
}

/// Turns a string literal such as `'\x00ff'` into a literal of bytes. Any other expression stays.
pub(super) fn parse_bytea_literal(expr: &mut Expr) -> Result<()> {
    let Some(text) = text_literal(expr) else {
        return Ok(());
    };
    let Some(bytes) = parse_bytea(text) else {
        return plan_err!(
            "{} does not spell bytes: write \\x and pairs of hex digits",
            excerpt(text)
        );
    };
    *expr = lit(ScalarValue::Binary(Some(bytes)));
    Ok(())
}

fn encode<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let bytes = row.bytes(0);
    check_size(bytes.len())?;
    let text = match row.text(1).to_ascii_lowercase().as_str() {
        "hex" => to_hex(bytes),
        "base64" => bytes.chunks(LINE_BYTES).map(to_base64_line).collect(),
        "base64pad" => to_base64(bytes),
        "escape" => to_escaped(bytes),
        _ => return exec_err!("the format of encode must be hex, base64 or escape"),
    };
    Ok(Value::Text(text.into()))
}

fn decode<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    let text = row.text(0);
    let format = row.text(1).to_ascii_lowercase();
    let bytes = match format.as_str() {
        "hex" => from_hex(text),
        "base64" | "base64pad" => from_base64(text),
        "escape" => from_escaped(text),
        _ => return exec_err!("the format of decode must be hex, base64 or escape"),
    };
    match bytes {
        Some(bytes) => Ok(Value::Bytes(bytes.into())),
        None => exec_err!(
            "decode cannot read {} in the format {format}",
            excerpt(text)
        ),
    }
}

fn to_hex(bytes: &[u8]) -> String {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles
        .filter_map(|nibble| char::from_digit(u32::from(nibble), 16))
        .collect()
}

/// Parses hex. Whitespace may stand between pairs of digits.
fn from_hex(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut rest = text.chars();
    while let Some(high) = rest.find(|it| !BLANKS.contains(it)) {
        let byte = high.to_digit(16)? * 16 + rest.next()?.to_digit(16)?;
        bytes.push(u8::try_from(byte).ok()?);
    }
    Some(bytes)
}

fn to_base64_line(bytes: &[u8]) -> String {
    let mut line = to_base64(bytes);
    if bytes.len() == LINE_BYTES {
        line.push('\n');
    }
    line
}

fn to_base64(bytes: &[u8]) -> String {
    let mut text = String::new();
    for group in bytes.chunks(3) {
        let mut bits = 0_usize;
        for &byte in group {
            bits = (bits << 8) | usize::from(byte);
        }
        bits <<= 8 * (3 - group.len());
        for index in 0..4 {
            let digit = BASE64[(bits >> (18 - 6 * index)) & 63];
            text.push(if index <= group.len() {
                char::from(digit)
            } else {
                '='
            });
        }
    }
    text
}

fn from_base64(text: &str) -> Option<Vec<u8>> {
    let padded = text.replace(BLANKS, "");
    let digits = padded.trim_end_matches('=');
    if !padded.len().is_multiple_of(4) || padded.len() - digits.len() > 2 {
        return None;
    }
    let mut bytes = Vec::new();
    for group in digits.as_bytes().chunks(4) {
        let mut bits = 0_u32;
        for (index, digit) in group.iter().enumerate() {
            let value = BASE64.iter().position(|it| it == digit)?;
            bits |= u32::try_from(value).ok()? << (26 - 6 * index);
        }
        bytes.extend_from_slice(&bits.to_be_bytes()[..group.len() - 1]);
    }
    Some(bytes)
}

fn to_escaped(bytes: &[u8]) -> String {
    let mut text = String::new();
    for &byte in bytes {
        match byte {
            b'\\' => text.push_str("\\\\"),
            0 | 128.. => text.push_str(&format!("\\{byte:03o}")),
            _ => text.push(char::from(byte)),
        }
    }
    text
}

/// Parses the escape format, in which a backslash is followed by another or by three octal digits.
fn from_escaped(text: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                ..,
            ] => ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), 4),
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}
