//! CREATE EXTERNAL TABLE. Its files are looked at once here, to pin them and to learn their columns.

use datafusion::sql::sqlparser::ast::CreateTable;
use withy_model::{Column, Error, FileSet, Reason, Result, View, levels};

use super::constraints::Constraints;
use super::tables::{column_of, table_name};
use crate::plan::Scope;
use crate::sql::statement::Request;

fn declared_columns(create: &CreateTable) -> Result<Vec<Column>> {
    let refusal = || {
        Error::invalid(
            "the columns of an external table have names and types, and no lengths, defaults or constraints",
        )
    };
    if !create.constraints.is_empty() {
        return Err(refusal());
    }
    let mut columns = Vec::new();
    for definition in &create.columns {
        let column = column_of(definition, &mut Constraints::default())?;
        if !definition.options.is_empty() || column != Column::new(&column.name, column.ty) {
            return Err(refusal());
        }
        columns.push(column);
    }
    Ok(columns)
}

pub(super) async fn create(
    scope: &Scope,
    create: &CreateTable,
    mut set: FileSet,
    request: &Request,
) -> Result<()> {
    let name = table_name(&create.name)?;
    let declared = declared_columns(create)?;
    let node = &scope.context.node;
    node.require(levels::VIEWS).await?;
    if create.if_not_exists && (scope.find(&name).is_some() || scope.snapshot.view(&name).is_some())
    {
        return Ok(());
    }
    let defining = scope
        .context
        .with_files(move |files| Ok((files.define(&mut set, declared)?, set)));
    let (columns, set) = defining.await?;
    let table = View {
        name,
        query: request.text.trim().to_owned(),
        columns,
        files: Some(set),
        ..View::default()
    };
    table.as_table()?;
    match node
        .definitions()
        .create_view(table, create.or_replace, request.id)
        .await
    {
        Err(error) if create.if_not_exists && error.reason == Reason::AlreadyExists => Ok(()),
        outcome => outcome,
    }
}
