//! The rows that a scan gets from its own transaction, which no replica has yet.
use bytes::Bytes;
use withy_model::{KeyRange, Result, Table};
use withy_node::handle::transaction::TableWrites;
use withy_proto::peer::Span;

use crate::context::Decoder;
use crate::context::cache::Page;

/// A key and a body.
pub(super) type Row = (Bytes, Bytes);

/// The written rows in `spans`. For spans of an index it gives all of them: whatever reads through an
/// index tests its rows again.
pub(super) fn within(writes: &TableWrites, spans: &[Span]) -> Vec<Row> {
    let in_range = |keys| {
        writes
            .rows_in(keys)
            .map(|(key, body)| (key.clone(), body.clone()))
    };
    if spans.iter().any(|span| span.index != 0) {
        return in_range(KeyRange::default()).collect();
    }
    let mut rows = Vec::new();
    for span in spans {
        if span.keys.is_empty() {
            rows.extend(in_range(span.key_range()));
        }
        let written = |key: &Bytes| Some((key.clone(), writes.body(key)?.clone()));
        rows.extend(span.keys.iter().filter_map(written));
    }
    rows
}

pub(super) fn decode(table: &Table, positions: &[usize], rows: &[Row]) -> Result<Page> {
    let mut decoder = Decoder::new(table, positions, rows.len())?;
    for (key, body) in rows {
        decoder.push_body(key, body)?;
    }
    Ok(Page {
        rows: rows.len(),
        arrays: decoder.finish(),
    })
}
