//! From a file's bytes to numbered lines of text. A line ends with LF, CRLF or CR, and its length has a bound.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use withy_model::{Error, Result};

use crate::format::check_signature;

/// One row as a file spells it. JSON may take six bytes for each of a row's 4 MiB.
pub(crate) const RECORD_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Lines {
    input: BufReader<Box<dyn Read>>,
    encoding: &'static Encoding,
    number: u64,
    line: String,
    /// Where the line's ending starts.
    content_bytes: usize,
}

fn unreadable(cause: io::Error) -> Error {
    Error::invalid(format!("cannot read the file, which may be damaged or cut short: {cause}"))
}

impl Lines {
    pub fn new(file: File, label: Option<&str>) -> Result<Self> {
        let asked = label.map_or(Some(UTF_8), |label| Encoding::for_label_no_replacement(label.as_bytes()));
        let asked = asked.ok_or_else(|| {
            Error::invalid("--encoding names no known encoding; examples are windows-1252, utf-16le and shift_jis")
        })?;
        let mut stored = BufReader::with_capacity(BUFFER_BYTES, file);
        let mut plain: Box<dyn BufRead> = if stored.fill_buf().map_err(unreadable)?.starts_with(&[0x1f, 0x8b]) {
            Box::new(BufReader::with_capacity(BUFFER_BYTES, MultiGzDecoder::new(stored)))
        } else {
            Box::new(stored)
        };
        let start = plain.fill_buf().map_err(unreadable)?;
        check_signature(start)?;
        let encoding = Encoding::for_bom(start).map_or(asked, |(marked, _)| marked);
        // The label utf-16 leaves the order of bytes to the mark.
        let is_utf16 = |encoding: &'static Encoding| encoding.name().starts_with("UTF-16");
        if label.is_some() && encoding != asked && !(is_utf16(encoding) && is_utf16(asked)) {
            let marked = encoding.name();
            return Err(Error::invalid(format!("the file's byte order mark says {marked}; leave out --encoding")));
        }
        // UTF-8 passes through unchanged, so that a bad byte is told from a U+FFFD that the file really holds.
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding((encoding != UTF_8).then_some(encoding))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(plain);
        let input = BufReader::with_capacity(BUFFER_BYTES, Box::new(decoder) as Box<dyn Read>);
        Ok(Self { input, encoding, number: 0, line: String::new(), content_bytes: 0 })
    }

    /// Moves to the next line, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        self.content_bytes = 0;
        self.read_line(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(false);
        }
        self.number += 1;
        self.line = match String::from_utf8(bytes) {
            Ok(line) if self.encoding == UTF_8 || !line.contains(char::REPLACEMENT_CHARACTER) => line,
            _ => {
                return Err(Error::invalid(format!(
                    "line {} holds bytes that are not valid {}; name the file's encoding with --encoding \
                     (Excel on Windows often writes windows-1252)",
                    self.number,
                    self.encoding.name()
                )));
            }
        };
        self.content_bytes = self.line.trim_end_matches(['\r', '\n']).len();
        Ok(true)
    }

    /// Moves to the next line that holds more than space, if there is one.
    pub fn advance_to_text(&mut self) -> Result<bool> {
        while self.advance()? {
            if !self.line.trim().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_line(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        loop {
            let buffer = self.input.fill_buf().map_err(unreadable)?;
            let end = buffer.iter().position(|&byte| byte == b'\n' || byte == b'\r');
            let taken = end.map_or(buffer.len(), |end| end + 1);
            bytes.extend_from_slice(&buffer[..taken]);
            self.input.consume(taken);
            if bytes.len() > RECORD_BYTES {
                let line = self.number + 1;
                return Err(Error::limit(format!("line {line} is over the limit of 32 MiB; a row may have 4 MiB")));
            }
            if end.is_some() || taken == 0 {
                break;
            }
        }
        if bytes.ends_with(b"\r") && self.input.fill_buf().map_err(unreadable)?.starts_with(b"\n") {
            bytes.push(b'\n');
            self.input.consume(1);
        }
        Ok(())
    }

    /// Counts from 1, at the top of the file.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The line without its ending.
    pub fn content(&self) -> &str {
        &self.line[..self.content_bytes]
    }

    pub fn ending(&self) -> &str {
        &self.line[self.content_bytes..]
    }
}
