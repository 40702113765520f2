//! The statements that write: CREATE TABLE, DROP TABLE and INSERT. Each is a transaction of its
//! own.

mod insert;
mod literals;
mod once;
mod tables;

use std::sync::Arc;

use datafusion::sql::sqlparser::ast;
use tokio::time::Instant;
use withy_model::{RequestId, Result, Role};

use crate::exec::tasks::Executor;
use crate::plan::Scope;

/// A statement that changes something. Its tables and values are checked only when it runs.
pub(crate) struct Write {
    scope: Scope,
    change: Change,
    request_id: Option<RequestId>,
    /// When the node got the statement. Its request id is remembered for only so long.
    received: Instant,
}

pub(super) enum Change {
    Create(Box<ast::CreateTable>),
    Drop {
        names: Vec<ast::ObjectName>,
        if_exists: bool,
    },
    Insert(Box<ast::Insert>),
}

impl Write {
    pub(super) fn new(
        scope: Scope,
        change: Change,
        request_id: Option<RequestId>,
        received: Instant,
    ) -> Self {
        Self {
            scope,
            change,
            request_id,
            received,
        }
    }

    /// Returns how many rows an INSERT wrote, and `None` for other statements.
    pub async fn run(self, executor: &Arc<Executor>, role: Role) -> Result<Option<i64>> {
        let Self {
            scope,
            change,
            request_id,
            received,
        } = self;
        match change {
            Change::Insert(_) => role.require(Role::Write, "INSERT")?,
            Change::Create(_) | Change::Drop { .. } => {
                role.require(Role::Admin, "creating or dropping a table")?
            }
        }
        match change {
            Change::Create(create) => {
                tables::create(&scope, *create, request_id).await?;
                Ok(None)
            }
            Change::Drop { names, if_exists } => {
                tables::drop(&scope, &names, if_exists, request_id).await?;
                Ok(None)
            }
            Change::Insert(insert) => {
                let rows = insert::run(executor, scope, *insert, request_id, received).await?;
                Ok(Some(rows))
            }
        }
    }
}
