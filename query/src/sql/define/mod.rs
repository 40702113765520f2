//! CREATE and DROP of tables and indexes, and TRUNCATE. Each is one change of the catalog, and is no
//! part of any transaction.

mod constraints;
mod indexes;
mod tables;

use datafusion::sql::sqlparser::ast::{ObjectType, Statement, Truncate, TruncateIdentityOption};
use withy_model::{Error, RequestId, Result};

pub(super) use self::tables::table_name;
use crate::plan::Scope;

pub(super) async fn run(scope: &Scope, statement: &Statement, id: Option<RequestId>) -> Result<()> {
    match statement {
        Statement::CreateTable(create) => tables::create(scope, create, id).await,
        Statement::CreateIndex(create) => indexes::create(scope, create, id).await,
        Statement::Drop {
            object_type: ObjectType::Table,
            names,
            if_exists,
            ..
        } => tables::drop(scope, names, *if_exists, id).await,
        Statement::Drop {
            names, if_exists, ..
        } => indexes::drop(scope, names, *if_exists, id).await,
        Statement::Truncate(statement) => truncate(scope, statement, id).await,
        _ => Err(Error::internal("the statement defines nothing")),
    }
}

async fn truncate(scope: &Scope, statement: &Truncate, id: Option<RequestId>) -> Result<()> {
    let mut names = Vec::new();
    for target in &statement.table_names {
        names.push(scope.table(&table_name(&target.name)?)?.name().to_owned());
    }
    names.sort_unstable();
    names.dedup();
    let restarts = statement.identity == Some(TruncateIdentityOption::Restart);
    scope.context.node.truncate(&names, restarts, id).await
}
