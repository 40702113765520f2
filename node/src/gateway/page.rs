//! Stored rows as the rows of a reply, and the tokens between pages.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;
use withy_model::{Error, Result, Table, Value, stored};
use withy_proto::peer::{PageToken, Position};
use withy_proto::store::Pair;
use withy_proto::v1;

use super::scan::Paging;
use super::walk::Found;

/// Leaves room for the names and the token under gRPC's default limit of 4 MiB.
pub(super) const PAGE_BYTES: usize = 3 << 20;
const TOKEN_FORMAT: u32 = 1;

/// `scan` stands for the request that the token belongs to.
pub(crate) fn seal_token(scan: u64, position: Position) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(PageToken { format: TOKEN_FORMAT, scan, position: Some(position) }.encode_to_vec())
}

/// No token is the start.
pub(crate) fn open_token(scan: u64, token: &str) -> Result<Option<Position>> {
    if token.is_empty() {
        return Ok(None);
    }
    let opened = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| PageToken::decode(&*bytes).ok());
    let position = opened.filter(|it| it.format == TOKEN_FORMAT && it.scan == scan).and_then(|it| it.position);
    let is_sound = |it: &Position| it.cut.as_ref().is_none_or(|cut| cut.len() <= 12 * withy_model::limits::KEY_BYTES);
    let refusal = || Error::invalid("the page token is not from this request, or its table was dropped since");
    position.filter(is_sound).map(Some).ok_or_else(refusal)
}

/// A stored row with every column by name, `_id` too.
pub(crate) fn named_row(table: &Table, row: &Pair) -> Result<v1::Row> {
    let (version, body) = stored::split(&row.value)?;
    let cells = table.columns().iter().zip(table.decode_row(&row.key, body)?);
    Ok(v1::Row {
        columns: cells.map(|(column, value)| (column.name.clone(), value.into())).collect(),
        version,
        ..v1::Row::default()
    })
}

/// A row in the form that its key was named in. A missing one has version 0.
pub(crate) fn found(table: &Table, is_plain: bool, row: &Pair) -> Result<v1::GetResponse> {
    if row.value.is_empty() {
        return Ok(v1::GetResponse::default());
    }
    let (version, body) = stored::split(&row.value)?;
    if !is_plain {
        return Ok(v1::GetResponse { version, row: Some(named_row(table, row)?), value: Vec::new() });
    }
    let mut cells = Vec::new();
    table.decode_into(&row.key, body, |position| position == 1, &mut cells)?;
    let value = if let Some(Value::Bytes(value)) = cells.pop() { value } else { Vec::new() };
    Ok(v1::GetResponse { version, value, row: None })
}

/// A page that is being filled.
pub(super) struct Page<'a> {
    table: &'a Table,
    paging: &'a Paging,
    compact: bool,
    reply: v1::ScanResponse,
    bytes: usize,
}

impl<'a> Page<'a> {
    pub fn new(table: &'a Table, paging: &'a Paging, compact: bool) -> Self {
        let column_names = paging.columns.iter().map(|&position| table.columns()[position].name.clone()).collect();
        Self {
            table,
            paging,
            compact,
            reply: v1::ScanResponse { column_names, ..v1::ScanResponse::default() },
            bytes: 0,
        }
    }

    /// Returns whether the stored row fits. The first always does.
    pub fn push(&mut self, key: &[u8], row: &[u8]) -> Result<bool> {
        let (version, body) = stored::split(row)?;
        Ok(self.push_cells(version, self.table.decode_row(key, body)?))
    }

    pub fn push_cells(&mut self, version: u64, mut cells: Vec<Value>) -> bool {
        let values = self.paging.columns.iter().map(|&position| v1::Value::from(std::mem::take(&mut cells[position])));
        let row = match self.compact {
            true => v1::Row { values: values.collect(), version, ..v1::Row::default() },
            false => v1::Row {
                columns: self.reply.column_names.iter().cloned().zip(values).collect(),
                version,
                ..v1::Row::default()
            },
        };
        self.bytes += row.encoded_len() + 5;
        let fits = self.bytes <= PAGE_BYTES || self.reply.rows.is_empty();
        if fits {
            self.reply.rows.push(row);
        }
        fits && self.count()
    }

    /// Counts a row that is not returned. It always fits.
    pub fn count(&mut self) -> bool {
        self.reply.count += 1;
        true
    }

    pub fn finish(self, found: Found) -> v1::ScanResponse {
        v1::ScanResponse {
            next_page_token: found.rest.map(|position| seal_token(self.paging.hash, position)).unwrap_or_default(),
            count: self.reply.count + found.counted,
            partitions_read: found.partitions,
            nodes: found.nodes.into_keys().map(|node| node.0).collect(),
            ..self.reply
        }
    }
}
