//! A stored table as DataFusion sees it, and the choice of access path: its primary key, an index,
//! or a full scan.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use withy_model::{Index, IndexKind, Table};
use withy_proto::encode_all;
use withy_proto::peer::scan_step::Share;
use withy_proto::peer::step::Kind;
use withy_proto::peer::{ScanStep, Span};
use withy_router::uses_buckets;

use super::computed_indexes::{Matcher, Translate};
use super::conditions::key_constraint;
use super::read_set;
use super::scope::{Scope, Strategy};
use crate::exec::{KeyConstraint, Plan, StepExec};
use crate::types::schema_of;

/// An index is used if it finds at most this many rows, and at most one in `INDEX_SHARE` of the
/// table's.
const INDEX_ROWS: u64 = 50_000;
const INDEX_SHARE: u64 = 10;
/// The most spans to read if each has to be looked for in every hash partition.
const MOST_WIDE_SPANS: usize = 16;
/// The most spans to read in a global index.
const MOST_INDEX_SPANS: usize = 1_000;

#[derive(Debug)]
pub(crate) struct Provider {
    scope: Scope,
    pub table: Arc<Table>,
    /// The position in the table of each column of `schema`.
    positions: Vec<usize>,
    schema: SchemaRef,
    translate: Translate,
}

/// An access path.
struct Access {
    spans: Vec<Span>,
    /// An estimate of the rows in the spans.
    rows: u64,
    /// Its description in EXPLAIN.
    words: String,
}

impl Provider {
    /// DataFusion sees the table's columns at `positions`, in that order.
    pub fn new(
        scope: Scope,
        table: Arc<Table>,
        positions: Vec<usize>,
        translate: Translate,
    ) -> Self {
        let schema = schema_of(positions.iter().map(|&it| &table.columns()[it]));
        Self {
            schema,
            scope,
            table,
            positions,
            translate,
        }
    }

    async fn access(&self, session: &dyn Session, filters: &[Expr]) -> Access {
        let table = &*self.table;
        let rows = self.scope.snapshot.size(self.table.id()).rows;
        let constraint = key_constraint(table.key_columns(), filters);
        let spans = constraint.spans(table, None);
        let width = constraint.width();
        let by_key = |rows| Access {
            spans: spans.clone(),
            rows,
            words: format!("{} by its key", table.name()),
        };
        if width >= table.key().len() {
            return by_key(constraint.prefixes.len() as u64);
        }
        let is_wide = uses_buckets(table) && width < table.partition_columns();
        if width > 0 && !is_wide {
            return by_key(rows);
        }
        match self.by_index(session, filters, rows).await {
            Some(access) => access,
            None if (width > 0 || constraint.is_bounded()) && spans.len() <= MOST_WIDE_SPANS => {
                by_key(rows)
            }
            None => Access {
                spans: vec![Span::default()],
                rows,
                words: table.name().to_owned(),
            },
        }
    }

    /// What the filters allow of an index's term. `None` if the index is of no use to them.
    fn constraint(
        &self,
        session: &dyn Session,
        index: &Index,
        filters: &[Expr],
    ) -> Option<KeyConstraint> {
        if index.plain_term().is_some() || filters.is_empty() {
            return Some(key_constraint(index.term(), filters)).filter(|_| !filters.is_empty());
        }
        let matcher = Matcher {
            table: &self.table,
            state: session.as_any().downcast_ref()?,
            schema: self.schema.clone().try_into().ok()?,
            translate: self.translate,
        };
        matcher.constraint(index, filters)
    }

    /// The index that finds the fewest rows, by a count of its entries, if those are few enough.
    ///
    /// No index is used if the client chose a join strategy: the rows that an index finds come to
    /// the coordinator, where that strategy does not expect them.
    async fn by_index(
        &self,
        session: &dyn Session,
        filters: &[Expr],
        table_rows: u64,
    ) -> Option<Access> {
        if self.scope.strategy != Strategy::Auto {
            return None;
        }
        let table = &*self.table;
        let node = &self.scope.context.node;
        let mut best = None::<Access>;
        'indexes: for index in self.scope.indexes(table) {
            let Some(constraint) = self.constraint(session, index, filters) else {
                continue;
            };
            // An index has no entry for a row whose term starts with NULL.
            let first = index.positions().next().flatten();
            let is_whole = index.spec().condition.is_some()
                && first.is_some_and(|it| table.columns()[it].not_null);
            let is_usable = match index.spec().kind {
                IndexKind::GlobalHash => constraint.width() >= index.term().len(),
                _ => constraint.width() > 0 || constraint.is_bounded() || is_whole,
            };
            let most_spans = if index.is_local() {
                MOST_WIDE_SPANS
            } else {
                MOST_INDEX_SPANS
            };
            if !is_usable || constraint.prefixes.len() > most_spans {
                continue;
            }
            let most = best
                .as_ref()
                .map_or(INDEX_ROWS.min(table_rows / INDEX_SHARE), |it| it.rows);
            let spans = constraint.spans(table, Some(index));
            let mut rows = 0;
            for span in &spans {
                let Some(count) = node
                    .count_entries(table, index, span.key_range(), most - rows)
                    .await
                else {
                    continue 'indexes;
                };
                rows += count;
            }
            best = Some(Access {
                spans,
                rows,
                words: format!("{} by its index {}", table.name(), index.spec().name),
            });
        }
        best
    }
}

#[async_trait]
impl TableProvider for Provider {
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
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        let shown = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let positions = shown.iter().map(|&place| self.positions[place]);
        let Access { spans, rows, words } = self.access(session, filters).await;
        if let Some(view) = &self.scope.transaction
            && view.unnoted != Some(self.table.id())
        {
            let scanned = read_set::scanned(&self.table, &spans, filters);
            view.reads.add(self.table.id(), scanned);
        }
        let scan = ScanStep {
            table: self.table.id().0,
            columns: encode_all(
                positions
                    .clone()
                    .map(|position| self.table.columns()[position].clone()),
            ),
            positions: positions.map(|position| position as u32).collect(),
            shares: vec![Share { spans }],
            limit: limit
                .filter(|_| filters.is_empty())
                .map(|limit| limit as u64),
            is_lookup: false,
            rows,
        };
        StepExec::plan(Some(Kind::Scan(scan)), words, Vec::new())
    }
}
