//! [`Session`]: statements in turn, with transactions from BEGIN to COMMIT.
//!
//! A session holds a stream to a node only while a transaction is open. If that stream is lost, the
//! session stays in the failed transaction until its caller ends it, so a statement that was meant
//! for the transaction never runs outside it.

use std::mem;

use withy_model::timeout::Setting;
use withy_model::{Error, Reason, Result};
use withy_proto::v1::session_response::State as NodeState;

use super::kind::Kind;
use super::stream::{self, Opening, SessionStream};
use super::{QueryResult, Sql, run_sql};
use crate::connection::{Connection, check_size};
use crate::routing::Destination;

/// Runs statements one after another, BEGIN, COMMIT, ROLLBACK and savepoints among them. Dropping
/// it rolls back a transaction that is open.
pub struct Session {
    connection: Connection,
    state: State,
    /// From `SET statement_timeout`. Zero means none.
    timeout: std::time::Duration,
}

enum State {
    NoTransaction,
    /// BEGIN has yet to be sent, and travels with the first statement.
    Beginning,
    Open {
        stream: Box<SessionStream>,
        has_failed: bool,
    },
    /// The stream is gone, and the transaction with it.
    Lost,
    /// The caller stopped waiting for COMMIT.
    InDoubt,
}

impl Session {
    pub(crate) fn new(connection: &Connection) -> Self {
        Self {
            connection: connection.clone(),
            timeout: std::time::Duration::ZERO,
            state: State::NoTransaction,
        }
    }

    /// A session that is in a transaction from the start.
    pub(super) fn beginning(connection: &Connection) -> Self {
        Self {
            connection: connection.clone(),
            timeout: std::time::Duration::ZERO,
            state: State::Beginning,
        }
    }

    /// Runs a statement. Outside a transaction that is as [`Client::sql`](crate::Client::sql).
    ///
    /// Within one, the result is read whole before this returns. The statement has no time limit,
    /// since it may queue for a row. If the node fails, the error is [`Reason::Unreachable`], or
    /// [`Reason::OutcomeUnknown`] once COMMIT was sent.
    ///
    /// After that, or if this future is dropped midway, statements fail until ROLLBACK. A COMMIT
    /// that is dropped may still be applied. One that returns an error has ended the transaction.
    pub async fn sql(&mut self, sql: Sql) -> Result<QueryResult> {
        if let Some(Setting {
            timeout,
            is_local: false,
        }) = Setting::parse(sql.text()).transpose()?
        {
            self.timeout = timeout;
            return Ok(QueryResult::done());
        }
        let sql = sql.or_timeout(self.timeout);
        let kind = Kind::of(sql.text());
        match (&self.state, kind) {
            (State::NoTransaction, Kind::Read | Kind::Write) => {
                run_sql(&self.connection, sql).await
            }
            (State::Beginning, Kind::Commit)
            | (State::Beginning | State::Lost | State::InDoubt, Kind::Rollback) => {
                self.state = State::NoTransaction;
                Ok(QueryResult::done())
            }
            (State::Lost | State::InDoubt, _) => Err(self.refuse(kind)),
            _ => self.send(sql, kind).await,
        }
    }

    /// Whether a transaction is open, failed or not.
    pub fn in_transaction(&self) -> bool {
        !matches!(self.state, State::NoTransaction)
    }

    /// Whether a transaction is open and has had an error, so that it takes only a rollback.
    pub fn has_failed(&self) -> bool {
        match self.state {
            State::NoTransaction | State::Beginning => false,
            State::Open { has_failed, .. } => has_failed,
            State::Lost | State::InDoubt => true,
        }
    }

    /// Fails the open transaction, if there is one, and frees its rows. Statements then fail until
    /// ROLLBACK.
    pub fn fail_transaction(&mut self) {
        if matches!(self.state, State::Beginning | State::Open { .. }) {
            self.enter(State::Lost);
        }
    }

    async fn send(&mut self, sql: Sql, kind: Kind) -> Result<QueryResult> {
        let was_in_transaction = self.in_transaction();
        // This is the state that is left if the future is dropped.
        let unanswered = match kind {
            Kind::Commit if was_in_transaction => State::InDoubt,
            _ => State::Lost,
        };
        let before = mem::replace(&mut self.state, unanswered);
        let answer = match exchange(&self.connection, before, sql, kind).await {
            Ok(answer) => answer,
            Err(error) => {
                if !was_in_transaction || matches!(kind, Kind::Commit | Kind::Rollback) {
                    self.state = State::NoTransaction;
                }
                // A node rolls back the transaction of a call that has ended.
                if was_in_transaction && kind == Kind::Rollback {
                    return Ok(QueryResult::done());
                }
                return Err(error);
            }
        };
        if answer.state == NodeState::NoTransaction {
            answer.stream.close(&self.connection);
            // Only COMMIT and ROLLBACK may let later statements run outside a transaction.
            if !was_in_transaction || matches!(kind, Kind::Commit | Kind::Rollback) {
                self.state = State::NoTransaction;
            }
        } else {
            self.state = State::Open {
                stream: Box::new(answer.stream),
                has_failed: answer.state == NodeState::FailedTransaction,
            };
        }
        answer.outcome
    }

    /// The error for a statement of a transaction that has no stream any more.
    fn refuse(&mut self, kind: Kind) -> Error {
        let (reason, cause) = match self.state {
            State::InDoubt => (
                Reason::OutcomeUnknown,
                "COMMIT was cancelled, and may or may not be applied",
            ),
            _ => (
                Reason::TransactionFailed,
                "the transaction was cancelled or lost its node, and nothing of it is written",
            ),
        };
        if kind != Kind::Commit {
            return Error::new(reason, format!("{cause}; end it with ROLLBACK"));
        }
        self.state = State::NoTransaction;
        Error::new(reason, cause)
    }

    fn enter(&mut self, state: State) {
        if let State::Open { stream, .. } = mem::replace(&mut self.state, state) {
            stream.close(&self.connection);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.enter(State::NoTransaction);
    }
}

/// Runs a statement on the stream of `state`, or else on a new one.
async fn exchange(
    connection: &Connection,
    state: State,
    sql: Sql,
    kind: Kind,
) -> Result<stream::Answer> {
    let statement = sql.into_request();
    check_size(&statement)?;
    let (destination, follows_begin) = match state {
        State::Open { stream, .. } => return stream.run(connection, statement, kind).await,
        State::Beginning => (connection.routes().for_any_rows(), true),
        _ => (Destination::AnyNode, false),
    };
    let opening = Opening {
        statement,
        follows_begin,
    };
    stream::open(connection, destination, opening).await
}
