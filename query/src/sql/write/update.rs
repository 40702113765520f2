//! UPDATE and DELETE. A query finds the rows, and computes the values of SET beside their old ones.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::sql::sqlparser::ast::{
    self, Assignment, Delete, Expr, Truncate, TruncateIdentityOption, Update,
};
use futures::TryStreamExt;
use withy_model::{Error, Result, Table, Value};

use super::changes::Changes;
use super::defaults::{Cells, check_assignable, fill};
use super::narrowing::narrow;
use super::planned::Planned;
use super::returning::Returning;
use super::syntax::{Target, assigned, check_row_wise, numbered};
use super::work::{Outcome, Step, Work};
use crate::coordinator::Event;
use crate::errors::{from_arrow, from_datafusion};
use crate::plan::{Scope, Temporary};
use crate::sql::literals::is_default;
use crate::sql::names::qualified;
use crate::values::{assign, rows_of};

/// The SET of an UPDATE or an upsert.
pub(super) struct Set {
    /// The positions that get a value, and the expression for each.
    computed: Vec<usize>,
    exprs: Vec<Expr>,
    /// Those that get their default.
    defaulted: Vec<usize>,
}

impl Set {
    pub fn new(scope: &Scope, table: &Table, assignments: &[Assignment]) -> Result<Self> {
        let pairs = assigned(assignments)?;
        let positions = table.positions(pairs.iter().map(|(name, _)| name.as_str()))?;
        let mut set = Self {
            computed: Vec::new(),
            exprs: Vec::new(),
            defaulted: Vec::new(),
        };
        for (position, (_, expr)) in positions.into_iter().zip(pairs) {
            if is_default(expr) {
                set.defaulted.push(position);
                continue;
            }
            check_assignable(&table.columns()[position])?;
            let mut expr = expr.clone();
            check_row_wise(&mut expr, scope, "SET")?;
            set.computed.push(position);
            set.exprs.push(expr);
        }
        Ok(set)
    }

    fn writes(&self, position: &usize) -> bool {
        self.computed.contains(position) || self.defaulted.contains(position)
    }
}

/// What a statement has made so far.
pub(super) struct Made {
    pub table: Arc<Table>,
    pub changes: Changes,
    pub returning: Option<Returning>,
}

impl Made {
    pub fn new(
        scope: &Scope,
        table: Arc<Table>,
        target: &Target<'_>,
        is_written: impl Fn(&usize) -> bool,
    ) -> Result<Self> {
        Ok(Self {
            changes: Changes::new(&table, is_written),
            returning: Returning::new(scope, &table, target)?,
            table,
        })
    }

    /// Updates the rows of `source` that `target` chooses, or with no `set` deletes them. `source` has
    /// all columns of the table.
    pub async fn change_rows(
        &mut self,
        planned: &mut Planned<'_, '_>,
        target: &Target<'_>,
        source: &str,
        set: Option<&Set>,
    ) -> Step<()> {
        let table = self.table.clone();
        let is_whole = set.is_some() || self.returning.is_some();
        let positions = if is_whole {
            (0..table.columns().len()).collect()
        } else {
            table.key().to_vec()
        };
        let old = |&position: &usize| match &table.columns()[position] {
            column if column.is_dropped => Expr::value(ast::Value::Null),
            column => qualified(&target.alias, &column.name.to_lowercase()),
        };
        let mut exprs: Vec<_> = positions.iter().map(old).collect();
        exprs.extend(set.iter().flat_map(|set| set.exprs.clone()));
        let width = exprs.len();
        exprs.extend(self.returning.iter().flat_map(|it| it.carried.clone()));
        let query = target.select(planned.with.clone(), numbered(exprs), source)?;
        let mut answer = planned.query(query, None).await?;
        if let Some(returning) = &mut self.returning {
            returning.set_carried(&answer.schema.fields()[width..]);
        }
        let mut found = Found {
            is_whole,
            width,
            seen: (!target.others.is_empty()).then(HashSet::new),
        };
        while let Some(event) = answer.events.try_next().await? {
            let Event::Rows(batch) = event else { continue };
            let Matches {
                keys,
                mut rows,
                places,
            } = found.read(&table, &batch)?;
            match set {
                Some(set) => rows = self.update(planned.work, set, keys, rows).await?,
                None => keys.into_iter().for_each(|key| self.changes.delete(key)),
            }
            if let Some(returning) = &mut self.returning {
                let carried =
                    take_arrays(&batch.columns()[width..], &UInt32Array::from(places), None);
                returning.add(planned.work, &rows, carried.map_err(from_arrow)?)?;
            }
            self.changes.check_room(planned.work)?;
        }
        Ok(())
    }

    /// Each of `rows` has its old values, and then those of `set`. Returns them as they are written.
    async fn update(
        &mut self,
        work: &mut Work<'_>,
        set: &Set,
        keys: Vec<Bytes>,
        mut rows: Vec<Vec<Value>>,
    ) -> Result<Vec<Vec<Value>>> {
        let table = &self.table;
        let width = table.columns().len();
        for row in &mut rows {
            for (place, &position) in (width..).zip(&set.computed) {
                row[position] =
                    assign(std::mem::take(&mut row[place]), &table.columns()[position])?;
            }
            row.truncate(width);
        }
        let keeps_expiry = table.expiry_position().is_some_and(|it| !set.writes(&it));
        let mut gets_ttl = false;
        if !set.defaulted.is_empty() {
            let cell = |(position, value)| (!set.defaulted.contains(&position)).then_some(value);
            let cells = |row: Vec<Value>| row.into_iter().enumerate().map(cell).collect::<Cells>();
            let filled = fill(work, table, rows.into_iter().map(cells).collect()).await?;
            gets_ttl = filled.iter().any(|it| it.has_ttl);
            rows = filled.into_iter().map(|it| it.row).collect();
        }
        for (key, row) in keys.into_iter().zip(&mut rows) {
            table.admit(row)?;
            let has_ttl = gets_ttl || (keeps_expiry && work.open.txn.has_ttl(table.id(), &key));
            self.changes.put(Some(key), row, has_ttl)?;
        }
        Ok(rows)
    }

    /// Checks the changes, and writes them.
    pub async fn finish(mut self, planned: &mut Planned<'_, '_>) -> Step<Outcome> {
        self.changes.check(planned.work).await?;
        let mut rows = None;
        if let Some(returning) = self.returning {
            rows = Some(returning.evaluate(planned).await?);
        }
        Ok(Outcome {
            written: Some(self.changes.write(planned.work)),
            rows,
        })
    }
}

/// Reads the result of the query that finds a statement's rows.
struct Found {
    /// Whether it starts with all columns of the table, or only with those of the key.
    is_whole: bool,
    /// How many columns come before the carried ones.
    width: usize,
    /// The keys so far, if a join may give one twice. Only its first row counts, as in PostgreSQL.
    seen: Option<HashSet<Bytes>>,
}

#[derive(Default)]
struct Matches {
    keys: Vec<Bytes>,
    rows: Vec<Vec<Value>>,
    /// Where each lies in its batch.
    places: Vec<u32>,
}

impl Found {
    fn read(&mut self, table: &Table, batch: &RecordBatch) -> Result<Matches> {
        let own = batch
            .project(&Vec::from_iter(0..self.width))
            .map_err(from_arrow)?;
        let mut matches = Matches::default();
        for (place, row) in (0..).zip(rows_of(&own).map_err(from_datafusion)?) {
            let key = if self.is_whole {
                table.key().iter().map(|&it| row[it].clone()).collect()
            } else {
                row.clone()
            };
            let key = Bytes::from(table.encode_key(key)?);
            if self
                .seen
                .as_mut()
                .is_none_or(|seen| seen.insert(key.clone()))
            {
                matches.keys.push(key);
                matches.rows.push(row);
                matches.places.push(place);
            }
        }
        Ok(matches)
    }
}

async fn run(
    planned: &mut Planned<'_, '_>,
    mut target: Target<'_>,
    assignments: Option<&[Assignment]>,
) -> Step<Outcome> {
    let table = planned.table(target.name)?;
    let set = assignments
        .map(|it| Set::new(&planned.scope, &table, it))
        .transpose()?;

    narrow(planned, &mut target);
    let source = planned.define(Temporary::Whole(table.clone()));
    let is_written = |position: &usize| set.as_ref().is_some_and(|set| set.writes(position));
    let mut made = Made::new(&planned.scope, table, &target, is_written)?;
    made.change_rows(planned, &target, &source, set.as_ref())
        .await?;
    made.finish(planned).await
}

pub(super) async fn update(planned: &mut Planned<'_, '_>, update: &Update) -> Step<Outcome> {
    run(
        planned,
        Target::of_update(update)?,
        Some(&update.assignments),
    )
    .await
}

pub(super) async fn delete(planned: &mut Planned<'_, '_>, delete: &Delete) -> Step<Outcome> {
    run(planned, Target::of_delete(delete)?, None).await
}

/// A TRUNCATE within a transaction, which deletes row by row so that it can be rolled back.
pub(super) async fn truncate(planned: &mut Planned<'_, '_>, truncate: &Truncate) -> Step<Outcome> {
    if truncate.identity == Some(TruncateIdentityOption::Restart) {
        return Err(Error::invalid(
            "RESTART IDENTITY cannot be rolled back; run it outside the transaction",
        )
        .into());
    }
    for table in &truncate.table_names {
        let target = Target {
            name: &table.name,
            alias: "all".to_owned(),
            others: Vec::new(),
            selection: None,
            returning: None,
        };
        run(planned, target, None).await?;
    }
    Ok(Outcome {
        written: None,
        rows: None,
    })
}
