//! What one statement is planned against: the tables and nodes at one moment, and its client's
//! choices.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::internal_datafusion_err;
use withy_model::{EXPIRY_COLUMN, ID_COLUMN, Index, Result, Table, TableId, View};
use withy_node::handle::transaction::{StatementReads, WriteSet};
use withy_node::handle::{Lease, PlanningSnapshot, TableRights};
use withy_proto::peer::ScanStep;

use super::logical::SharedRows;
use crate::context::QueryContext;
use crate::functions::FunctionSet;

/// The only catalog.
pub(crate) const CATALOG: &str = "withy";
/// The schema that holds every stored table.
pub(crate) const SCHEMA: &str = "public";

/// How the two sides of a join are brought together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// The planner chooses, from the tables' layouts and sizes.
    Auto,
    /// Both sides are partitioned on the join key, and nothing moves.
    Colocated,
    /// One side or both are shuffled by the join key.
    Repartition,
    /// One side is copied to every node.
    Broadcast,
    /// One side's keys are looked up in the other's primary key or global index.
    Lookup,
}

impl Strategy {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Colocated => "colocated",
            Self::Repartition => "repartition",
            Self::Broadcast => "broadcast",
            Self::Lookup => "lookup",
        }
    }
}

/// One statement's view of the catalog. DataFusion sees every name in lower case, so any spelling
/// finds it.
#[derive(Clone)]
pub(crate) struct Scope {
    pub context: Arc<QueryContext>,
    pub snapshot: Arc<PlanningSnapshot>,
    /// For every join on equal columns.
    pub strategy: Strategy,
    /// How the statement spells each name that it quotes, and `_id` if it has that, by the name in
    /// lower case.
    pub spellings: Arc<HashMap<String, String>>,
    /// Whether the statement [may name `_expires`](mentions_expiry).
    pub names_expiry: bool,
    /// How deeply the statement's syntax is nested. Its views add to that.
    pub depth: usize,
    /// `None` for a query that is a transaction of its own.
    pub transaction: Option<TransactionView>,
    /// What a statement that writes or locks has named for its own queries.
    pub temporaries: HashMap<String, Temporary>,
}

/// What a query has of the transaction that it runs in.
#[derive(Clone)]
pub(crate) struct TransactionView {
    /// The snapshot, unless the statement names no table.
    pub lease: Option<Arc<Lease>>,
    /// Where its scans are noted, for the commit to validate.
    pub reads: StatementReads,
    /// Rows that it sees in place of the stored ones.
    pub writes: WriteSet,
    /// The value of `now()`.
    pub began: DateTime<Utc>,
    /// A table whose scans are not noted, since its rows are noted one by one.
    pub unnoted: Option<TableId>,
}

#[derive(Clone)]
pub(crate) enum Temporary {
    /// A stored table with its hidden columns too.
    Whole(Arc<Table>),
    Rows(Arc<SharedRows>),
}

impl Temporary {
    /// The positions of the columns of a [whole](Self::Whole) table.
    pub fn positions(table: &Table) -> Vec<usize> {
        visible(table, true, true)
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scope")
    }
}

impl Scope {
    pub async fn new(
        context: &Arc<QueryContext>,
        strategy: Strategy,
        rights: &TableRights,
    ) -> Result<Self> {
        let snapshot = Arc::new(context.node.planning_snapshot(rights).await?);
        Ok(Self {
            context: context.clone(),
            snapshot,
            strategy,
            spellings: Arc::default(),
            names_expiry: false,
            depth: 0,
            transaction: None,
            temporaries: HashMap::new(),
        })
    }

    pub fn functions(&self) -> Arc<FunctionSet> {
        self.context.functions(&self.snapshot.catalog())
    }

    /// The external table of this name, in any letter case.
    pub fn external(&self, name: &str) -> Option<View> {
        self.snapshot.view(name).filter(|it| it.files.is_some())
    }

    /// The positions of the columns that the statement sees in `table`.
    pub fn visible(&self, table: &Table) -> Vec<usize> {
        let names_id = self.spellings.contains_key(ID_COLUMN);
        visible(table, names_id, self.names_expiry)
    }

    /// The table of this name, in any letter case.
    pub fn find(&self, name: &str) -> Option<Arc<Table>> {
        let lower = name.to_lowercase();
        self.snapshot
            .tables()
            .find(|table| table.name().to_lowercase() == lower)
            .cloned()
    }

    /// As [`Self::find`], with the node's usual error if there is no such table.
    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.find(name)
            .map_or_else(|| self.snapshot.table(name), Ok)
    }

    /// The tables that have some of these names, or are under views that have. Fails if one is hidden.
    pub fn find_all(&self, names: &[String]) -> Result<Vec<Arc<Table>>> {
        let under = names
            .iter()
            .flat_map(|name| self.snapshot.tables_under(name));
        let names = names.iter().map(String::as_str).chain(under);
        let tables = names.filter_map(|name| self.find(name));
        tables
            .map(|table| table.check_published().map(|()| table))
            .collect()
    }

    /// A table's indexes that are ready, and were when the statement's transaction opened its snapshot.
    pub fn indexes<'a>(&self, table: &'a Table) -> impl Iterator<Item = &'a Index> {
        let lease = self.transaction.as_ref().and_then(|it| it.lease.as_ref());
        let ready = self.snapshot.indexes(table);
        ready.filter(move |index| lease.is_none_or(|it| it.has(index.id())))
    }

    /// Whether the statement's transaction has written rows of `table`.
    pub fn has_written(&self, table: TableId) -> bool {
        let view = self.transaction.as_ref();
        view.is_some_and(|it| it.writes.of(table).is_some())
    }

    /// The table that a scan of this statement reads.
    pub(super) fn table_of(&self, scan: &ScanStep) -> datafusion::error::Result<&Arc<Table>> {
        self.snapshot
            .table_with_id(TableId(scan.table))
            .ok_or_else(|| internal_datafusion_err!("a scan has no table"))
    }
}

/// Whether `_expires` is a word of a statement's text. One in a string or a comment counts too,
/// which only puts the column within reach.
pub(crate) fn mentions_expiry(text: &str) -> bool {
    let mut words = text.split(|c: char| c != '_' && !c.is_alphanumeric());
    words.any(|word| word.eq_ignore_ascii_case(EXPIRY_COLUMN))
}

/// The declared columns, after `_id` and before `_expires` if those are named. So `_expires` is the
/// last wherever it is stored, and an alias's list of names reaches the same columns without it.
fn visible(table: &Table, names_id: bool, names_expiry: bool) -> Vec<usize> {
    let id = (names_id && table.is_round_robin()).then_some(0);
    let expiry = table.expiry_position().filter(|_| names_expiry);
    let leading = id.into_iter().chain(table.declared());
    leading.chain(expiry).collect()
}

#[cfg(test)]
mod tests {
    use withy_model::{Column, TableSpec, Type};

    use super::*;

    fn keyless(column: &str) -> Table {
        let columns = vec![Column::new(column, Type::Int)];
        let spec = TableSpec::new("t", columns, &[] as &[&str]);
        Table::new(TableId::default(), 1, spec).unwrap()
    }

    #[test]
    fn each_hidden_column_is_seen_only_if_it_is_named() {
        let table = keyless("a").with_expiry().unwrap();
        let table = table.with_column(Column::new("b", Type::Int), 0).unwrap();
        assert_eq!(visible(&table, false, false), [1, 3]);
        assert_eq!(visible(&table, true, false), [0, 1, 3]);
        assert_eq!(visible(&table, false, true), [1, 3, 2]);
        assert_eq!(visible(&table, true, true), [0, 1, 3, 2]);
    }

    #[test]
    fn a_declared_column_of_that_name_is_always_seen() {
        let table = keyless(EXPIRY_COLUMN);
        assert_eq!(visible(&table, false, false), [1]);
        assert_eq!(visible(&table, false, true), [1]);
    }

    #[test]
    fn only_the_whole_word_names_the_expiry() {
        assert!(mentions_expiry("select t._EXPIRES from t"));
        assert!(mentions_expiry(r#"select "_expires" from t"#));
        assert!(!mentions_expiry("select token_expires, _expires2 from t"));
    }
}
