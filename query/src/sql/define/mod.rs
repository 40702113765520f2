//! CREATE, ALTER and DROP, and TRUNCATE. Each ends in one change of the catalog, and is no part of any
//! transaction.

mod alter;
mod constraints;
mod external;
mod from_query;
mod indexes;
mod tables;
mod views;

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{ObjectType, Statement, Truncate, TruncateIdentityOption};
use withy_model::{Error, RequestId, Result};

pub(super) use self::tables::table_name;
use super::answer::Answer;
use super::external::files_of;
use super::statement::Request;
use crate::exec::tasks::Executor;
use crate::plan::Scope;

pub(super) async fn run(
    executor: &Arc<Executor>,
    scope: Scope,
    statement: Statement,
    request: &Request,
) -> Result<Answer> {
    let id = request.id;
    match &statement {
        Statement::CreateTable(create) if create.query.is_some() => {
            return Answer::of_write(from_query::create(executor, scope, create, id).await?, None);
        }
        Statement::CreateTable(create) => match files_of(create) {
            Some(files) => external::create(&scope, create, files?, request).await,
            None => tables::create(&scope, create, id).await,
        },
        Statement::CreateIndex(create) => indexes::create(&scope, create, id).await,
        Statement::CreateView(create) => views::create(scope, create, request).await,
        Statement::AlterTable(statement) => alter::run(&scope, statement, request).await,
        Statement::Drop {
            object_type,
            names,
            if_exists,
            ..
        } => match object_type {
            ObjectType::Table => tables::drop(&scope, names, *if_exists, id).await,
            ObjectType::View => views::drop(&scope, names, *if_exists, id).await,
            _ => indexes::drop(&scope, names, *if_exists, id).await,
        },
        Statement::Truncate(statement) => truncate(&scope, statement, id).await,
        _ => Err(Error::internal("the statement defines nothing")),
    }?;
    Ok(Answer::empty())
}

async fn truncate(scope: &Scope, statement: &Truncate, id: Option<RequestId>) -> Result<()> {
    let mut names = Vec::new();
    for target in &statement.table_names {
        names.push(scope.table(&table_name(&target.name)?)?.name().to_owned());
    }
    names.sort_unstable();
    names.dedup();
    let restarts = statement.identity == Some(TruncateIdentityOption::Restart);
    scope
        .context
        .node
        .definitions()
        .truncate(&names, restarts, id)
        .await
}
