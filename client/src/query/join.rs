//! Equi-joins of two tables: building one, running it, and asking for its plan.

use std::str::FromStr;

use tonic::Request;
use tonic::transport::Channel;
use withy_model::{Error, Filter, Result};
use withy_proto::v1::{self, join_request, query_client::QueryClient};

use super::start::{name_missing_service, start};
use super::{QueryResult, Strategy};
use crate::connection::{Connection, check_size, method};
use crate::retry::Effect;

/// Which rows a join returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum JoinType {
    /// Each pair that matches.
    #[default]
    Inner,
    /// Each pair that matches, and each left row without a match.
    Left,
    /// Each pair that matches, and each right row without a match.
    Right,
    /// Each pair that matches, and each row of either side without a match.
    Full,
    /// Each left row that has a match, once.
    Semi,
    /// Each left row that has no match.
    Anti,
}

/// A join of two tables on equal columns. NULL equals nothing.
///
/// A column that both tables have is named `table.column`, or `left.column` and `right.column` in a
/// self-join.
#[derive(Clone, Debug)]
pub struct Join(v1::JoinRequest);

/// How a join would run. The wording is for people, and may change between releases.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// `colocated`, `repartition`, `broadcast` or `lookup`. It is empty if the answer needs no rows
    /// joined.
    pub strategy: String,
    /// Why that strategy is used, as a sentence.
    pub reason: String,
    /// What crosses between nodes, as a sentence.
    pub moves: String,
    /// The operators, as an indented tree.
    pub plan: String,
}

impl FromStr for JoinType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "inner" => Self::Inner,
            "left" => Self::Left,
            "right" => Self::Right,
            "full" => Self::Full,
            "semi" => Self::Semi,
            "anti" => Self::Anti,
            _ => {
                return Err(Error::invalid(
                    "a join's type is inner, left, right, full, semi or anti",
                ));
            }
        })
    }
}

impl Join {
    /// An inner join of these tables. It needs at least one [`on`](Self::on).
    pub fn new(left: impl Into<String>, right: impl Into<String>) -> Self {
        let format = v1::ResultFormat::CompactRows.into();
        Self(v1::JoinRequest {
            left: left.into(),
            right: right.into(),
            format,
            ..Default::default()
        })
    }

    /// Adds a column of the left table and one of the right that must be equal.
    pub fn on(mut self, left: impl Into<String>, right: impl Into<String>) -> Self {
        self.0.on.push(join_request::Key {
            left: left.into(),
            right: right.into(),
        });
        self
    }

    /// Chooses which rows the join returns.
    pub fn join_type(mut self, join_type: JoinType) -> Self {
        self.0.r#type = i32::from(match join_type {
            JoinType::Inner => join_request::Type::Inner,
            JoinType::Left => join_request::Type::Left,
            JoinType::Right => join_request::Type::Right,
            JoinType::Full => join_request::Type::Full,
            JoinType::Semi => join_request::Type::Semi,
            JoinType::Anti => join_request::Type::Anti,
        });
        self
    }

    /// Adds a test of the joined rows. In a semi or anti join, one on a right column narrows the
    /// rows that can match.
    pub fn filter(mut self, filter: Filter) -> Self {
        self.0.filters.push(filter.into());
        self
    }

    /// The columns to return, in place of the left table's and then, except in a semi or anti join,
    /// the right's.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.columns = names.into_iter().map(Into::into).collect();
        self
    }

    /// The most rows to return. They come in no order.
    pub fn limit(mut self, rows: u64) -> Self {
        self.0.limit = Some(rows);
        self
    }

    /// Forces a strategy, in place of the one that the planner would choose.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.0.strategy = strategy.number();
        self
    }

    /// Returns one row with one column, `count`, in place of the rows.
    pub fn count_only(mut self) -> Self {
        self.0.count_only = true;
        self
    }
}

pub(crate) async fn run_join(connection: &Connection, join: Join) -> Result<QueryResult> {
    check_size(&join.0)?;
    start(
        connection,
        Effect::Reads,
        join.0,
        method!(QueryClient::join),
    )
    .await
}

pub(crate) async fn explain_join(connection: &Connection, join: Join) -> Result<Explanation> {
    let request = v1::ExplainRequest {
        query: Some(v1::explain_request::Query::Join(join.0)),
    };
    check_size(&request)?;
    let send = |channel: Channel, request: Request<v1::ExplainRequest>| async move {
        QueryClient::new(channel)
            .explain(request)
            .await
            .map_err(name_missing_service)
    };
    let v1::ExplainResponse { mut joins, plan } = connection.read(request, send).await?;
    let v1::explain_response::Join {
        strategy,
        reason,
        moves,
    } = joins.pop().unwrap_or_default();
    Ok(Explanation {
        strategy,
        reason,
        moves,
        plan,
    })
}
