//! Decodes a file's bytes, gzipped or not, into numbered lines of text.
//!
//! A line ends with LF, CRLF or CR, and its length has a bound. Bytes that are invalid in the
//! file's encoding are refused, never replaced.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use withy_model::{Error, Result};

use super::format::check_signature;

/// The limit on one row as written in a file. JSON escapes may take six bytes for each of a row's 4
/// MiB.
pub(super) const RECORD_BYTES: usize = 32 << 20;
const BUFFER_BYTES: usize = 64 << 10;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// A cursor over the lines of a file. It starts before the first.
pub(crate) struct Lines {
    input: BufReader<Box<dyn Read>>,
    encoding: &'static Encoding,
    number: u64,
    line: String,
    /// The length of `line` without its ending.
    content_bytes: usize,
}

fn unreadable(cause: io::Error) -> Error {
    Error::invalid(format!(
        "cannot read the file, which may be damaged or cut short: {cause}"
    ))
}

/// The encoding that `--encoding` names.
fn encoding_named(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid(
            "--encoding names no known encoding; examples are windows-1252, utf-16le and shift_jis",
        )
    })
}

/// The encoding of a file that begins with `start`: that of its byte order mark, or else the one
/// that was `asked` for, or else UTF-8. A mark that contradicts `asked` is refused.
fn choose_encoding(start: &[u8], asked: Option<&'static Encoding>) -> Result<&'static Encoding> {
    let Some((marked, _)) = Encoding::for_bom(start) else {
        return Ok(asked.unwrap_or(UTF_8));
    };
    // The label utf-16 leaves the byte order to the mark.
    let is_utf16 = |encoding: &'static Encoding| encoding.name().starts_with("UTF-16");
    let agrees = asked.is_none_or(|asked| asked == marked || (is_utf16(asked) && is_utf16(marked)));
    if agrees {
        return Ok(marked);
    }
    let marked = marked.name();
    Err(Error::invalid(format!(
        "the file's byte order mark says {marked}; leave out --encoding"
    )))
}

/// The contents of `file`, through a decoder if it starts as gzip does.
fn decompress(file: File) -> io::Result<Box<dyn BufRead>> {
    let mut stored = BufReader::with_capacity(BUFFER_BYTES, file);
    if !stored.fill_buf()?.starts_with(GZIP_MAGIC) {
        return Ok(Box::new(stored));
    }
    let decoder = MultiGzDecoder::new(stored);
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)))
}

impl Lines {
    /// Reads `file` from its current offset. `label` is the value of `--encoding`.
    pub fn new(file: File, label: Option<&str>) -> Result<Self> {
        let asked = label.map(encoding_named).transpose()?;
        let mut plain = decompress(file).map_err(unreadable)?;
        let start = plain.fill_buf().map_err(unreadable)?;
        check_signature(start)?;
        let encoding = choose_encoding(start, asked)?;
        // UTF-8 passes through unchanged, so that a bad byte can be told from a U+FFFD that the
        // file really holds.
        let decoder = DecodeReaderBytesBuilder::new()
            .encoding((encoding != UTF_8).then_some(encoding))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(plain);
        let input = BufReader::with_capacity(BUFFER_BYTES, Box::new(decoder) as Box<dyn Read>);
        Ok(Self {
            input,
            encoding,
            number: 0,
            line: String::new(),
            content_bytes: 0,
        })
    }

    /// Moves to the next line. Returns false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.line).into_bytes();
        bytes.clear();
        self.content_bytes = 0;
        self.read_line(&mut bytes)?;
        if bytes.is_empty() {
            return Ok(false);
        }
        self.number += 1;
        // For any encoding but UTF-8, the decoder turns an invalid byte into U+FFFD.
        self.line = match String::from_utf8(bytes) {
            Ok(line) if self.encoding == UTF_8 || !line.contains(char::REPLACEMENT_CHARACTER) => {
                line
            }
            _ => {
                return Err(Error::invalid(format!(
                    "line {} holds bytes that are not valid {}; name the file's encoding with \
                     --encoding (Excel on Windows often writes windows-1252)",
                    self.number,
                    self.encoding.name()
                )));
            }
        };
        self.content_bytes = self.line.trim_end_matches(['\r', '\n']).len();
        Ok(true)
    }

    /// Moves to the next line that holds more than whitespace. Returns false at the end of the
    /// file.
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
            let end = buffer
                .iter()
                .position(|&byte| byte == b'\n' || byte == b'\r');
            let taken = end.map_or(buffer.len(), |end| end + 1);
            bytes.extend_from_slice(&buffer[..taken]);
            self.input.consume(taken);
            if bytes.len() > RECORD_BYTES {
                let line = self.number + 1;
                return Err(Error::limit(format!(
                    "line {line} is over the limit of 32 MiB; a row may have 4 MiB"
                )));
            }
            if end.is_some() || taken == 0 {
                break;
            }
        }
        if bytes.ends_with(b"\r") {
            let following = self.input.fill_buf().map_err(unreadable)?;
            if following.starts_with(b"\n") {
                bytes.push(b'\n');
                self.input.consume(1);
            }
        }
        Ok(())
    }

    /// The current line's number. The file's first line is 1.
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

#[cfg(test)]
mod tests {
    use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

    use super::choose_encoding;

    #[test]
    fn a_byte_order_mark_decides_unless_the_flag_contradicts_it() {
        let big_endian = b"\xfe\xff\0i";
        assert_eq!(choose_encoding(b"id", None), Ok(UTF_8));
        assert_eq!(choose_encoding(b"id", Some(WINDOWS_1252)), Ok(WINDOWS_1252));
        assert_eq!(choose_encoding(big_endian, None), Ok(UTF_16BE));
        assert_eq!(choose_encoding(big_endian, Some(UTF_16LE)), Ok(UTF_16BE));
        assert!(choose_encoding(big_endian, Some(WINDOWS_1252)).is_err());
    }
}
