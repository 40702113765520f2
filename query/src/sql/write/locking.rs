//! SELECT with FOR UPDATE. The query gives the keys of its rows too, and those are then claimed.
//!
//! A subquery with FOR UPDATE runs once, before its statement, which then reads its rows.

use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::{
    self, Expr, GroupByExpr, LimitClause, LockClause, NonBlock, OrderByKind, Query, Select,
    SelectItem, SetExpr, Statement, TableFactor, Visit, VisitMut, Visitor, VisitorMut,
};
use withy_model::{Error, Reason, Result, Table, Value, limits};
use withy_node::handle::transaction::{Setback, Wait};

use super::planned::Planned;
use super::syntax::{check_row_wise, numbered, parse_query};
use super::work::Step;
use crate::errors::{from_arrow, from_datafusion};
use crate::plan::{SharedRows, Temporary};
use crate::progress;
use crate::sql::answer::Rows;
use crate::sql::clauses::refuse;
use crate::sql::literals::constant;
use crate::sql::names::{fold_case, item_index, last_part, new_alias, qualified, quoted};
use crate::sql::statement::table_names;
use crate::values::rows_of;

/// SKIP LOCKED first looks at this many rows more than it wants.
const SPARE_ROWS: usize = 128;

/// What some syntax has among its queries.
#[derive(Default)]
struct Survey {
    has_locks: bool,
    common_tables: HashSet<String>,
}

impl Visitor for Survey {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.has_locks |= !query.locks.is_empty();
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common_tables
            .extend(tables.map(|it| fold_case(&it.alias.name)));
        Continue(())
    }
}

fn survey(syntax: &impl Visit) -> Survey {
    let mut survey = Survey::default();
    let _ = syntax.visit(&mut survey);
    survey
}

pub(in crate::sql) fn has_locks(syntax: &impl Visit) -> bool {
    survey(syntax).has_locks
}

/// Swaps the first query that locks, and holds no other such, for its own.
struct Swap(Box<Query>);

impl VisitorMut for Swap {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if query.locks.is_empty() {
            return Continue(());
        }
        std::mem::swap(query, &mut self.0);
        Break(())
    }
}

/// Runs each subquery that locks, and puts in its place one that reads its rows.
pub(super) async fn run_subqueries(
    planned: &mut Planned<'_, '_>,
    statement: &mut Statement,
) -> Step<()> {
    let own_locks = match statement {
        Statement::Query(query) => std::mem::take(&mut query.locks),
        _ => Vec::new(),
    };
    loop {
        // The rows get their name now, and are filled in below.
        let name = planned.define_rows(Rows {
            schema: Arc::new(Schema::empty()),
            batches: Vec::new(),
        });
        let mut swap = Swap(parse_query(&format!("SELECT * FROM {}", quoted(&name)))?);
        if VisitMut::visit(&mut planned.with, &mut swap).is_continue()
            && VisitMut::visit(statement, &mut swap).is_continue()
        {
            break;
        }
        let mut outer = survey(statement).common_tables;
        outer.extend(survey(&planned.with).common_tables);
        outer.extend(
            planned
                .with
                .iter()
                .flat_map(|it| &it.cte_tables)
                .map(|it| fold_case(&it.alias.name)),
        );
        if let Some(name) = table_names(&swap.0).iter().find(|it| outer.contains(*it)) {
            return Err(Error::invalid(format!(
                "a subquery with FOR UPDATE cannot name {name}, a common table outside it"
            ))
            .into());
        }
        let rows = match run(planned, swap.0).await {
            Err(Setback::Failed(error)) if error.reason == Reason::ColumnNotFound => {
                return Err(error
                    .context("a subquery with FOR UPDATE sees only its own tables")
                    .into());
            }
            outcome => outcome?,
        };
        let Rows { schema, batches } = in_lower_case(rows)?;
        let rows = SharedRows::new(&name, schema, batches);
        planned
            .scope
            .temporaries
            .insert(name, Temporary::Rows(rows));
    }
    if let Statement::Query(query) = statement {
        query.locks = own_locks;
    }
    Ok(())
}

fn in_lower_case(rows: Rows) -> Result<Rows> {
    let fields = rows
        .schema
        .fields()
        .iter()
        .map(|it| it.as_ref().clone().with_name(it.name().to_lowercase()));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let renamed = |batch: &RecordBatch| {
        RecordBatch::try_new(schema.clone(), batch.columns().to_vec()).map_err(from_arrow)
    };
    Ok(Rows {
        batches: rows.batches.iter().map(renamed).collect::<Result<_>>()?,
        schema,
    })
}

/// A table whose rows are locked, and where the columns of its key lie among those that were added.
struct Locked {
    table: Arc<Table>,
    columns: Range<usize>,
}

impl Locked {
    /// The key in each row of a result. An outer join may give none.
    fn keys(&self, batch: &RecordBatch, width: usize) -> Result<Vec<Option<Bytes>>> {
        let columns: Vec<_> = self.columns.clone().map(|it| width + it).collect();
        let rows =
            rows_of(&batch.project(&columns).map_err(from_arrow)?).map_err(from_datafusion)?;
        let key = |values: Vec<Value>| {
            (!values[0].is_null())
                .then(|| self.table.encode_key(values).map(Bytes::from))
                .transpose()
        };
        rows.into_iter().map(key).collect()
    }
}

/// Adds the keys of the tables that `locks` name to the select list.
fn add_keys(
    planned: &mut Planned<'_, '_>,
    select: &mut Select,
    locks: &[LockClause],
    common: &HashSet<String>,
) -> Result<Vec<Locked>> {
    let is_grouped = select.group_by != GroupByExpr::Expressions(Vec::new(), Vec::new())
        || select.having.is_some();
    refuse(&[
        (
            is_grouped || !matches!(select.distinct, None | Some(ast::Distinct::All)),
            "FOR UPDATE cannot go with DISTINCT or GROUP BY",
        ),
        (
            locks.iter().any(|it| it.nonblock != locks[0].nonblock),
            "each FOR UPDATE of a query must wait in the same way",
        ),
    ])?;
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
            check_row_wise(expr, &planned.scope, "a query with FOR UPDATE")?;
        }
    }
    let takes_all = locks.iter().any(|it| it.of.is_none());
    let mut named: HashSet<_> = locks
        .iter()
        .filter_map(|it| last_part(it.of.as_ref()?))
        .collect();
    let mut locked = Vec::new();
    let mut keys = Vec::new();
    let factors = select.from.iter_mut().flat_map(|it| {
        std::iter::once(&mut it.relation).chain(it.joins.iter_mut().map(|join| &mut join.relation))
    });
    for factor in factors {
        let (name, written_alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => (name, alias),
            TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } if takes_all => {
                return Err(Error::invalid(
                    "FOR UPDATE does not reach into brackets; write it there, or name tables with OF",
                ));
            }
            _ => continue,
        };
        let own_name = last_part(name).unwrap_or_default();
        if name.0.len() == 1 && common.contains(&own_name) {
            continue;
        }
        let alias = written_alias
            .as_ref()
            .map_or(own_name, |it| fold_case(&it.name));
        if !named.remove(&alias) && !takes_all {
            continue;
        }
        let table = planned.table(name)?;
        if table.is_round_robin() {
            // Its key is hidden.
            *name = quoted(&planned.define(Temporary::Whole(table.clone()))).into();
            written_alias.get_or_insert_with(|| new_alias(&alias));
        }
        let start = keys.len();
        keys.extend(
            table
                .key_columns()
                .map(|it| qualified(&alias, &it.name.to_lowercase())),
        );
        locked.push(Locked {
            columns: start..keys.len(),
            table,
        });
    }
    if let Some(name) = named.into_iter().next() {
        return Err(Error::invalid(format!(
            "FOR UPDATE OF {name} names no stored table of FROM"
        )));
    }
    select.projection.extend(numbered(keys));
    Ok(locked)
}

/// Runs a query whose select list ends in `added` columns of keys.
async fn fetch(
    planned: &mut Planned<'_, '_>,
    query: Box<Query>,
    added: usize,
    unnoted: Option<&Table>,
) -> Step<RecordBatch> {
    let last_sorted = match query.order_by.as_ref().map(|it| &it.kind) {
        Some(OrderByKind::Expressions(terms)) => {
            terms.iter().filter_map(|it| item_index(&it.expr)).max()
        }
        _ => None,
    };
    let rows = planned
        .query(query, unnoted.map(Table::id))
        .await?
        .collect()
        .await?;
    if let Some(index) = last_sorted.filter(|it| it + added >= rows.schema.fields().len()) {
        let message = format!("ORDER BY position {} is not in the select list", index + 1);
        return Err(Error::invalid(message).into());
    }
    Ok(concat_batches(&rows.schema, &rows.batches).map_err(from_arrow)?)
}

/// Runs a query, and takes the rows that it locks.
pub(super) async fn run(planned: &mut Planned<'_, '_>, mut query: Box<Query>) -> Step<Rows> {
    let locks = std::mem::take(&mut query.locks);
    if locks.is_empty() {
        return Ok(planned.query(query, None).await?.collect().await?);
    }
    let common = query
        .with
        .iter()
        .flat_map(|it| &it.cte_tables)
        .map(|it| fold_case(&it.alias.name))
        .collect();
    let names = table_names(&query);
    let (SetExpr::Select(select), []) = (&mut *query.body, &query.pipe_operators[..]) else {
        return Err(Error::invalid("FOR UPDATE goes right after one SELECT").into());
    };
    let locked = add_keys(planned, select, &locks, &common)?;
    let added = locked.last().map_or(0, |it| it.columns.end);
    let batch = match (locks[0].nonblock, &locked[..]) {
        (Some(NonBlock::SkipLocked), [locked]) => take_free(planned, query, locked, &names).await?,
        (Some(NonBlock::SkipLocked), [_, ..]) => {
            return Err(Error::invalid("SKIP LOCKED takes one table; name it with OF").into());
        }
        (nonblock, _) => {
            let batch = fetch(planned, query, added, None).await?;
            let wait = if nonblock.is_some() {
                Wait::Fail
            } else {
                Wait::Queue
            };
            for locked in &locked {
                let mut keys: Vec<_> = locked
                    .keys(&batch, batch.num_columns() - added)?
                    .into_iter()
                    .flatten()
                    .collect();
                keys.sort_unstable();
                keys.dedup();
                if keys.len() > limits::TRANSACTION_ROWS {
                    return Err(Error::limit(format!(
                        "FOR UPDATE holds at most {} rows; go in parts",
                        limits::TRANSACTION_ROWS
                    ))
                    .into());
                }
                let is_wanted = vec![true; keys.len()];
                let claim = planned
                    .work
                    .open
                    .txn
                    .claim(&locked.table, &keys, &is_wanted, wait);
                progress::during(progress::A_ROW, claim).await?;
            }
            batch
        }
    };
    Ok(batch
        .project(&Vec::from_iter(0..batch.num_columns() - added))
        .map_err(from_arrow)?
        .into())
}

/// Takes LIMIT and OFFSET off a query. Returns the places of the rows that they keep.
fn take_limit(query: &mut Query) -> Result<Range<usize>> {
    let refusal = || Error::invalid("with SKIP LOCKED, LIMIT and OFFSET take plain numbers");
    let count = |expr: Option<Expr>| match expr.as_ref().map(constant) {
        None | Some(Some(Ok(Value::Null))) => Ok(None),
        Some(Some(Ok(Value::Int(count)))) => {
            usize::try_from(count).map(Some).map_err(|_| refusal())
        }
        _ => Err(refusal()),
    };
    let (limit, offset) = match query.limit_clause.take() {
        None => (None, None),
        Some(LimitClause::LimitOffset {
            limit,
            offset,
            limit_by,
        }) if limit_by.is_empty() => (limit, offset.map(|it| it.value)),
        Some(_) => return Err(refusal()),
    };
    let offset = count(offset)?.unwrap_or(0);
    Ok(offset..offset.saturating_add(count(limit)?.unwrap_or(usize::MAX)))
}

/// SKIP LOCKED. Only the rows that it takes count as read, so that workers of a queue do not conflict.
/// `names` has each use of a table in the query.
async fn take_free(
    planned: &mut Planned<'_, '_>,
    mut query: Box<Query>,
    locked: &Locked,
    names: &[String],
) -> Step<RecordBatch> {
    let table = &*locked.table;
    let places = take_limit(&mut query)?;
    let wanted = places.end.min(limits::BATCH_ROWS + 1);
    let lower = table.name().to_lowercase();
    let is_read_once = names.iter().filter(|it| **it == lower).count() == 1;
    let mut window = wanted + SPARE_ROWS;
    loop {
        let limit = Some(Expr::value(ast::Value::Number(window.to_string(), false)));
        query.limit_clause = Some(LimitClause::LimitOffset {
            limit,
            offset: None,
            limit_by: Vec::new(),
        });
        let added = locked.columns.len();
        let batch = fetch(planned, query.clone(), added, is_read_once.then_some(table)).await?;
        let keys = locked.keys(&batch, batch.num_columns() - added)?;
        let keys: Option<Vec<_>> = keys.into_iter().collect();
        let keys = keys.ok_or_else(|| {
            Error::invalid("FOR UPDATE cannot lock the optional side of an outer join")
        })?;
        let txn = &mut planned.work.open.txn;
        let (taken, has_changed) = txn.claim_free(table.id(), &keys, wanted).await?;
        if taken.len() > limits::BATCH_ROWS {
            return Err(Error::limit(format!(
                "SKIP LOCKED takes at most {} rows; give it a LIMIT",
                limits::BATCH_ROWS
            ))
            .into());
        }
        if taken.len() < wanted && has_changed && planned.work.setbacks == 0 {
            return Err(txn.start_over().await);
        }
        if taken.len() == wanted || keys.len() < window {
            let kept = taken
                .into_iter()
                .skip(places.start)
                .map(|place| place as u32);
            return Ok(
                take_record_batch(&batch, &UInt32Array::from_iter_values(kept))
                    .map_err(from_arrow)?,
            );
        }
        window *= 8;
    }
}
