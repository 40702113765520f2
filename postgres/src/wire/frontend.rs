//! Reading a client's messages.
//!
//! `pgwire` writes the server's messages. Its readers are not used, since they replace bytes that are no
//! UTF-8, which would change a statement's text, and panic on a message that is too short.

use bytes::Bytes;

use crate::failure::{Failure, Outcome};
use crate::types::{Format, binary, text};

const TLS_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;
const CANCEL_REQUEST: u32 = 80_877_102;

/// A connection's first message, which has no tag.
pub(crate) enum Opening {
    Tls,
    Gss,
    Cancel {
        process: i32,
        secret: i32,
    },
    Startup {
        minor_version: u16,
        parameters: Vec<(String, String)>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Statement,
    Portal,
}

pub(crate) struct Bind {
    pub portal: String,
    pub statement: String,
    pub parameter_formats: Vec<Format>,
    pub parameters: Vec<Option<Bytes>>,
    pub result_formats: Vec<Format>,
}

pub(crate) enum Message {
    Password(String),
    Query(String),
    Parse {
        name: String,
        text: String,
        oids: Vec<u32>,
    },
    Bind(Bind),
    Describe(Target, String),
    /// With 0 for all rows.
    Execute {
        portal: String,
        most_rows: usize,
    },
    Close(Target, String),
    Flush,
    Sync,
    CopyData(Bytes),
    CopyDone,
    CopyFail(String),
    Terminate,
    /// It could not be read, but the next one can. `true` if it was a `Query`.
    Malformed(Failure, bool),
}

struct Body<'a>(&'a [u8]);

fn short() -> Failure {
    Failure::violation("a message is cut short")
}

impl<'a> Body<'a> {
    fn array<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(short)?;
        self.0 = rest;
        Ok(*first)
    }

    fn int(&mut self) -> Outcome<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn string(&mut self) -> Outcome<String> {
        let end = self.0.iter().position(|&it| it == 0).ok_or_else(short)?;
        let string = text::utf8(&self.0[..end])?.to_owned();
        self.0 = &self.0[end + 1..];
        Ok(string)
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Outcome<T>) -> Outcome<Vec<T>> {
        (0..u16::from_be_bytes(self.array()?))
            .map(|_| item(self))
            .collect()
    }

    fn format(&mut self) -> Outcome<Format> {
        match self.array()? {
            [0, 0] => Ok(Format::Text),
            [0, 1] => Ok(Format::Binary),
            _ => Err(Failure::violation("a format is 0 or 1")),
        }
    }

    fn target(&mut self) -> Outcome<Target> {
        match &self.array()? {
            b"S" => Ok(Target::Statement),
            b"P" => Ok(Target::Portal),
            _ => Err(Failure::violation("a target is S or P")),
        }
    }

    fn value(&mut self) -> Outcome<Option<&'a [u8]>> {
        binary::take_value(&mut self.0).ok_or_else(short)
    }
}

pub(super) fn opening(bytes: &[u8]) -> Outcome<Opening> {
    let mut body = Body(bytes);
    Ok(match body.int()? as u32 {
        TLS_REQUEST => Opening::Tls,
        GSS_REQUEST => Opening::Gss,
        CANCEL_REQUEST => Opening::Cancel {
            process: body.int()?,
            secret: body.int()?,
        },
        version if version >> 16 == 3 => {
            let mut parameters = Vec::new();
            while body.0 != [0] {
                parameters.push((body.string()?, body.string()?));
            }
            Opening::Startup {
                minor_version: version as u16,
                parameters,
            }
        }
        version => {
            return Err(Failure::unsupported(format_args!(
                "version {} of the protocol",
                version >> 16
            )));
        }
    })
}

/// Fails only if the stream cannot be trusted any further.
pub(super) fn message(tag: u8, bytes: &Bytes) -> Outcome<Message> {
    match read(tag, bytes) {
        Err(failure) if !failure.is_fatal => Ok(Message::Malformed(failure, tag == b'Q')),
        outcome => outcome,
    }
}

fn read(tag: u8, bytes: &Bytes) -> Outcome<Message> {
    let mut body = Body(bytes);
    let message = match tag {
        b'p' => Message::Password(body.string()?),
        b'Q' => Message::Query(body.string()?),
        b'P' => Message::Parse {
            name: body.string()?,
            text: body.string()?,
            oids: body.list(|it| it.array().map(u32::from_be_bytes))?,
        },
        b'B' => Message::Bind(Bind {
            portal: body.string()?,
            statement: body.string()?,
            parameter_formats: body.list(Body::format)?,
            parameters: body.list(|it| Ok(it.value()?.map(|value| bytes.slice_ref(value))))?,
            result_formats: body.list(Body::format)?,
        }),
        b'D' => Message::Describe(body.target()?, body.string()?),
        b'E' => Message::Execute {
            portal: body.string()?,
            most_rows: body.int()?.max(0) as usize,
        },
        b'C' => Message::Close(body.target()?, body.string()?),
        b'H' => Message::Flush,
        b'S' => Message::Sync,
        b'd' => return Ok(Message::CopyData(bytes.clone())),
        b'c' => Message::CopyDone,
        b'f' => Message::CopyFail(body.string()?),
        b'X' => Message::Terminate,
        _ => return Err(Failure::violation(format!("there is no message of type {tag}")).fatal()),
    };
    body.0
        .is_empty()
        .then_some(message)
        .ok_or_else(|| Failure::violation("a message has bytes past its end"))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded::config())]

    #[test]
    fn a_body_with_a_known_tag_never_ends_the_connection(
        bytes in proptest::collection::vec(proptest::sample::select(&b"\0\0\0\0\x01\x03\xffSa"[..]), 0..16),
    ) {
        opening(&bytes).ok();
        for &tag in b"pQPBDECHSdcfX" {
            assert!(message(tag, &bytes.clone().into()).is_ok());
        }
    }
}
