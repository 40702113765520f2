//! What came of a statement, in terms that are the same for both databases.

use tokio::time::timeout;
use withy_client::{Error, Reason, Result, Session, Sql};

use super::steps::Verb;
use crate::harness::PATIENCE;
use crate::query::answer::line;
use crate::query::oracle::compare::shows_insides;
use crate::query::oracle::postgres;

/// The label of a statement that wrote at least one row.
pub const WROTE: &str = "wrote rows";

#[derive(Debug)]
pub enum Outcome {
    Done {
        /// Sorted, since no statement's order is compared.
        lines: Vec<String>,
        written: Option<u64>,
    },
    Failed(Error),
}

/// The reason that withy gives where PostgreSQL gives `sqlstate`.
fn reason_of(sqlstate: &str) -> Option<Reason> {
    match sqlstate {
        "23505" => Some(Reason::UniqueViolation),
        "23514" => Some(Reason::CheckViolation),
        "22003" => Some(Reason::Overflow),
        "25P02" => Some(Reason::TransactionFailed),
        // NOT NULL, the length of a varchar, and an unknown savepoint.
        "23502" | "22001" | "3B001" => Some(Reason::InvalidArgument),
        _ => None,
    }
}

impl Outcome {
    fn done(mut lines: Vec<String>, written: Option<u64>) -> Self {
        lines.sort_unstable();
        Self::Done { lines, written }
    }

    pub async fn in_withy(session: &mut Session, statement: &str) -> Self {
        async fn read(session: &mut Session, statement: &str) -> Result<Outcome> {
            let mut result = session.sql(Sql::new(statement)).await?;
            let mut lines = Vec::new();
            while let Some(row) = result.next().await? {
                lines.push(line(row.values()));
            }
            Ok(Outcome::done(lines, result.rows_written()))
        }
        timeout(PATIENCE, Box::pin(read(session, statement)))
            .await
            .unwrap_or_else(|_| Err(Error::internal("the statement does not end")))
            .unwrap_or_else(Self::Failed)
    }

    /// Panics if the statement fails in a way that no generated one should.
    pub async fn in_postgres(session: &mut postgres::Session, statement: &str) -> Self {
        let (rows, count) = match session.run(statement).await {
            Ok(answer) => answer,
            Err(refusal) => {
                let reason = reason_of(&refusal.sqlstate)
                    .unwrap_or_else(|| panic!("PostgreSQL refuses {statement}: {refusal:?}"));
                return Self::Failed(Error::new(reason, refusal.message));
            }
        };
        let is_write = Verb::of(statement) == Verb::Write;
        if is_write && !statement.contains(" returning ") {
            return Self::done(vec![count.to_string()], Some(count));
        }
        let joined = |row: &Vec<Option<String>>| {
            let cells: Vec<&str> = row
                .iter()
                .map(|it| it.as_deref().unwrap_or("NULL"))
                .collect();
            cells.join("|")
        };
        Self::done(rows.iter().map(joined).collect(), is_write.then_some(count))
    }

    /// Whether this outcome of withy's is PostgreSQL's.
    pub fn matches(&self, theirs: &Self) -> bool {
        match (self, theirs) {
            (Self::Failed(ours), Self::Failed(theirs)) => {
                ours.reason == theirs.reason && !shows_insides(ours)
            }
            (
                Self::Done { lines, written },
                Self::Done {
                    lines: their_lines,
                    written: their_count,
                },
            ) => lines == their_lines && written == their_count,
            _ => false,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Failed(_))
    }

    pub fn label(&self) -> &'static str {
        match self {
            Self::Failed(error) => error.reason.name(),
            Self::Done { written, .. } => match written {
                Some(0) => "wrote no row",
                Some(_) => WROTE,
                None => "succeeded",
            },
        }
    }
}
