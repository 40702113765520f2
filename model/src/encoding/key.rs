//! The order-preserving ("memcomparable") key encoding: comparing two encoded keys as bytes
//! compares their values, column by column.
//!
//! Equal values have one encoding, and no value's encoding is a prefix of another's.
//!
//! | Type | Bytes |
//! |---|---|
//! | `bool` | 0 or 1 |
//! | `int`, `timestamp`; `date`; `decimal` | 8; 4; 16 (its units): big-endian, the sign bit flipped |
//! | `float` | 8, big-endian: a negative number inverted, others with the sign bit set; -0 as 0; NaN all ones |
//! | `text`, `bytes` | the bytes with each 00 written 00 FF, then 00 01 |
//! | `uuid` | its 16 bytes |

use uuid::Uuid;

use super::take;
use crate::values::float_rank;
use crate::{Decimal, Type, Value};

/// Appends one value. NULL, which no key holds, appends nothing.
pub fn encode(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => {}
        Value::Bool(flag) => out.push(u8::from(*flag)),
        Value::Int(int) | Value::Timestamp(int) => out.extend((int ^ i64::MIN).to_be_bytes()),
        Value::Float(float) => out.extend(float_rank(*float).to_be_bytes()),
        Value::Decimal(decimal) => out.extend((decimal.units ^ i128::MIN).to_be_bytes()),
        Value::Date(days) => out.extend((days ^ i32::MIN).to_be_bytes()),
        Value::Uuid(uuid) => out.extend(uuid.as_bytes()),
        Value::Text(text) | Value::Json(text) => encode_bytes(text.as_bytes(), out),
        Value::Bytes(bytes) => encode_bytes(bytes, out),
    }
}

/// Appends a text or bytes value.
pub fn encode_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    out.reserve(bytes.len() + 2);
    escape(bytes, out);
    out.extend([0, 1]);
}

/// Appends `bytes` escaped but not terminated. That is a prefix of the encoding of every text or
/// bytes value that starts with `bytes`.
pub fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for run in bytes.split_inclusive(|&byte| byte == 0) {
        out.extend(run);
        if run.ends_with(&[0]) {
            out.push(0xff);
        }
    }
}

/// Takes one value off the front of `input`. Gives `None` if it is cut short or its text is
/// malformed.
pub fn decode(input: &mut &[u8], ty: Type) -> Option<Value> {
    Some(match ty {
        Type::Bool => Value::Bool(take::<1>(input)? != [0]),
        Type::Int => Value::Int(i64::from_be_bytes(take(input)?) ^ i64::MIN),
        Type::Timestamp => Value::Timestamp(i64::from_be_bytes(take(input)?) ^ i64::MIN),
        Type::Float => Value::Float(match u64::from_be_bytes(take(input)?) {
            u64::MAX => f64::NAN,
            rank if rank >> 63 == 1 => f64::from_bits(rank ^ 1 << 63),
            rank => f64::from_bits(!rank),
        }),
        Type::Decimal { scale, .. } => Value::Decimal(Decimal {
            units: i128::from_be_bytes(take(input)?) ^ i128::MIN,
            scale,
        }),
        Type::Date => Value::Date(i32::from_be_bytes(take(input)?) ^ i32::MIN),
        Type::Uuid => Value::Uuid(Uuid::from_bytes(take(input)?)),
        Type::Text => Value::Text(String::from_utf8(decode_bytes(input)?).ok()?),
        Type::Bytes => Value::Bytes(decode_bytes(input)?),
        Type::Json => return None,
    })
}

fn decode_bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let zero = input.iter().position(|&byte| byte == 0)?;
        bytes.extend(input.split_off(..zero)?);
        match take(input)? {
            [0, 1] => return Some(bytes),
            [0, 0xff] => bytes.push(0),
            _ => return None,
        }
    }
}

/// The length in bytes of the first value of `key`, which has the type `ty`.
#[inline]
pub(crate) fn width(key: &[u8], ty: Type) -> Option<usize> {
    Some(match ty {
        Type::Bool => 1,
        Type::Date => 4,
        Type::Int | Type::Timestamp | Type::Float => 8,
        Type::Decimal { .. } | Type::Uuid => 16,
        Type::Text | Type::Bytes | Type::Json => {
            key.windows(2).position(|pair| pair == [0, 1])? + 2
        }
    })
}
