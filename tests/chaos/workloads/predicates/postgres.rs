//! The workload's transactions over PostgreSQL's protocol, on a connection each. SQLSTATEs are taken at their
//! word: only 40003, or a connection that is lost at the commit, leaves an outcome unknown.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use withy_client::{Error, Reason, Result};

use super::statement::{Answer, Parcel, Statement, Text};
use crate::postgres::socket::{message, query, startup, sync};

/// A statement has no time limit of its own, and a partition may hold it up.
const REPLY_TIME: Duration = Duration::from_secs(4);

pub struct Connection(TcpStream);

/// What came before a ReadyForQuery.
#[derive(Default)]
struct Replies {
    answers: Vec<Answer>,
    error: Option<Error>,
}

/// Parse, Bind and Execute, with parameters and results in binary form.
fn messages(statement: Statement) -> Vec<u8> {
    let Text { text, parameters } = statement.to_text();
    let count = (parameters.len() as u16).to_be_bytes();
    let bigint = 20_u32.to_be_bytes().repeat(parameters.len());
    let value = |it: &i64| [&8_u32.to_be_bytes()[..], &it.to_be_bytes()].concat();
    let values: Vec<u8> = parameters.iter().flat_map(value).collect();
    let binary = [0, 1, 0, 1];
    let parse = message(b'P', &[b"\0", text.as_bytes(), b"\0", &count, &bigint]);
    let bind = message(b'B', &[b"\0\0", &binary, &count, &values, &binary]);
    [parse, bind, message(b'E', &[&[0; 5]])].concat()
}

fn parcel_in(data_row: &[u8]) -> Parcel {
    let cell =
        |place: usize| i64::from_be_bytes(data_row[6 + 12 * place..][..8].try_into().unwrap());
    Parcel {
        id: cell(0),
        color: cell(1),
        shape: cell(2),
        weight: cell(3),
        stamp: cell(4),
    }
}

fn error_in(fields: &str) -> Error {
    let sqlstate = fields.split('\0').find_map(|it| it.strip_prefix('C'));
    let reason = match sqlstate.unwrap() {
        "23505" => Reason::UniqueViolation,
        // It stands for all after which another try may succeed.
        "40001" => Reason::Contended,
        "40003" => Reason::OutcomeUnknown,
        "57P01" | "57P03" | "53000" | "53100" => Reason::Unreachable,
        _ => Reason::Internal,
    };
    Error::new(reason, fields.replace('\0', " "))
}

impl Connection {
    pub async fn open(address: &str) -> Result<Self> {
        let unreachable = |cause: io::Error| Error::new(Reason::Unreachable, cause.to_string());
        let mut connection = Self(TcpStream::connect(address).await.map_err(unreachable)?);
        connection.0.set_nodelay(true).map_err(unreachable)?;
        connection
            .exchange(&startup(0, "database\0withy\0"), false)
            .await?;
        Ok(connection)
    }

    async fn replies_to(&mut self, messages: &[u8]) -> io::Result<Replies> {
        self.0.write_all(messages).await?;
        let mut replies = Replies::default();
        let mut rows = Vec::new();
        loop {
            let tag = self.0.read_u8().await?;
            let mut body = vec![0; self.0.read_u32().await? as usize - 4];
            self.0.read_exact(&mut body).await?;
            let text = String::from_utf8_lossy(&body);
            match tag {
                b'D' => rows.push(parcel_in(&body)),
                b'C' if text.starts_with("SELECT") => {
                    rows.sort();
                    replies
                        .answers
                        .push(Answer::Rows(std::mem::take(&mut rows)));
                }
                b'C' => {
                    let count = text.trim_end_matches('\0').rsplit(' ').next().unwrap();
                    replies.answers.extend(count.parse().map(Answer::Written));
                }
                b'E' => replies.error = Some(error_in(&text)),
                b'Z' => return Ok(replies),
                _ => {}
            }
        }
    }

    async fn exchange(&mut self, messages: &[u8], commits: bool) -> Result<Vec<Answer>> {
        match timeout(REPLY_TIME, self.replies_to(messages)).await {
            Ok(Ok(replies)) => replies.error.map_or(Ok(replies.answers), Err),
            _ if commits => Err(Error::new(Reason::OutcomeUnknown, "no reply to a commit")),
            _ => Err(Error::new(Reason::Unreachable, "no reply")),
        }
    }

    /// Sends a BEGIN, a COMMIT or a ROLLBACK.
    pub async fn control(&mut self, text: &str) -> Result<()> {
        self.exchange(&query(text), text == "commit")
            .await
            .map(drop)
    }

    /// Sends statements before one Sync, which commits them unless a transaction was begun.
    pub async fn pipeline(
        &mut self,
        statements: &[Statement],
        commits: bool,
    ) -> Result<Vec<Answer>> {
        let all: Vec<u8> = statements
            .iter()
            .copied()
            .flat_map(messages)
            .chain(sync())
            .collect();
        let answers = self.exchange(&all, commits).await?;
        assert_eq!(answers.len(), statements.len());
        Ok(answers)
    }
}
