//! The key encoding: comparing two encoded keys as bytes compares their values, column by column.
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

use crate::value::float_rank;
use crate::{Decimal, Error, Result, Table, Type, Value, limits};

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

/// Appends what every text or bytes value that starts with `bytes` starts with.
pub fn escape(bytes: &[u8], out: &mut Vec<u8>) {
    for run in bytes.split_inclusive(|&byte| byte == 0) {
        out.extend(run);
        if run.ends_with(&[0]) {
            out.push(0xff);
        }
    }
}

/// Takes one value off the front of `input`. Gives `None` if it is cut short or its text is malformed.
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
        Type::Decimal { scale, .. } => {
            Value::Decimal(Decimal { units: i128::from_be_bytes(take(input)?) ^ i128::MIN, scale })
        }
        Type::Date => Value::Date(i32::from_be_bytes(take(input)?) ^ i32::MIN),
        Type::Uuid => Value::Uuid(Uuid::from_bytes(take(input)?)),
        Type::Text => Value::Text(String::from_utf8(decode_bytes(input)?).ok()?),
        Type::Bytes => Value::Bytes(decode_bytes(input)?),
        Type::Json => return None,
    })
}

pub(crate) fn take<const LEN: usize>(input: &mut &[u8]) -> Option<[u8; LEN]> {
    let (head, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*head)
}

fn decode_bytes(input: &mut &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        bytes.extend(input.split_off(..input.iter().position(|&byte| byte == 0)?)?);
        match take(input)? {
            [0, 1] => return Some(bytes),
            [0, 0xff] => bytes.push(0),
            _ => return None,
        }
    }
}

/// The length of the first value of `key`.
fn width(key: &[u8], ty: Type) -> Option<usize> {
    Some(match ty {
        Type::Bool => 1,
        Type::Date => 4,
        Type::Int | Type::Timestamp | Type::Float => 8,
        Type::Decimal { .. } | Type::Uuid => 16,
        Type::Text | Type::Bytes | Type::Json => key.windows(2).position(|pair| pair == [0, 1])? + 2,
    })
}

fn encode_all<'a>(values: impl Iterator<Item = &'a Value> + Clone) -> Result<Vec<u8>> {
    let size: usize = values.clone().map(Value::size_bytes).sum();
    if size > limits::KEY_BYTES {
        return Err(Error::limit(format!("the key is {size} bytes, over the limit of 4 KiB")));
    }
    let mut key = Vec::with_capacity(size + 8);
    values.for_each(|value| encode(value, &mut key));
    Ok(key)
}

impl Table {
    /// The key of a whole row that suits this table.
    pub fn row_key(&self, row: &[Value]) -> Result<Vec<u8>> {
        encode_all(self.key().iter().map(|&position| &row[position]))
    }

    /// Converts and encodes one value for each column of the key.
    pub fn encode_key(&self, values: Vec<Value>) -> Result<Vec<u8>> {
        if values.len() < self.key().len() {
            return Err(self.wrong_key_length(values.len()));
        }
        self.encode_key_prefix(values)
    }

    /// Converts and encodes values for leading columns of the key.
    pub fn encode_key_prefix(&self, values: impl Into<Vec<Value>>) -> Result<Vec<u8>> {
        let mut values = values.into();
        if values.len() > self.key().len() {
            return Err(self.wrong_key_length(values.len()));
        }
        for (value, column) in values.iter_mut().zip(self.key_columns()) {
            *value = column.admit_any_length(std::mem::take(value))?;
        }
        encode_all(values.iter())
    }

    fn wrong_key_length(&self, given: usize) -> Error {
        let names: Vec<_> = self.key_columns().map(|column| column.name.as_str()).collect();
        let (table, names) = (self.name(), names.join(", "));
        Error::invalid(format!("the key of {table} is ({names}), but {given} values were given for it"))
    }

    /// The values of the whole columns at the start of `key`.
    pub fn decode_key_prefix(&self, mut key: &[u8]) -> Vec<Value> {
        self.key_columns().map_while(|column| decode(&mut key, column.ty)).collect()
    }

    /// The part of `key` that decides its partition, or `None` if `key` is too short to tell.
    pub fn partition_key<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        let mut columns = self.key_columns().take(self.partition_columns());
        key.get(..columns.try_fold(0, |end, column| Some(end + width(key.get(end..)?, column.ty)?))?)
    }
}
