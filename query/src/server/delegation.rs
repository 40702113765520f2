//! A node that is much slower than others hands a query to one of those, and only passes its result on.

use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::ipc::reader::StreamDecoder;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tonic::Status;
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::error_of;
use withy_proto::v1::{QueryResponse, ResultFormat, SqlRequest};

use crate::coordinator::Event;
use crate::errors::{from_arrow, interrupted};
use crate::exec::tasks::call_to;
use crate::sql::{Answer, Request, Statements};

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

/// As [`relay`], for a protocol that encodes the rows itself.
pub(super) async fn answer(
    statements: &Statements,
    node: NodeId,
    request: &Request,
    message: SqlRequest,
) -> Result<Option<Answer>> {
    let message = SqlRequest {
        format: ResultFormat::Arrow.into(),
        ..message
    };
    let Some(mut messages) = relay(statements, node, request, message).await? else {
        return Ok(None);
    };
    let mut decoder = StreamDecoder::new();
    let first = messages.try_next().await?.unwrap_or_default();
    let first = decode(&mut decoder, first)?;
    let Some(schema) = decoder.schema() else {
        return Ok(None);
    };
    let rest = messages.map(move |message| decode(&mut decoder, message?));
    let events = stream::iter([Ok(first)])
        .chain(rest)
        .map_ok(|events| stream::iter(events).map(Ok));
    Ok(Some(Answer {
        schema,
        events: events.try_flatten().boxed(),
        has_rows: true,
        held_bytes: None,
        written: None,
    }))
}

fn decode(decoder: &mut StreamDecoder, message: QueryResponse) -> Result<Vec<Event>> {
    let mut bytes = Buffer::from(message.arrow);
    let mut events = Vec::new();
    while !bytes.is_empty() {
        events.extend(
            decoder
                .decode(&mut bytes)
                .map_err(from_arrow)?
                .map(Event::Rows),
        );
    }
    Ok(events)
}
