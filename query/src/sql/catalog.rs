//! The catalog that DataFusion plans one statement against: the stored tables, and
//! `information_schema`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    SchemaProvider, TableProvider,
};
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{ExprWithAlias, SetExpr, Statement};

use super::information::{INFORMATION_SCHEMA, Information};
use super::text;
use crate::errors::to_datafusion;
use crate::plan::{CATALOG, FileProvider, Provider, SCHEMA, Scope, Temporary};
use crate::values::rewrite_syntax;

/// The node's settings and functions, with the scope's tables. Outside a transaction, this call
/// fixes the time that `now()` gives.
pub(crate) fn session_state(scope: &Scope) -> Result<SessionState> {
    let catalogs = MemoryCatalogProviderList::new();
    let catalog = MemoryCatalogProvider::new();
    catalog.register_schema(SCHEMA, Arc::new(StoredTables(scope.clone())))?;
    catalog.register_schema(INFORMATION_SCHEMA, Arc::new(Information(scope.clone())))?;
    catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
    let mut state = SessionState::clone(&scope.functions().state);
    state.register_catalog_list(Arc::new(catalogs));
    state.mark_start_execution();
    if let Some(view) = &scope.transaction {
        state.execution_props_mut().query_execution_start_time = Some(view.began);
    }
    Ok(state)
}

/// Plans an index's expression or condition as it would be in a query.
pub(crate) fn translate(expression: &str, state: &SessionState, schema: &DFSchema) -> Result<Expr> {
    let mut statement = text::parse(&format!("select 1 where {expression}"), &[])
        .map_err(to_datafusion)?
        .statement;
    rewrite_syntax(&mut statement);
    if let Statement::Query(query) = statement
        && let SetExpr::Select(select) = *query.body
        && let Some(expr) = select.selection
    {
        return state
            .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, schema);
    }
    internal_err!("an index has no expression")
}

#[derive(Debug)]
struct StoredTables(Scope);

#[async_trait]
impl SchemaProvider for StoredTables {
    fn table_names(&self) -> Vec<String> {
        self.0
            .snapshot
            .tables()
            .map(|table| table.name().to_owned())
            .collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let scope = &self.0;
        let provider = |table, positions| {
            Arc::new(Provider::new(scope.clone(), table, positions, translate)) as _
        };
        Ok(match scope.temporaries.get(name) {
            Some(Temporary::Rows(rows)) => Some(rows.clone()),
            Some(Temporary::Whole(table)) => {
                Some(provider(table.clone(), Temporary::positions(table)))
            }
            None => match scope.find(name) {
                Some(table) => Some(provider(table.clone(), scope.visible(&table))),
                None => scope
                    .external(name)
                    .map(|it| Arc::new(FileProvider::new(scope.clone(), it)) as _),
            },
        })
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.temporaries.contains_key(name)
            || self.0.find(name).is_some()
            || self.0.external(name).is_some()
    }
}
