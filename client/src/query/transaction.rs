//! [`Transaction`], and the loop that runs one again after it has lost to another.
//!
//! A transaction is run again only after an error which proves that nothing of it was written.

use tokio::time::{Instant, sleep};
use withy_model::{Error, Result, levels};

use super::kind::Kind;
use super::{QueryResult, Session, Sql};
use crate::admin::status::require_level;
use crate::connection::Connection;
use crate::retry::{ConflictBackoff, may_run_again};

/// An open SQL transaction, which is strictly serializable. Dropping it rolls it back.
///
/// After an error it takes only a rollback, or ROLLBACK TO a savepoint. If the future of a
/// statement is dropped midway, it takes only a rollback.
pub struct Transaction {
    session: Session,
}

impl Transaction {
    pub(crate) async fn begin(connection: &Connection) -> Result<Self> {
        // The first statement does not wait for BEGIN's answer, so BEGIN must not be refused.
        require_level(connection, levels::SQL_WRITES).await?;
        let session = Session::beginning(connection);
        Ok(Self { session })
    }

    /// Runs a statement, and reads its whole result, which may be held over later statements.
    ///
    /// It has no time limit, since it may queue for a row that another transaction holds.
    pub async fn sql(&mut self, sql: Sql) -> Result<QueryResult> {
        if matches!(Kind::of(sql.text()), Kind::Commit | Kind::Rollback) {
            let message = "end a transaction with its commit() or rollback(), not with a statement";
            return Err(Error::invalid(message));
        }
        self.session.sql(sql).await
    }

    /// Runs a statement, and returns the number of rows that it wrote.
    pub async fn execute(&mut self, sql: Sql) -> Result<u64> {
        Ok(self.sql(sql).await?.rows_written().unwrap_or(0))
    }

    /// Applies all of the writes at one instant. After an error none is applied, unless its reason
    /// is [`OutcomeUnknown`](crate::Reason::OutcomeUnknown).
    pub async fn commit(mut self) -> Result<()> {
        self.session.sql(Sql::new("commit")).await.map(drop)
    }

    /// Discards the writes. Unlike a drop, it waits until the node has freed the rows.
    pub async fn rollback(mut self) -> Result<()> {
        self.session.sql(Sql::new("rollback")).await.map(drop)
    }
}

pub(crate) async fn transact<T>(
    connection: &Connection,
    work: impl AsyncFnOnce(&mut Transaction) -> Result<T> + Clone,
) -> Result<T> {
    let timeout = connection.timeout();
    let deadline = Instant::now() + timeout;
    let mut backoff = ConflictBackoff::default();
    loop {
        let mut transaction = Transaction::begin(connection).await?;
        let outcome = match work.clone()(&mut transaction).await {
            Ok(value) => transaction.commit().await.map(|()| value),
            Err(error) => {
                // The error of the work says more than one of the rollback could.
                transaction.rollback().await.ok();
                Err(error)
            }
        };
        let error = match outcome {
            Err(error) if may_run_again(error.reason) => error,
            outcome => return outcome,
        };
        let pause = backoff.next_pause();
        if Instant::now() + pause >= deadline {
            return Err(error.context(format_args!("no attempt committed within {timeout:?}")));
        }
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use crate::{Client, Sql};

    /// It is checked by compiling.
    #[expect(dead_code)]
    fn a_transaction_can_be_spawned(client: Client, owner: String) {
        tokio::spawn(async move {
            let statement = "update accounts set n = n + 1 where owner = $1";

            client
                .transact(async |tx| {
                    let mut rows = tx.sql(Sql::new("select 1")).await?;
                    rows.next().await?;
                    tx.execute(Sql::new(statement).bind(owner.as_str())).await
                })
                .await?;
            client.session().sql(Sql::new("begin")).await?;
            client.transaction().await?.commit().await
        });
    }
}
