//! One try at a statement that needs queries, which run in its transaction.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{self, ObjectName, With};
use futures::future::BoxFuture;
use withy_model::{Result, Table, TableId};

use super::work::{Step, Work};
use crate::plan::{Scope, SharedRows, Temporary, TransactionView};
use crate::sql::answer::{Answer, Rows};
use crate::sql::define::table_name;
use crate::sql::query::plan_query;
use crate::sql::statement::Parsed;

pub(super) struct Planned<'a, 'b> {
    pub work: &'a mut Work<'b>,
    /// It has no transaction: each query gets the writes as they are then.
    pub scope: Scope,
    /// The common tables that stand before the statement.
    pub with: Option<With>,
    /// All that the statement names, so that one snapshot serves each of its queries.
    tables: Vec<Arc<Table>>,
}

impl<'a, 'b> Planned<'a, 'b> {
    pub async fn new(work: &'a mut Work<'b>, parsed: &Parsed) -> Result<Self> {
        let scope = parsed.scope(&work.executor.context).await?;
        let tables = work.open.find_tables(&scope, &parsed.table_names())?;
        Ok(Self {
            work,
            scope,
            with: parsed.with.clone(),
            tables,
        })
    }

    pub fn table(&self, name: &ObjectName) -> Result<Arc<Table>> {
        self.scope.table(&table_name(name)?)
    }

    pub fn has_lost_a_table(&self) -> bool {
        let catalog = self.work.node().catalog();
        self.tables.iter().any(|it| catalog.was_dropped(it.id()))
    }

    /// Returns the name under which its later queries can read something.
    pub fn define(&mut self, temporary: Temporary) -> String {
        // No stored table has a space in its name.
        let name = format!("temporary {}", self.scope.temporaries.len());
        self.scope.temporaries.insert(name.clone(), temporary);
        name
    }

    pub fn define_rows(&mut self, rows: Rows) -> String {
        self.define(Temporary::Rows(SharedRows::new(
            "rows",
            rows.schema,
            rows.batches,
        )))
    }

    async fn view(&mut self) -> Step<TransactionView> {
        // What it has read could hide what it only assumes.
        self.work.is_blind = false;
        self.work.open.view(&self.tables).await
    }

    pub async fn open_snapshot(&mut self) -> Step<()> {
        self.view().await.map(drop)
    }

    /// Plans a query, which runs as its answer is read. Its scans of `unnoted` do not count as reads.
    pub fn query(
        &mut self,
        query: Box<ast::Query>,
        unnoted: Option<TableId>,
    ) -> BoxFuture<'_, Step<Answer>> {
        Box::pin(async move {
            let mut view = self.view().await?;
            view.unnoted = unnoted;
            let scope = Scope {
                transaction: Some(view),
                ..self.scope.clone()
            };
            let query = plan_query(scope, ast::Statement::Query(query)).await?;
            Ok(Answer::of_query(self.work.executor.clone(), query))
        })
    }
}
