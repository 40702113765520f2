//! Rows from the bytes of a COPY, which may be cut anywhere.

use withy_model::limits;
use withy_query::sessions::Datum;

use super::{Kind, Layout, SIGNATURE};
use crate::failure::{CONTEXT, Failure, LIMIT_EXCEEDED, Outcome};
use crate::types::{Field, binary};

type Row = Vec<Datum>;
/// `None` is NULL.
type Cell = Option<Vec<u8>>;

pub(crate) struct Reader {
    layout: Layout,
    fields: Vec<Field>,
    /// The start of a row that is not whole yet.
    pending: Vec<u8>,
    /// Whether `pending` ends within quotes, and whether in an escape.
    is_quoted: bool,
    is_escaped: bool,
    /// Those read so far, the header too.
    lines: u64,
    has_signature: bool,
    has_ended: bool,
}

fn bad(message: impl Into<String>) -> Failure {
    Failure::new("22P04", message)
}

impl Reader {
    pub fn new(layout: Layout, fields: Vec<Field>) -> Self {
        Self {
            layout,
            fields,
            pending: Vec::new(),
            is_quoted: false,
            is_escaped: false,
            lines: 0,
            has_signature: false,
            has_ended: false,
        }
    }

    /// The rows that `bytes` complete.
    pub fn push(&mut self, bytes: &[u8]) -> Outcome<Vec<Row>> {
        let rows = match self.layout.kind {
            Kind::Binary => self.push_binary(bytes)?,
            _ => self.push_lines(bytes)?,
        };
        if self.pending.len() > limits::REQUEST_BYTES {
            return Err(Failure::new(
                LIMIT_EXCEEDED,
                format!("line {} is over the limit of 16 MiB", self.lines + 1),
            ));
        }
        Ok(rows)
    }

    /// The last row, if it has no line end.
    pub fn finish(&mut self) -> Outcome<Option<Row>> {
        if self.pending.is_empty() {
            return Ok(None);
        }
        if self.is_quoted || self.layout.kind == Kind::Binary {
            return Err(bad(format!("the data ends within line {}", self.lines + 1)));
        }
        self.end_line()
    }

    fn push_lines(&mut self, bytes: &[u8]) -> Outcome<Vec<Row>> {
        let Layout {
            kind,
            quote,
            escape,
            ..
        } = self.layout;
        let mut rows = Vec::new();
        for &byte in bytes {
            match byte {
                _ if self.has_ended => break,
                _ if std::mem::take(&mut self.is_escaped) => {}
                b'\n' if !self.is_quoted => {
                    rows.extend(self.end_line()?);
                    continue;
                }
                _ if kind == Kind::Text => self.is_escaped = byte == b'\\',
                _ if byte == quote => self.is_quoted = !self.is_quoted,
                _ => self.is_escaped = self.is_quoted && byte == escape,
            }
            self.pending.push(byte);
        }
        Ok(rows)
    }

    fn end_line(&mut self) -> Outcome<Option<Row>> {
        self.lines += 1;
        let is_unescaped = |it: &&[u8]| {
            self.layout.kind == Kind::Csv
                || it.iter().rev().take_while(|&&it| it == b'\\').count() % 2 == 0
        };
        let line = self
            .pending
            .strip_suffix(b"\r")
            .filter(is_unescaped)
            .unwrap_or(&self.pending);
        self.has_ended = line == br"\.";
        let is_header = self.lines == 1 && self.layout.has_header;
        let cells = (!self.has_ended && !is_header).then(|| match self.layout.kind {
            Kind::Csv => split_csv(&self.layout, line),
            _ => split_text(&self.layout, line),
        });
        self.pending.clear();
        cells
            .map(|cells| self.row_of(&Vec::from_iter(cells.iter().map(Option::as_deref))))
            .transpose()
    }

    fn push_binary(&mut self, bytes: &[u8]) -> Outcome<Vec<Row>> {
        let mut all = std::mem::take(&mut self.pending);
        all.extend(bytes);
        let mut rest = &all[..];
        if !self.has_signature
            && let Some(header) = rest.split_off(..SIGNATURE.len() + 8)
        {
            if header != [SIGNATURE, &[0; 8]].concat() {
                return Err(bad("the data does not start as a binary COPY does"));
            }
            self.has_signature = true;
        }
        let mut rows = Vec::new();
        while let Some((count, mut after)) = rest.split_first_chunk().filter(|_| self.has_signature)
        {
            let count = i16::from_be_bytes(*count);
            if self.has_ended || count < -1 {
                return Err(bad("the data goes on past its end"));
            }
            let Some(cells) = (0..count)
                .map(|_| binary::take_value(&mut after))
                .collect::<Option<Vec<_>>>()
            else {
                break;
            };
            rest = after;
            self.lines += 1;
            self.has_ended = count == -1;
            if !self.has_ended {
                rows.push(self.row_of(&cells)?);
            }
        }
        all.drain(..all.len() - rest.len());
        self.pending = all;
        Ok(rows)
    }

    fn row_of(&self, cells: &[Option<&[u8]>]) -> Outcome<Row> {
        let line = self.lines;
        if cells.len() != self.fields.len() {
            let failure = bad(format!(
                "the line has {} values for {} columns",
                cells.len(),
                self.fields.len()
            ));
            return Err(failure.with(CONTEXT, format_args!("COPY, line {line}")));
        }
        let read = |(cell, Field { name, ty }): (&Option<&[u8]>, &Field)| {
            let datum = self.layout.format().read(*cell, *ty);
            datum.map_err(|it| it.with(CONTEXT, format_args!("COPY, line {line}, column {name}")))
        };
        cells.iter().zip(&self.fields).map(read).collect()
    }
}

/// Takes up to `most` digits from the start of `rest`.
fn take_number(rest: &mut &[u8], radix: u32, most: usize) -> Option<u8> {
    let digits = rest
        .iter()
        .take(most)
        .map_while(|&it| char::from(it).to_digit(radix));
    let (count, number) = digits.fold((0, 0), |(count, sum), digit| {
        (count + 1, sum * radix + digit)
    });
    *rest = &rest[count..];
    (count > 0).then_some(number as u8)
}

/// Takes what follows a backslash.
fn take_escaped(rest: &mut &[u8]) -> u8 {
    take_number(rest, 8, 3).unwrap_or_else(|| match rest.split_off_first() {
        Some(b'x') => take_number(rest, 16, 2).unwrap_or(b'x'),
        Some(letter) => b"btnvfr"
            .iter()
            .position(|it| it == letter)
            .map_or(*letter, |it| it as u8 + 8),
        None => b'\\',
    })
}

fn split_text(layout: &Layout, mut rest: &[u8]) -> Vec<Cell> {
    let mut cells = Vec::new();
    loop {
        let start = rest;
        let mut cell = Vec::new();
        while let Some(&byte) = rest.first().filter(|&&it| it != layout.delimiter) {
            rest = &rest[1..];
            cell.push(if byte == b'\\' {
                take_escaped(&mut rest)
            } else {
                byte
            });
        }
        cells.push((start[..start.len() - rest.len()] != *layout.null.as_bytes()).then_some(cell));
        if rest.split_off_first().is_none() {
            return cells;
        }
    }
}

fn split_csv(layout: &Layout, mut rest: &[u8]) -> Vec<Cell> {
    let Layout {
        delimiter,
        quote,
        escape,
        ..
    } = *layout;
    let mut cells = Vec::new();
    loop {
        let mut cell = Vec::new();
        let (mut is_quoted, mut has_quotes) = (false, false);
        while let Some(&byte) = rest.first().filter(|&&it| is_quoted || it != delimiter) {
            rest = &rest[1..];
            if is_quoted
                && byte == escape
                && rest.first().is_some_and(|it| [quote, escape].contains(it))
            {
                cell.extend(rest.split_off_first());
            } else if byte == quote {
                (is_quoted, has_quotes) = (!is_quoted, true);
            } else {
                cell.push(byte);
            }
        }
        cells.push((has_quotes || cell != layout.null.as_bytes()).then_some(cell));
        if rest.split_off_first().is_none() {
            return cells;
        }
    }
}
