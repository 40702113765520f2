//! Decoding a `withy.v1.WatchEvent` straight from its bytes. No I/O.
//!
//! The generated decoder would build a map of names for each row. The rows of a watch nearly all
//! have the same columns, so here names are only compared with those of the row before, and the
//! rows share one copy of them.

use std::sync::Arc;

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use withy_model::{Error, Result, Row, Table, Value};
use withy_proto::v1::watch_event::Op as OpMessage;
use withy_proto::{decode_time, v1};

use super::{Change, Op};

pub(super) struct Decoder {
    /// It gives the order of columns. Those that were added since come last.
    table: Arc<Table>,
    /// The last row's columns in the order that they were sent, each with its place in `names`.
    sent: Vec<(String, usize)>,
    names: Arc<[String]>,
}

/// The content of one field of a protobuf message.
enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

impl Decoder {
    pub fn new(table: Arc<Table>) -> Self {
        Self {
            table,
            sent: Vec::new(),
            names: Arc::default(),
        }
    }

    pub fn decode(&mut self, event: &[u8]) -> Result<Change> {
        self.change(event)
            .ok_or_else(|| Error::internal("a node sent a change that this client cannot read"))
    }

    fn change(&mut self, mut input: &[u8]) -> Option<Change> {
        let mut op = None;
        let mut key = Vec::with_capacity(self.table.key().len());
        let mut row = None;
        let mut old = None;
        let mut version = 0;
        let mut cursor = "";
        let mut last = false;
        while !input.is_empty() {
            match take_field(&mut input)? {
                (1, Field::Number(number)) => op = op_from(number),
                (2, Field::Bytes(bytes)) => key.push(value_from(bytes)?),
                (3, Field::Bytes(bytes)) => row = Some(self.row(bytes)?),
                (4, Field::Bytes(bytes)) => old = Some(self.row(bytes)?),
                (5, Field::Number(number)) => version = number,
                (6, Field::Bytes(bytes)) => cursor = std::str::from_utf8(bytes).ok()?,
                (7, Field::Number(number)) => last = number != 0,
                _ => {}
            }
        }
        Some(Change {
            op: op?,
            key,
            row,
            old,
            version,
            last,
            cursor: cursor.to_owned(),
        })
    }

    fn row(&mut self, input: &[u8]) -> Option<Row> {
        if let Some(row) = self.row_with_known_columns(input) {
            return Some(row);
        }
        self.learn_columns(input)?;
        self.row_with_known_columns(input)
    }

    /// `None` also if the row's columns are not those of `sent`.
    fn row_with_known_columns(&self, mut input: &[u8]) -> Option<Row> {
        let mut values = vec![Value::Null; self.sent.len()];
        let mut expected = self.sent.iter();
        let mut version = 0;
        let mut expiry = None;
        while !input.is_empty() {
            match take_field(&mut input)? {
                (1, Field::Bytes(entry)) => {
                    let (name, value) = split_entry(entry)?;
                    let (known, place) = expected.next()?;
                    if known.as_bytes() != name {
                        return None;
                    }
                    values[*place] = value_from(value)?;
                }
                (2, Field::Number(number)) => version = number,
                (5, Field::Bytes(bytes)) => {
                    expiry = Some(decode_time(Message::decode(bytes).ok()?).ok()?);
                }
                _ => {}
            }
        }
        if expected.next().is_some() {
            return None;
        }
        let row = Row::new(self.names.clone(), values).ok()?;
        Some(row.with_version(version).with_expiry(expiry))
    }

    fn learn_columns(&mut self, mut input: &[u8]) -> Option<()> {
        let mut sent: Vec<(String, usize)> = Vec::new();
        while !input.is_empty() {
            if let (1, Field::Bytes(entry)) = take_field(&mut input)? {
                let (name, _) = split_entry(entry)?;
                sent.push((std::str::from_utf8(name).ok()?.to_owned(), 0));
            }
        }
        let mut ordered: Vec<&mut (String, usize)> = sent.iter_mut().collect();
        ordered.sort_by_cached_key(|column| self.table.position(&column.0).unwrap_or(usize::MAX));
        let mut names = Vec::with_capacity(ordered.len());
        for (name, place) in ordered {
            *place = names.len();
            names.push(name.clone());
        }
        self.names = names.into();
        self.sent = sent;
        Some(())
    }
}

/// Takes the next field off `input`, with its number.
fn take_field<'a>(input: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let (number, wire_type) = decode_key(input).ok()?;
    let field = match wire_type {
        WireType::Varint => Field::Number(decode_varint(input).ok()?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(input).ok()?).ok()?;
            let whole: &'a [u8] = input;
            let (bytes, rest) = whole.split_at_checked(length)?;
            *input = rest;
            Field::Bytes(bytes)
        }
        other => {
            skip_field(other, number, input, DecodeContext::default()).ok()?;
            Field::Other
        }
    };
    Some((number, field))
}

/// The key and the value of a map's entry. Either is left out on the wire if it is empty.
fn split_entry(mut input: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut key: &[u8] = &[];
    let mut value: &[u8] = &[];
    while !input.is_empty() {
        match take_field(&mut input)? {
            (1, Field::Bytes(bytes)) => key = bytes,
            (2, Field::Bytes(bytes)) => value = bytes,
            _ => {}
        }
    }
    Some((key, value))
}

fn value_from(bytes: &[u8]) -> Option<Value> {
    Value::try_from(v1::Value::decode(bytes).ok()?).ok()
}

fn op_from(number: u64) -> Option<Op> {
    match OpMessage::try_from(i32::try_from(number).ok()?).ok()? {
        OpMessage::Put => Some(Op::Put),
        OpMessage::Delete => Some(Op::Delete),
        OpMessage::Expire => Some(Op::Expire),
        OpMessage::Row => Some(Op::Row),
        OpMessage::Unspecified => None,
    }
}

#[cfg(test)]
mod tests {
    use withy_model::{TableId, TableSpec, parse_columns};
    use withy_proto::encode_time;

    use super::*;

    fn decoder() -> Decoder {
        let spec = TableSpec::new("t", parse_columns("z int, b text").unwrap(), &["z"]);
        Decoder::new(Arc::new(Table::new(TableId(2), 1, spec).unwrap()))
    }

    fn put(row: &Row, old: Option<&Row>) -> Vec<u8> {
        let message = |row: &Row| v1::Row {
            expire_time: row.expiry().map(encode_time),
            ..v1::Row::from(row.clone())
        };
        let event = v1::WatchEvent {
            op: OpMessage::Put.into(),
            key_values: vec![v1::Value::from(Value::Int(1))],
            row: Some(message(row)),
            old: old.map(message),
            version: 9,
            cursor: "here".to_owned(),
            last: true,
        };
        event.encode_to_vec()
    }

    #[test]
    fn a_change_has_what_the_generated_code_encoded() {
        let old = Row::from([("z", Value::Int(1)), ("b", Value::Null)]).with_version(3);
        let row = Row::from([("z", Value::Int(1)), ("b", Value::from("text"))]);
        let row = row.with_version(9).with_expiry(Some(1_000_001));
        let change = decoder().decode(&put(&row, Some(&old))).unwrap();
        let expected = Change {
            op: Op::Put,
            key: vec![Value::Int(1)],
            row: Some(row),
            old: Some(old),
            version: 9,
            last: true,
            cursor: "here".to_owned(),
        };
        assert_eq!(change, expected);
    }

    #[test]
    fn the_columns_may_differ_from_one_row_to_the_next() {
        let narrow = Row::from([("z", Value::Int(1)), ("b", Value::Null)]);
        let wide = Row::from([
            ("z", Value::Int(1)),
            ("b", Value::Null),
            ("added", Value::Int(2)),
        ]);
        let mut decoder = decoder();
        for row in [&narrow, &wide, &wide, &narrow] {
            let change = decoder.decode(&put(row, None)).unwrap();
            assert_eq!(change.row.as_ref(), Some(row));
        }
    }

    #[test]
    fn an_event_that_is_cut_short_or_has_no_op_is_refused() {
        let event = put(&Row::from([("z", Value::Int(1))]), None);
        assert!(decoder().decode(&event[..event.len() - 1]).is_err());
        assert!(decoder().decode(&[]).is_err());
    }
}
