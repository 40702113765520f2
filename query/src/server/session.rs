//! `Query.Session`: a session for as long as one gRPC call lasts.
//!
//! It runs in a task of its own, so that its time runs out even if its client reads nothing.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc::{self, Sender};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, Streaming};
use withy_model::{Error, Reason, Result, Role, limits};
use withy_node::handle::{Requester, TableRights};
use withy_proto::status_of;
use withy_proto::v1::session_response::State;
use withy_proto::v1::{QueryResponse, SessionResponse, SqlRequest};

use super::messages;
use super::request::decode;
use crate::sql::{Request, Session, SessionState, Statements};

pub(super) type Responses = BoxStream<'static, Result<SessionResponse, Status>>;

struct Call {
    statements: Statements,
    session: Session,
    role: Role,
    rights: TableRights,
    requester: Requester,
    responses: Sender<SessionResponse>,
}

/// Dropping the stream stops the statement at hand, and rolls back.
pub(super) fn serve(
    statements: Statements,
    role: Role,
    rights: TableRights,
    requester: Requester,
    requests: Streaming<SqlRequest>,
) -> Responses {
    let (responses, receiver) = mpsc::channel(2);
    let stop = statements.executor.context.node.until_stop();
    let call = Call {
        session: Session::new(statements.clone()),
        statements,
        role,
        rights,
        requester,
        responses,
    };
    let task = AbortOnDropHandle::new(tokio::spawn(
        stop.run_until_cancelled_owned(call.run(requests)),
    ));
    let end = futures::stream::once(task).filter_map(async |ended| match ended {
        Ok(Some(outcome)) => outcome.err().map(Err),
        _ => Some(Err(status_of(Error::new(
            Reason::Unreachable,
            "the session has ended, as when its node stops",
        )))),
    });
    ReceiverStream::new(receiver).map(Ok).chain(end).boxed()
}

impl Call {
    async fn run(mut self, mut requests: Streaming<SqlRequest>) -> Result<(), Status> {
        loop {
            let Ok(request) = timeout(limits::IDLE_TRANSACTION, requests.message()).await else {
                self.session.expire();
                continue;
            };
            let Some(request) = request? else {
                return Ok(());
            };
            if let Err(error) = self.answer(request).await {
                self.session.fail(&error);
                self.send(SessionResponse {
                    failure: Some(error.into()),
                    ..self.response(None)
                })
                .await;
            }
        }
    }

    async fn answer(&mut self, request: SqlRequest) -> Result<()> {
        let format = messages::format_of(request.format)?;
        let answer = self
            .session
            .execute(
                Request {
                    requester: self.requester.clone(),
                    ..decode(request, &self.rights)?
                },
                self.role,
            )
            .await?;
        let mut parts = messages::stream(&self.statements.executor.context, answer, format)?;
        while let Some(part) = parts.try_next().await? {
            if part.stats.is_some() {
                drop(parts);
                self.send(self.response(Some(part))).await;
                break;
            }
            if timeout(
                limits::IDLE_TRANSACTION,
                self.responses.send(self.response(Some(part))),
            )
            .await
            .is_err()
            {
                self.session.expire();
                return Err(Error::new(
                    Reason::QueryInterrupted,
                    format!(
                        "the result was left unread for {:?}",
                        limits::IDLE_TRANSACTION
                    ),
                ));
            }
        }
        Ok(())
    }

    fn response(&self, part: Option<QueryResponse>) -> SessionResponse {
        let state = match self.session.state() {
            SessionState::Idle => State::NoTransaction,
            SessionState::InTransaction => State::InTransaction,
            SessionState::Failed => State::FailedTransaction,
        };
        SessionResponse {
            part,
            failure: None,
            state: state.into(),
        }
    }

    /// Sends the last message of an answer, however long the client takes to make room for it.
    async fn send(&mut self, response: SessionResponse) {
        loop {
            match timeout(limits::IDLE_TRANSACTION, self.responses.reserve()).await {
                Ok(Ok(room)) => return room.send(response),
                Ok(Err(_)) => return,
                Err(_) => self.session.expire(),
            }
        }
    }
}
