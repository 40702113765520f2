//! An external table as DataFusion sees it. A scan lists the parts of its files that the filters leave.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use withy_model::View;
use withy_proto::peer::FileStep;
use withy_proto::peer::file_step::Share;
use withy_proto::peer::step::Kind;
use withy_proto::{encode_all, v1};

use super::read_set;
use super::scope::Scope;
use crate::errors::to_datafusion;
use crate::exec::{Plan, StepExec};
use crate::types::schema_of;

#[derive(Debug)]
pub(crate) struct FileProvider {
    scope: Scope,
    table: Arc<View>,
    schema: SchemaRef,
}

impl FileProvider {
    pub fn new(scope: Scope, table: View) -> Self {
        Self {
            scope,
            schema: schema_of(&table.columns),
            table: Arc::new(table),
        }
    }
}

#[async_trait]
impl TableProvider for FileProvider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let table = self.table.clone();
        let positions = projection
            .cloned()
            .unwrap_or_else(|| (0..table.columns.len()).collect());
        let conditions = read_set::conditions(&table.as_table().map_err(to_datafusion)?, filters);
        let wanted = positions.clone();
        let listing = self.scope.context.with_files(move |files| {
            let of_set = |set| files.parts(set, &table.columns, &wanted, &conditions);
            table.files.as_ref().map_or(Ok(Vec::new()), of_set)
        });
        let parts = listing.await.map_err(to_datafusion)?;
        let names: HashSet<_> = parts.iter().map(|it| &it.file.name).collect();
        let words = format!(
            "{} from files (files: {}, parts: {})",
            self.table.name,
            names.len(),
            parts.len()
        );
        let mut table = v1::View::from(View::clone(&self.table));
        table.files.iter_mut().for_each(|it| it.pinned.clear());
        let step = FileStep {
            table: Some(table),
            positions: positions.into_iter().map(|it| it as u32).collect(),
            shares: vec![Share {
                parts: encode_all(parts),
            }],
        };
        StepExec::plan(Some(Kind::Files(step)), words, Vec::new())
    }
}
