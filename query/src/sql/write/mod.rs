//! The statements that change or lock rows: INSERT, UPDATE, DELETE and SELECT with FOR UPDATE.
//!
//! Each runs in a transaction, and works in three steps. Queries find its rows and compute their new
//! values. `changes` then claims those rows and checks their keys. Only when nothing can fail any
//! more do they join the transaction's writes, so a statement is atomic, and may start again.

mod changes;
mod defaults;
mod insert;
mod level_one;
mod locking;
mod narrowing;
mod outline;
mod planned;
mod returning;
mod source;
mod syntax;
mod update;
mod upsert;
mod work;

use std::borrow::Cow;

use datafusion::sql::sqlparser::ast::Statement;
use futures::future::BoxFuture;
use withy_model::{Error, Reason};
use withy_node::handle::TableRights;
use withy_node::handle::transaction::Setback;

pub(super) use self::changes::Changes;
pub(super) use self::defaults::{Cells, check_assignable, fill, given};
pub(super) use self::level_one::insert_at_level_one;
pub(super) use self::locking::has_locks;
pub(super) use self::outline::result_as_query;
pub(crate) use self::outline::with_assignments_as_query;
use self::planned::Planned;
pub(super) use self::work::{Mutation, Open, Outcome, Step, Work};
use super::statement::Parsed;

impl Mutation for Parsed {
    fn run<'a>(&'a self, work: &'a mut Work<'_>) -> BoxFuture<'a, Step<Option<Outcome>>> {
        Box::pin(async move {
            let mut planned = Planned::new(work, self).await?;
            match run(&mut planned, self).await {
                // After a TRUNCATE, the name stands for a new table.
                Err(Setback::Failed(error))
                    if error.reason == Reason::TableNotFound && planned.has_lost_a_table() =>
                {
                    Err(Setback::Again)
                }
                outcome => outcome.map(Some),
            }
        })
    }

    fn table_names(&self) -> Vec<String> {
        self.table_names()
    }

    fn rights(&self) -> &TableRights {
        &self.rights
    }
}

async fn run(planned: &mut Planned<'_, '_>, parsed: &Parsed) -> Step<Outcome> {
    let mut statement = Cow::Borrowed(&parsed.syntax);
    if has_locks(&parsed.syntax) || has_locks(&parsed.with) {
        locking::run_subqueries(planned, statement.to_mut()).await?;
    }
    match &*statement {
        Statement::Insert(statement) => {
            insert::run(planned, statement, parsed.rows.as_deref()).await
        }
        Statement::Update(statement) => update::update(planned, statement).await,
        Statement::Delete(statement) => update::delete(planned, statement).await,
        Statement::Truncate(statement) => update::truncate(planned, statement).await,
        Statement::Query(query) => Ok(Outcome {
            written: None,
            rows: Some(locking::run(planned, query.clone()).await?),
        }),
        _ => Err(Error::internal("the statement changes no rows").into()),
    }
}
