//! Decoding what a client sent.

use std::sync::Arc;

use tonic::Request;
use withy_model::{Error, RequestId, Result, Role};
use withy_node::handle::{Requester, TableRights};
use withy_proto::{decode_all, v1};

use crate::context::QueryContext;
use crate::plan::Strategy;
use crate::sql::{self, Statement};

/// The caller's role. The node's guard lets in whoever may read, and attaches the role so that a
/// statement that writes can check it.
pub(super) fn role_of<T>(request: &Request<T>) -> Role {
    request.extensions().get().copied().unwrap_or(Role::Read)
}

/// The tables that the caller may use. The guard attaches them only if those are not all.
pub(super) fn rights_of<T>(request: &Request<T>) -> TableRights {
    request.extensions().get().cloned().unwrap_or_default()
}

pub(super) fn requester_of<T>(request: &Request<T>) -> Requester {
    request.extensions().get().cloned().unwrap_or_default()
}

pub(super) fn decode(message: v1::SqlRequest, rights: &TableRights) -> Result<sql::Request> {
    Ok(sql::Request {
        id: parse_request_id(&message.request_id)?,
        strategy: decode_strategy(message.strategy)?,
        timeout: message
            .timeout
            .map(|it| withy_proto::decode_duration("a timeout", it))
            .transpose()?,
        ..sql::Request::new(message.sql, decode_all(message.parameters)?, rights.clone())
    })
}

/// Decodes a statement, and plans it.
pub(super) async fn prepare(
    context: &Arc<QueryContext>,
    message: v1::SqlRequest,
    rights: &TableRights,
) -> Result<Statement> {
    sql::prepare(context, decode(message, rights)?).await
}

pub(super) fn decode_strategy(number: i32) -> Result<Strategy> {
    match v1::Strategy::try_from(number) {
        Ok(v1::Strategy::Auto) => Ok(Strategy::Auto),
        Ok(v1::Strategy::Colocated) => Ok(Strategy::Colocated),
        Ok(v1::Strategy::Repartition) => Ok(Strategy::Repartition),
        Ok(v1::Strategy::Broadcast) => Ok(Strategy::Broadcast),
        Ok(v1::Strategy::Lookup) => Ok(Strategy::Lookup),
        Err(_) => Err(Error::invalid("this release lacks that strategy")),
    }
}

pub(super) fn parse_request_id(text: &str) -> Result<Option<RequestId>> {
    if text.is_empty() {
        return Ok(None);
    }
    text.parse()
        .map(|id| Some(RequestId(id)))
        .map_err(|_| Error::invalid("request_id must be a UUID"))
}
