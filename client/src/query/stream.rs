//! One call of `Query/Session`, which carries the statements of one transaction to one node.
//!
//! Every statement's answer is read whole before the next is asked for. A stream is used by value,
//! so one whose answer is left half read is dropped with the future that read it, and that cancels
//! the call.

use futures::channel::mpsc;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Code, Request, Response, Status, Streaming};
use withy_model::{Error, Reason, Result};
use withy_proto::v1::session_response::State;
use withy_proto::v1::{self, query_client::QueryClient};
use withy_proto::{error_of, status_of};

use super::QueryResult;
use super::kind::Kind;
use crate::connection::Connection;
use crate::retry::{CallKind, Effect, is_transient};
use crate::routing::{Destination, Target};
use crate::transport::describe;

pub(super) struct SessionStream {
    target: Target,
    /// It holds two statements at most: BEGIN and the one after it.
    requests: mpsc::UnboundedSender<v1::SqlRequest>,
    responses: Streaming<v1::SessionResponse>,
}

/// What a node answered to one statement.
pub(super) struct Answer {
    pub outcome: Result<QueryResult>,
    /// The session's state after the statement.
    pub state: State,
    pub stream: SessionStream,
}

/// The statement with which a stream opens.
#[derive(Clone)]
pub(super) struct Opening {
    pub statement: v1::SqlRequest,
    /// Whether BEGIN is sent just ahead of it, which saves a round trip.
    pub follows_begin: bool,
}

/// Opens a stream, and runs its first statement. No transaction has anything to lose until then, so
/// a node that fails is replaced by another.
pub(super) async fn open(
    connection: &Connection,
    destination: Destination,
    opening: Opening,
) -> Result<Answer> {
    let kind = CallKind::Query;
    connection
        .call_as(kind, destination, Effect::Reads, opening, attempt)
        .await
}

/// A node must accept the call by `accept_by`. The statement may then queue for a row for long.
async fn attempt(
    target: Target,
    request: Request<Opening>,
    accept_by: Instant,
) -> Result<Response<Answer>, Status> {
    let (mut headers, extensions, opening) = request.into_parts();
    headers.remove("grpc-timeout");
    let may_write_alone = opening.follows_begin && Kind::of(&opening.statement.sql) == Kind::Write;
    let begin = opening.follows_begin.then(|| v1::SqlRequest {
        sql: "begin".to_owned(),
        ..Default::default()
    });
    let (requests, queue) = mpsc::unbounded();
    for statement in begin.into_iter().chain([opening.statement]) {
        requests.unbounded_send(statement).ok();
    }

    let mut service =
        QueryClient::new(target.channel.clone()).max_decoding_message_size(usize::MAX);
    // Boxed, since the compiler cannot otherwise prove that callers' futures are `Send`.
    let call = service.session(Request::from_parts(headers, extensions, queue));
    let responses = timeout_at(accept_by, call.boxed())
        .await
        .map_err(|_| Status::deadline_exceeded("no answer in time"))?
        .map_err(name_missing_call)?;
    let stream = SessionStream {
        target,
        requests,
        responses: responses.into_inner(),
    };

    let mut answer = stream.receive().await?;
    if opening.follows_begin {
        match answer.outcome {
            Ok(_) => answer = answer.stream.receive().await?,
            Err(error) if may_write_alone && answer.state == State::NoTransaction => {
                let message = format!("BEGIN failed, so the statement may have run alone: {error}");
                return Err(status_of(Error::internal(message)));
            }
            Err(error) => return Err(status_of(error)),
        }
    }
    match answer.outcome {
        Err(error) if is_transient(error.reason) => Err(status_of(error)),
        _ => Ok(Response::new(answer)),
    }
}

/// Says why a node has no `Session`, which would otherwise pass for a node that cannot be reached.
fn name_missing_call(status: Status) -> Status {
    if status.code() != Code::Unimplemented {
        return status;
    }
    let message = "the node runs no SQL transactions; upgrade the cluster, to a build of withy \
                   with the `sql` feature";
    status_of(Error::new(Reason::Refused, message))
}

impl SessionStream {
    /// Runs a statement. An error means that the call is over, and the transaction with it.
    pub async fn run(
        mut self,
        connection: &Connection,
        statement: v1::SqlRequest,
        kind: Kind,
    ) -> Result<Answer> {
        let target = self.target.clone();
        let answer = match self.send(statement) {
            Ok(()) => self.receive().await.map_err(|status| match kind {
                Kind::Commit => lost_commit(&status, &target),
                _ => lost_transaction(&status, &target),
            }),
            Err(status) => Err(lost_transaction(&status, &target)),
        };
        let error = match &answer {
            Ok(answer) => answer.outcome.as_ref().err(),
            Err(error) => Some(error),
        };
        // The next transaction tries another node.
        if error.is_some_and(|error| error.reason.is_unavailable()) {
            connection.routes().mark_failed(&target);
            connection.routes().request_refresh();
        }
        answer
    }

    /// Ends the call, which rolls back a transaction that is still open.
    pub fn close(self, connection: &Connection) {
        let mut responses = self.responses;
        drop(self.requests);
        // Reading to the end spares the connection a reset of the stream for every transaction.
        let time_limit = connection.timeout();
        connection.runtime().spawn(async move {
            timeout(time_limit, responses.next()).await.ok();
        });
    }

    /// Sends nothing if the call is known to be over, so that a COMMIT is not needlessly in doubt.
    fn send(&mut self, statement: v1::SqlRequest) -> Result<(), Status> {
        if let Some(unasked) = self.responses.message().now_or_never() {
            let failure = unasked?.and_then(|response| response.failure);
            return Err(failure.map_or_else(ended_early, |it| status_of(it.into())));
        }
        let sent = self.requests.unbounded_send(statement);
        sent.map_err(|_| ended_early())
    }

    async fn receive(mut self) -> Result<Answer, Status> {
        let mut result = QueryResult::empty();
        loop {
            let response = self.responses.message().await?.ok_or_else(ended_early)?;
            let state = response.state();
            result.add(response.part.unwrap_or_default());
            let outcome = match response.failure {
                Some(failure) => Err(failure.into()),
                None if result.stats().is_some() => Ok(result),
                None => continue,
            };
            return Ok(Answer {
                outcome,
                state,
                stream: self,
            });
        }
    }
}

fn ended_early() -> Status {
    Status::aborted("the node ended the call")
}

/// The error for a call that ended before COMMIT was sent.
fn lost_transaction(status: &Status, target: &Target) -> Error {
    match error_of(status) {
        Some(error) if !is_transient(error.reason) => error,
        _ => {
            let message = format!(
                "the session broke, so nothing of its transaction is written: {}: {}",
                target.address,
                describe(status)
            );
            Error::new(Reason::Unreachable, message)
        }
    }
}

/// The error for a call that ended after COMMIT was sent.
fn lost_commit(status: &Status, target: &Target) -> Error {
    match error_of(status) {
        Some(error) if error.reason == Reason::TransactionFailed => error,
        _ => {
            let message = format!(
                "the session broke during COMMIT, which may or may not be applied: {}: {}",
                target.address,
                describe(status)
            );
            Error::new(Reason::OutcomeUnknown, message)
        }
    }
}
