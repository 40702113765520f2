//! Running a query to its end through the client. Rows are compared as lines of text.

use tokio::time::timeout;
use withy_client::{
    Client, Column, Error, Join, QueryResult, QueryStats, Result, Sql, Strategy, Value,
};

use crate::harness::WORK_PATIENCE;

#[derive(Clone, Debug)]
pub enum Query {
    Join(Join),
    Sql(Sql),
}

#[derive(Debug)]
pub struct Answer {
    pub columns: Vec<Column>,
    /// A [`line`] for each row, as they came.
    pub lines: Vec<String>,
    pub stats: QueryStats,
}

/// The values with `|` between them. The two zeros of a float are one number, so they read the
/// same.
pub fn line(values: &[Value]) -> String {
    let cell = |value: &Value| match value {
        Value::Float(float) => Value::Float(float + 0.0).to_string(),
        other => other.to_string(),
    };
    values.iter().map(cell).collect::<Vec<_>>().join("|")
}

impl From<Join> for Query {
    fn from(join: Join) -> Self {
        Self::Join(join)
    }
}

impl From<Sql> for Query {
    fn from(sql: Sql) -> Self {
        Self::Sql(sql)
    }
}

impl From<&str> for Query {
    fn from(statement: &str) -> Self {
        Self::Sql(Sql::new(statement))
    }
}

impl From<String> for Query {
    fn from(statement: String) -> Self {
        Self::Sql(Sql::new(statement))
    }
}

impl Query {
    pub fn under(&self, strategy: Strategy) -> Self {
        match self.clone() {
            Self::Join(join) => Self::Join(join.strategy(strategy)),
            Self::Sql(sql) => Self::Sql(sql.strategy(strategy)),
        }
    }
}

/// A query that never ends is an error too.
pub async fn ask(client: &Client, query: impl Into<Query>) -> Result<Answer> {
    let query: Query = query.into();
    let whole = async {
        let result = match query {
            Query::Join(join) => client.join(join).await?,
            Query::Sql(sql) => client.sql(sql).await?,
        };
        Answer::read(result).await
    };
    timeout(WORK_PATIENCE, whole)
        .await
        .unwrap_or_else(|_| Err(Error::internal("the test gave up waiting for the query")))
}

/// The sorted lines of a query that must succeed.
pub async fn lines_of(client: &Client, query: impl Into<Query>) -> Vec<String> {
    let query: Query = query.into();
    let mut lines = ask(client, query.clone())
        .await
        .unwrap_or_else(|error| panic!("{query:?}: {error:?}"))
        .lines;
    lines.sort_unstable();
    lines
}

impl Answer {
    /// Reads what is left of a result.
    pub async fn read(mut result: QueryResult) -> Result<Self> {
        let mut lines = Vec::new();
        while let Some(row) = result.next().await? {
            lines.push(line(row.values()));
        }
        let stats = result.stats().expect("a whole result has stats").clone();
        Ok(Self {
            columns: result.columns().to_vec(),
            lines,
            stats,
        })
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns
            .iter()
            .map(|column| column.name.as_str())
            .collect()
    }
}
