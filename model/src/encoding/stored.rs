//! The row encoding.
//!
//! A stored row is its tick (8 bytes, big-endian) and then its body. A tick is a reading of the
//! group's logical clock, which users see as the row's version. The body is the version of the
//! table's definition (a varint), one bit for each column outside the key in that version (set for
//! NULL, lowest bit first), and the values that are not NULL. The key's columns are not repeated.
//!
//! | Type | Bytes |
//! |---|---|
//! | `bool` | 0 or 1 |
//! | `int`, `timestamp`, `date`, `decimal` (its units) | a zigzag varint |
//! | `float` | 8, little-endian |
//! | `text`, `bytes`, `json` | the length as a varint, then the bytes |
//! | `uuid` | its 16 bytes |

use uuid::Uuid;

use super::take;
use crate::{Decimal, Error, Result, Type, Value};

/// Puts a tick in front of a body.
pub fn join(tick: u64, body: &[u8]) -> Vec<u8> {
    [&tick.to_be_bytes()[..], body].concat()
}

/// The tick and the body of a stored row.
pub fn split(mut stored: &[u8]) -> Result<(u64, &[u8])> {
    let tick = take(&mut stored)
        .ok_or_else(|| Error::internal("a stored row is too short to hold its version"))?;
    Ok((u64::from_be_bytes(tick), stored))
}

/// Appends one value. NULL appends nothing.
#[inline]
pub(crate) fn encode(value: &Value, out: &mut Vec<u8>) {
    let mut put_signed = |number: i128| put_varint((number << 1 ^ number >> 127) as u128, out);
    let bytes = match value {
        Value::Null => return,
        Value::Int(int) | Value::Timestamp(int) => return put_signed((*int).into()),
        Value::Date(days) => return put_signed((*days).into()),
        Value::Decimal(decimal) => return put_signed(decimal.units),
        Value::Bool(flag) => return out.push(u8::from(*flag)),
        Value::Float(float) => return out.extend(float.to_le_bytes()),
        Value::Uuid(uuid) => return out.extend(uuid.as_bytes()),
        Value::Text(text) | Value::Json(text) => text.as_bytes(),
        Value::Bytes(bytes) => bytes,
    };
    put_varint(bytes.len() as u128, out);
    out.extend(bytes);
}

/// Takes one value off the front of `input`, or gives `None` if it is malformed. A value that is
/// not `wanted` is skipped without allocating, and comes back as NULL.
#[inline]
pub(crate) fn decode(input: &mut &[u8], ty: Type, wanted: bool) -> Option<Value> {
    let mut signed =
        || take_varint(input).map(|zigzag| (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128));
    let value = match ty {
        Type::Int => Value::Int(signed()?.try_into().ok()?),
        Type::Timestamp => Value::Timestamp(signed()?.try_into().ok()?),
        Type::Date => Value::Date(signed()?.try_into().ok()?),
        Type::Decimal { scale, .. } => Value::Decimal(Decimal {
            units: signed()?,
            scale,
        }),
        Type::Bool => Value::Bool(take::<1>(input).filter(|&[byte]| byte <= 1)? == [1]),
        Type::Float => Value::Float(f64::from_le_bytes(take(input)?)),
        Type::Uuid => Value::Uuid(Uuid::from_bytes(take(input)?)),
        Type::Text | Type::Json | Type::Bytes => {
            let len = usize::try_from(take_varint(input)?).ok()?;
            let bytes = input.split_off(..len)?;
            match ty {
                _ if !wanted => Value::Null,
                Type::Text => Value::Text(str::from_utf8(bytes).ok()?.to_owned()),
                Type::Json => Value::Json(str::from_utf8(bytes).ok()?.to_owned()),
                _ => Value::Bytes(bytes.to_vec()),
            }
        }
    };
    Some(if wanted { value } else { Value::Null })
}

/// Appends a LEB128 varint: seven bits a byte, lowest first, where the high bit says that more
/// follow.
#[inline]
pub(crate) fn put_varint(mut number: u128, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Takes a varint off the front of `input`. Gives `None` if it is cut short or over 128 bits.
#[inline]
pub(crate) fn take_varint(input: &mut &[u8]) -> Option<u128> {
    let mut number = 0;
    for shift in (0..128).step_by(7) {
        let [byte] = take(input)?;
        number |= u128::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return (shift < 126 || byte < 4).then_some(number);
        }
    }
    None
}
