//! Stored rows as the rows of a reply, and the tokens between pages.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;
use withy_model::{Error, Result, Table, Value, stored};
use withy_proto::peer::{PageToken, Position};
use withy_proto::store::Pair;
use withy_proto::v1;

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
    let is_sound = |it: &Position| it.cut.as_ref().is_none_or(|cut| cut.len() <= 4 * withy_model::limits::KEY_BYTES);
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
        values: Vec::new(),
    })
}

/// A page that is being filled.
pub(super) struct Page<'a> {
    pub table: &'a Table,
    /// The positions of the columns to return.
    pub columns: &'a [usize],
    pub compact: bool,
    pub most_rows: usize,
    pub reply: v1::ScanResponse,
    pub bytes: usize,
    pub cells: Vec<Value>,
}

impl Page<'_> {
    pub fn is_full(&self) -> bool {
        self.reply.rows.len() >= self.most_rows || self.bytes >= PAGE_BYTES
    }

    /// Returns whether the row fits. The first always does.
    pub fn push(&mut self, row: &Pair) -> Result<bool> {
        if self.is_full() {
            return Ok(false);
        }
        let (version, body) = stored::split(&row.value)?;
        self.table.decode_into(&row.key, body, |_| true, &mut self.cells)?;
        let values = self.columns.iter().map(|&position| v1::Value::from(std::mem::take(&mut self.cells[position])));
        let row = match self.compact {
            true => v1::Row { values: values.collect(), version, ..v1::Row::default() },
            false => v1::Row {
                columns: self.reply.column_names.iter().cloned().zip(values).collect(),
                version,
                values: Vec::new(),
            },
        };
        self.bytes += row.encoded_len() + 5;
        let fits = self.bytes <= PAGE_BYTES || self.reply.rows.is_empty();
        if fits {
            self.reply.rows.push(row);
            self.reply.count += 1;
        }
        Ok(fits)
    }
}
