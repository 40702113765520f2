//! The row encoding.
//!
//! A stored row is its tick (8 bytes, big-endian) and then its body. The body is the version of the table's definition
//! (a varint), one bit for each column outside the key in that version (set for NULL, lowest bit first), and the
//! values that are not NULL. The key's columns are not repeated.
//!
//! | Type | Bytes |
//! |---|---|
//! | `bool` | 0 or 1 |
//! | `int`, `timestamp`, `date`, `decimal` (its units) | a zigzag varint |
//! | `float` | 8, little-endian |
//! | `text`, `bytes`, `json` | the length as a varint, then the bytes |
//! | `uuid` | its 16 bytes |

use uuid::Uuid;

use crate::key::{self, take};
use crate::{Decimal, Error, Result, Table, Type, Value, limits};

/// Puts a tick in front of a body.
pub fn join(tick: u64, body: &[u8]) -> Vec<u8> {
    [&tick.to_be_bytes()[..], body].concat()
}

/// The tick and the body of a stored row.
pub fn split(mut stored: &[u8]) -> Result<(u64, &[u8])> {
    let tick = take(&mut stored).ok_or_else(|| Error::internal("a stored row is too short to hold its version"))?;
    Ok((u64::from_be_bytes(tick), stored))
}

impl Table {
    /// The body of a whole row that suits this table. Refuses one that is over the limit.
    pub fn encode_body(&self, row: &[Value]) -> Result<Vec<u8>> {
        let size: usize = self.others().iter().map(|&position| row[position].size_bytes()).sum();
        if size > limits::ROW_BYTES {
            return Err(Error::limit(format!("the row is {size} bytes, over the limit of 4 MiB")));
        }
        Ok(self.encode_columns(row, size))
    }

    /// The body of a row that was already stored. Added columns may have taken it over the limit.
    pub fn reencode_body(&self, row: &[Value]) -> Vec<u8> {
        self.encode_columns(row, 0)
    }

    fn encode_columns(&self, row: &[Value], size_hint: usize) -> Vec<u8> {
        let mut body = Vec::with_capacity(size_hint + 16);
        put_varint(self.version().into(), &mut body);
        let nulls = body.len();
        body.resize(nulls + self.others().len().div_ceil(8), 0);
        for (bit, &position) in self.others().iter().enumerate() {
            body[nulls + bit / 8] |= u8::from(row[position].is_null()) << (bit % 8);
            encode(&row[position], &mut body);
        }
        body
    }

    /// Decodes into `row`, one value for each column. Columns that are not `wanted` are left NULL.
    pub fn decode_into(
        &self,
        key: &[u8],
        body: &[u8],
        wanted: impl Fn(usize) -> bool,
        row: &mut Vec<Value>,
    ) -> Result<()> {
        row.clear();
        row.resize(self.columns().len(), Value::Null);
        self.decode_columns(key, body, wanted, row)
            .ok_or_else(|| Error::internal(format!("a stored row of table {} is damaged", self.name())))
    }

    /// Decodes every column.
    pub fn decode_row(&self, key: &[u8], body: &[u8]) -> Result<Vec<Value>> {
        let mut row = Vec::new();
        self.decode_into(key, body, |_| true, &mut row)?;
        Ok(row)
    }

    fn decode_columns(
        &self,
        mut key: &[u8],
        mut body: &[u8],
        wanted: impl Fn(usize) -> bool,
        row: &mut [Value],
    ) -> Option<()> {
        let columns = self.columns();
        if self.key().iter().any(|&position| wanted(position)) {
            for &position in self.key() {
                row[position] = key::decode(&mut key, columns[position].ty)?;
            }
        }
        let version = u32::try_from(take_varint(&mut body)?).ok().filter(|&version| version <= self.version())?;
        let is_stored = |&position: &usize| columns[position].added.as_ref().is_none_or(|it| it.version <= version);
        let (stored, newer) = self.others().split_at(self.others().partition_point(is_stored));
        let nulls = body.split_off(..stored.len().div_ceil(8))?;
        for (bit, &position) in stored.iter().enumerate() {
            if nulls[bit / 8] >> (bit % 8) & 1 == 0 {
                row[position] = decode(&mut body, columns[position].ty, wanted(position))?;
            }
        }
        for &position in newer.iter().filter(|&&position| wanted(position)) {
            row[position] = columns[position].added.as_ref()?.fill.clone();
        }
        body.is_empty().then_some(())
    }
}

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

pub(crate) fn decode(input: &mut &[u8], ty: Type, wanted: bool) -> Option<Value> {
    let mut signed = || take_varint(input).map(|zigzag| (zigzag >> 1) as i128 ^ -((zigzag & 1) as i128));
    let value = match ty {
        Type::Int => Value::Int(signed()?.try_into().ok()?),
        Type::Timestamp => Value::Timestamp(signed()?.try_into().ok()?),
        Type::Date => Value::Date(signed()?.try_into().ok()?),
        Type::Decimal { scale, .. } => Value::Decimal(Decimal { units: signed()?, scale }),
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

/// Seven bits a byte, lowest first; the high bit says that more follow.
fn put_varint(mut number: u128, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn take_varint(input: &mut &[u8]) -> Option<u128> {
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
