//! A node that is much slower than others hands a query to one of those, and only passes its result on.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::Status;
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::error_of;
use withy_proto::v1::{QueryResponse, SqlRequest};

use crate::errors::interrupted;
use crate::exec::tasks::call_to;
use crate::sql::{Request, Statements};

type Messages = BoxStream<'static, Result<QueryResponse>>;

fn from_status(status: Status) -> Error {
    error_of(&status).unwrap_or_else(|| interrupted(status.message()))
}

/// `None` if the statement is to run here: it is a short one, may write, or has failed before its first rows.
pub(super) async fn relay(
    statements: &Statements,
    node: NodeId,
    request: &Request,
    message: SqlRequest,
) -> Result<Option<Messages>> {
    let start = request.text.trim_start().get(..4).unwrap_or_default();
    if !["sele", "with"]
        .iter()
        .any(|it| start.eq_ignore_ascii_case(it))
        || statements.points.may_read(request)
    {
        return Ok(None);
    }
    let mut statement = statements.begin(request);
    let starting = async {
        let (mut client, call) = call_to(&statements.executor.context.node, node, message)?;
        let mut messages = client
            .coordinate(call)
            .await
            .map_err(from_status)?
            .into_inner()
            .map_err(from_status);
        let mut first = Vec::new();
        // The columns may come alone.
        while first.len() < 2
            && let Some(message) = messages.try_next().await?
        {
            first.push(Ok(message));
        }
        Ok(stream::iter(first).chain(messages).boxed())
    };
    match statement.run(starting).await {
        Ok(messages) => Ok(Some(statement.follow(messages, |it| it.stats.is_some()))),
        Err(error) if error.reason == Reason::QueryCancelled => Err(error),
        Err(_) => Ok(None),
    }
}
