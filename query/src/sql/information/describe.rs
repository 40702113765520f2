//! DESCRIBE and SHOW COLUMNS, rewritten as queries that give a table's own types and names, where
//! DataFusion would give Arrow's.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::execution::SessionState;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    ObjectName, ShowStatementIn, ShowStatementOptions, Statement,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use withy_model::{Column, Error, Result};

use super::INFORMATION_SCHEMA;
use super::spelling::{full_type_name, is_nullable, quoted};
use crate::plan::{CATALOG, Provider, SCHEMA, Scope};
use crate::sql::define::table_name;
use crate::types::type_of;

/// A table or a view.
struct Relation {
    schema: &'static str,
    name: String,
    columns: Vec<Column>,
}

impl Relation {
    async fn find(name: &ObjectName, scope: &Scope, state: &SessionState) -> Option<Self> {
        if let Some(view) = table_name(name)
            .ok()
            .and_then(|it| scope.snapshot.view(&it))
        {
            return Some(Self {
                schema: SCHEMA,
                name: view.name,
                columns: view.columns,
            });
        }
        let reference = object_name_to_table_reference(name.clone(), true).ok()?;
        let schema = state.schema_for_ref(reference.clone()).ok()?;
        let provider = schema.table(reference.table()).await.ok()??;
        if let Some(stored) = provider.downcast_ref::<Provider>() {
            let spec = stored.table.spec();
            return Some(Self {
                schema: SCHEMA,
                name: spec.name.clone(),
                columns: spec.columns.clone(),
            });
        }
        let column = |field: &FieldRef| Column::new(field.name().as_str(), type_of(field));
        let columns = provider.schema().fields().iter().map(column).collect();
        Some(Self {
            schema: INFORMATION_SCHEMA,
            name: reference.table().to_owned(),
            columns,
        })
    }

    /// A query with a row for each column of the relation. `items` is its select list.
    fn listed(&self, items: &str) -> String {
        let mut rows = Vec::new();
        for column in &self.columns {
            let ty = full_type_name(column);
            let cells = [
                CATALOG,
                self.schema,
                self.name.as_str(),
                column.name.as_str(),
                ty.as_str(),
                is_nullable(column),
            ];
            rows.push(format!("({})", cells.map(quoted).join(", ")));
        }
        format!(
            "SELECT {items} FROM (VALUES {}) AS listed (table_catalog, table_schema, table_name, \
             column_name, data_type, is_nullable)",
            rows.join(", ")
        )
    }

    /// The query for SHOW FULL COLUMNS and SHOW EXTENDED COLUMNS.
    fn in_full(&self) -> String {
        format!(
            "SELECT * FROM information_schema.columns WHERE table_schema = {} AND table_name = {} \
             ORDER BY ordinal_position",
            quoted(self.schema),
            quoted(&self.name)
        )
    }
}

async fn as_query(statement: &Statement, scope: &Scope, state: &SessionState) -> Option<String> {
    match statement {
        Statement::ExplainTable {
            table_name: name, ..
        } => Some(
            Relation::find(name, scope, state)
                .await?
                .listed("column_name, data_type, is_nullable"),
        ),
        Statement::ShowColumns {
            extended,
            full,
            show_options:
                ShowStatementOptions {
                    show_in:
                        Some(ShowStatementIn {
                            clause: _,
                            parent_type: None,
                            parent_name: Some(name),
                        }),
                    starts_with: None,
                    limit: None,
                    limit_from: None,
                    filter_position: None,
                },
        } => {
            let relation = Relation::find(name, scope, state).await?;
            Some(if *extended || *full {
                relation.in_full()
            } else {
                relation.listed("*")
            })
        }
        _ => None,
    }
}

/// Replaces a DESCRIBE or SHOW COLUMNS by its query. One that names an unknown table, or has other
/// clauses, is left for DataFusion to refuse.
pub(crate) async fn rewrite_describe(
    statement: &mut Statement,
    scope: &Scope,
    state: &SessionState,
) -> Result<()> {
    let Some(query) = as_query(statement, scope, state).await else {
        return Ok(());
    };
    let parsed = Parser::new(&GenericDialect)
        .try_with_sql(&query)
        .and_then(|mut parser| parser.parse_statement());
    *statement = parsed.map_err(|cause| Error::internal(cause.to_string()))?;
    Ok(())
}
