//! `information_schema`: the definitions of the tables, as views with PostgreSQL's names.
//!
//! DataFusion's own views know a table only by its Arrow schema, which has no defaults, keys or
//! lengths, and in which a uuid is text. So withy keeps only those of DataFusion's views that
//! describe no table.

mod describe;
mod spelling;
mod views;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
pub(crate) use datafusion::catalog::information_schema::INFORMATION_SCHEMA;
use datafusion::catalog::information_schema::InformationSchemaProvider;
use datafusion::catalog::memory::MemorySourceConfig;
use datafusion::catalog::{MemoryCatalogProviderList, SchemaProvider, Session, TableProvider};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableType, col, lit};
use withy_model::Type;

pub(crate) use self::describe::rewrite_describe;
pub(crate) use self::spelling::type_name;
pub use self::spelling::{default_of, key_name};
use self::views::{VIEWS, View};
use super::functions::internal_names;
use crate::exec::Plan;
use crate::plan::Scope;
use crate::types::{Builder, arrow_type};

/// The views that DataFusion fills.
const DATAFUSION_VIEWS: [&str; 3] = ["df_settings", "parameters", "routines"];
/// Those of them that list functions. SHOW FUNCTIONS reads them too.
const FUNCTION_VIEWS: [&str; 2] = ["parameters", "routines"];

fn view_names() -> impl Iterator<Item = &'static str> {
    VIEWS.iter().map(|view| view.name).chain(DATAFUSION_VIEWS)
}

/// The schema's views, as one statement sees them.
#[derive(Debug)]
pub(crate) struct Information(pub Scope);

#[async_trait]
impl SchemaProvider for Information {
    fn table_names(&self) -> Vec<String> {
        view_names().map(str::to_owned).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(view) = VIEWS.iter().find(|view| view.name == name) {
            return Ok(Some(Arc::new(ViewProvider {
                scope: self.0.clone(),
                view,
            }) as _));
        }
        let no_tables = Arc::new(MemoryCatalogProviderList::new());
        let functions = self.0.context.state.table_functions().clone();
        let theirs = InformationSchemaProvider::new(no_tables).with_table_functions(functions);
        match theirs.table(name).await? {
            Some(view) if FUNCTION_VIEWS.contains(&name) => without_internals(name, view).map(Some),
            other => Ok(other),
        }
    }

    fn table_exist(&self, name: &str) -> bool {
        view_names().any(|known| known == name)
    }
}

/// One of [`FUNCTION_VIEWS`], less the functions that a statement may not call.
fn without_internals(name: &str, view: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
    let is_public = col("specific_name").in_list(internal_names().map(lit).collect(), true);
    let plan = LogicalPlanBuilder::scan(name, provider_as_source(view), None)?
        .filter(is_public)?
        .build()?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}

#[derive(Debug)]
struct ViewProvider {
    scope: Scope,
    view: &'static View,
}

#[async_trait]
impl TableProvider for ViewProvider {
    fn schema(&self) -> SchemaRef {
        let field = |&(name, ty): &(&str, Type)| Field::new(name, arrow_type(ty), true);
        Arc::new(Schema::new(
            self.view.columns.iter().map(field).collect::<Vec<_>>(),
        ))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    /// The plan itself holds the rows, as that of VALUES does, so it can be sent to another node.
    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let rows = (self.view.rows)(&self.scope.snapshot);
        let mut columns = Vec::new();
        for (position, &(_, ty)) in self.view.columns.iter().enumerate() {
            let mut column = Builder::new(ty, rows.len());
            for row in &rows {
                column.push(&row[position]);
            }
            columns.push(column.finish());
        }
        let mut batch = RecordBatch::try_new(self.schema(), columns)?;
        if let Some(positions) = projection {
            batch = batch.project(positions)?;
        }
        let schema = batch.schema();
        let plan = MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None)?;
        Ok(plan as Plan)
    }
}
