//! The cluster's running statements and open transactions.

use std::time::Duration;

use withy_model::{Result, levels};
use withy_proto::v1::{self, query_client::QueryClient};

use crate::admin::status::require_level;
use crate::connection::{Connection, method};

/// A statement, or a transaction with its latest statement.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QueryInfo {
    /// For [`Client::cancel_query`](crate::Client::cancel_query).
    pub id: String,
    /// Its first 4 KiB, without the values of its parameters.
    pub text: String,
    /// The address that it came from.
    pub client: String,
    /// The name of its token, if it needed one.
    pub token: Option<String>,
    pub node: String,
    /// `running`, `waiting`, `committing` or `idle in transaction`. Among the slowest: `done`, `failed` or `cancelled`.
    pub state: String,
    pub waits_for: Option<String>,
    /// Since its transaction began. Among the slowest: how long the statement took.
    pub age: Duration,
    pub memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Queries {
    /// The oldest first.
    pub running: Vec<QueryInfo>,
    /// Of the last hour, the slowest first.
    pub slowest: Vec<QueryInfo>,
    /// The nodes that did not answer.
    pub unreachable: Vec<String>,
}

fn decode(query: v1::QueryInfo) -> QueryInfo {
    QueryInfo {
        id: query.id,
        text: query.text,
        client: query.client,
        token: Some(query.token).filter(|it| !it.is_empty()),
        node: query.node,
        state: query.state,
        waits_for: Some(query.waits_for).filter(|it| !it.is_empty()),
        age: Duration::from_millis(query.age_ms),
        memory_bytes: query.memory_bytes,
    }
}

pub(crate) async fn list(connection: &Connection) -> Result<Queries> {
    require_level(connection, levels::RUNNING_QUERIES).await?;
    let list = connection
        .read(
            v1::ListQueriesRequest {},
            method!(QueryClient::list_queries),
        )
        .await?;
    Ok(Queries {
        running: list.running.into_iter().map(decode).collect(),
        slowest: list.slowest.into_iter().map(decode).collect(),
        unreachable: list.unreachable,
    })
}

pub(crate) async fn cancel(connection: &Connection, id: &str) -> Result<()> {
    require_level(connection, levels::RUNNING_QUERIES).await?;
    let request = v1::CancelQueryRequest { id: id.to_owned() };
    connection
        .read(request, method!(QueryClient::cancel_query))
        .await
        .map(drop)
}
