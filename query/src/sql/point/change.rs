//! A point statement in a transaction: it reads, locks or writes the one row whose key it gives.
//!
//! An UPDATE that only sets columns and adds to them becomes a [`Delta`]. That is applied to the row as
//! the commit finds it, so increments do not conflict.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use withy_model::{
    Column, Comparison, Decimal, Filter, Origin, Table, TableId, Type, Value, levels,
};
use withy_node::handle::transaction::{Delta, Wait};
use withy_node::handle::{KnownCatalog, TableRights};

use super::bind::Bound;
use super::syntax::{Assignment, Select, Source, Verb};
use crate::progress;
use crate::sql::statement::{Kind, Request};
use crate::sql::write::{
    Cells, Changes, Mutation, Outcome, Step, Work, check_assignable, fill, given,
};
use crate::values::assign;

pub(in crate::sql) struct Change<'a> {
    select: Arc<Select>,
    request: &'a Request,
}

/// The one key that the conditions allow, and those that are about other columns.
fn key_of(bound: &Bound<'_>) -> Option<(Bytes, Vec<Filter>)> {
    let table = bound.table;
    bound.computed.is_none().then_some(())?;
    let mut others: Vec<_> = bound.filters.iter().collect();
    let mut values = Vec::new();
    for &position in table.key() {
        let place = others
            .iter()
            .position(|it| it.position == position && it.comparison == Comparison::Equal)?;
        values.push(others.remove(place).value.clone());
    }
    let filters = others.iter().map(|it| {
        Filter::new(
            &table.columns()[it.position].name,
            it.comparison,
            it.value.clone(),
        )
    });
    let filters: Vec<_> = filters.collect();
    table.bind(filters.clone()).ok()?;
    Some((table.encode_key(values).ok()?.into(), filters))
}

/// What to add to a column, if that gives just what SQL's `+` or `-` and an assignment would.
fn addend(column: &Column, value: Value, sign: i8) -> Option<Value> {
    let value = match (column.ty, value) {
        (Type::Int, value @ Value::Int(_)) => value,
        (Type::Decimal { .. }, value @ (Value::Int(_) | Value::Decimal(_))) => {
            column.coerce(value).ok()?
        }
        (Type::Float, value @ (Value::Int(_) | Value::Decimal(_) | Value::Float(_))) => {
            assign(value, column).ok()?
        }
        _ => return None,
    };
    match value {
        Value::Int(int) => int.checked_mul(sign.into()).map(Value::Int),
        Value::Decimal(it) => Some(Value::Decimal(Decimal {
            units: it.units * i128::from(sign),
            ..it
        })),
        Value::Float(float) => float
            .is_finite()
            .then_some(Value::Float(float * f64::from(sign))),
        _ => None,
    }
}

impl<'a> Change<'a> {
    pub(super) fn new(select: Arc<Select>, request: &'a Request) -> Self {
        Self { select, request }
    }

    pub fn kind(&self) -> Kind {
        match self.select.verb {
            Verb::Read => Kind::Read,
            Verb::Lock => Kind::Lock,
            _ => Kind::Change,
        }
    }

    /// The row that it writes, if each try at the request comes to the same one.
    pub fn home(&self, catalog: &KnownCatalog) -> Option<(TableId, Bytes)> {
        let bound = Bound::new(&self.select, catalog, self.request)?;
        let table = bound.table;
        let Verb::Insert { columns, values } = &self.select.verb else {
            return Some((table.id(), key_of(&bound)?.0));
        };
        // A key that holds the time differs from one try to the next.
        let cells = self.cells(table, columns, values, 0)?;
        let later = self.cells(table, columns, values, 1)?;
        if table.key().iter().any(|&it| cells[it] != later[it]) {
            return None;
        }
        let key: Option<Vec<_>> = table.key().iter().map(|&it| cells[it].clone()).collect();
        if let Some(key) = key {
            return Some((table.id(), table.encode_key(key).ok()?.into()));
        }
        // A uuid follows from the request's id.
        if table.has_clock_in_key() {
            return None;
        }
        let origin = Origin {
            request: self.request.id?,
            number: 0,
            now_micros: 0,
        };
        let (positions, values) = given(cells);
        let filled = table.fill(&positions, values, &origin).ok()?;
        Some((table.id(), table.row_key(&filled.values).ok()?.into()))
    }

    /// A value as a column would get it from the planner, which sees these parameters as text. `now` is in
    /// microseconds.
    fn assigned(&self, source: &Source, column: &Column, now: i64) -> Option<Value> {
        check_assignable(column).ok()?;
        let Source::Operand(operand) = source else {
            return (column.ty == Type::Timestamp).then_some(Value::Timestamp(now));
        };
        let value = match operand.value(&self.request.parameters) {
            value @ (Value::Json(_) | Value::Uuid(_)) => Value::Text(value.to_string()),
            value => value,
        };
        assign(value, column).ok()
    }

    fn cells(
        &self,
        table: &Table,
        columns: &[String],
        values: &[Option<Source>],
        now: i64,
    ) -> Option<Cells> {
        let positions = match columns {
            [] => table.declared().take(values.len()).collect(),
            _ => table.positions(columns.iter().map(String::as_str)).ok()?,
        };
        (positions.len() == values.len()).then_some(())?;
        let mut cells = vec![None; table.columns().len()];
        for (position, value) in positions.into_iter().zip(values) {
            if let Some(source) = value {
                cells[position] = Some(self.assigned(source, &table.columns()[position], now)?);
            }
        }
        Some(cells)
    }

    fn delta(
        &self,
        table: &Table,
        assignments: &[Assignment],
        filters: Vec<Filter>,
        now: i64,
    ) -> Option<Delta> {
        let positions = table
            .positions(assignments.iter().map(|it| it.column.as_str()))
            .ok()?;
        let mut delta = Delta {
            filters,
            ..Delta::default()
        };
        for (position, Assignment { sign, value, .. }) in positions.into_iter().zip(assignments) {
            let column = &table.columns()[position];
            let is_unique = table
                .unique_indexes()
                .any(|it| it.inputs().contains(&position));
            if is_unique
                || table.key().contains(&position)
                || table.expiry_position() == Some(position)
            {
                return None;
            }
            if *sign == 0 {
                delta
                    .set
                    .push((position, self.assigned(value, column, now)?));
            } else {
                check_assignable(column).ok()?;
                let Source::Operand(value) = value else {
                    return None;
                };
                delta.add.push((
                    position,
                    addend(column, value.value(&self.request.parameters), *sign)?,
                ));
            }
        }
        Some(delta)
    }

    fn outcome(&self, bound: &Bound<'_>, rows: &[Vec<Value>]) -> Step<Option<Outcome>> {
        let batch = (!bound.positions.is_empty())
            .then(|| bound.batch(rows))
            .transpose()?;
        let written = (self.kind() == Kind::Change).then_some(rows.len() as u64);
        Ok(Some(Outcome {
            written,
            rows: batch.map(Into::into),
        }))
    }

    async fn insert(
        &self,
        work: &mut Work<'_>,
        bound: &Bound<'_>,
        cells: Cells,
    ) -> Step<Option<Outcome>> {
        let mut changes = Changes::new(bound.table, |_| true);
        changes.has_random_keys = bound.table.is_round_robin() && cells[0].is_none();
        // The definition that refuses the row may be stale.
        let Some(filled) = fill(work, bound.table, vec![cells])
            .await
            .ok()
            .and_then(|mut it| it.pop())
        else {
            return Ok(None);
        };
        if changes.put(None, &filled.row, filled.has_ttl).is_err() {
            return Ok(None);
        }
        changes.check(work).await?;
        changes.write(work);
        self.outcome(bound, &[filled.row])
    }

    async fn add_delta(
        work: &mut Work<'_>,
        table: &Arc<Table>,
        key: Bytes,
        delta: Delta,
    ) -> Step<Option<Outcome>> {
        let bytes = key.len() + delta.set.iter().map(|it| it.1.size_bytes()).sum::<usize>();
        work.check_room(table, 1, bytes)?;
        work.reserve(1, bytes)?;
        let mut is_found = true;
        if work.is_blind {
            work.open.txn.assume_delta(table, key, delta);
        } else {
            is_found = work.open.txn.change(table, key, delta).await?;
        }
        Ok(Some(Outcome {
            written: Some(is_found.into()),
            rows: None,
        }))
    }

    async fn run_bound(&self, work: &mut Work<'_>, bound: &Bound<'_>) -> Step<Option<Outcome>> {
        let table = bound.table;
        let verb = &self.select.verb;
        let now = work.origin.now_micros;
        if let Verb::Insert { columns, values } = verb {
            let Some(cells) = self.cells(table, columns, values, now) else {
                return Ok(None);
            };
            return self.insert(work, bound, cells).await;
        }
        let Some((key, filters)) =
            key_of(bound).filter(|_| bound.limit != Some(0) && bound.offset == 0)
        else {
            return Ok(None);
        };
        let mut delta = None;
        if let Verb::Update(assignments) = verb {
            let Some(made) = self.delta(table, assignments, filters, now) else {
                return Ok(None);
            };
            if bound.positions.is_empty() {
                return Self::add_delta(work, table, key, made).await;
            }
            delta = Some(made);
        }
        work.is_blind = false;
        let txn = &mut work.open.txn;
        if *verb == Verb::Read && txn.reads_only_own_row(table.id(), &key) {
            txn.settle_as_tried(table, &key);
        } else if *verb == Verb::Read {
            txn.snapshot(std::slice::from_ref(table)).await?;
        }
        let keys = [key.clone()];
        let Some(body) = txn.get(table, &keys).await?.pop().flatten() else {
            return self.outcome(bound, &[]);
        };
        let mut row = table.decode_row(&key, &body)?;
        if !bound.filters.iter().all(|it| it.matches(&row)) {
            return self.outcome(bound, &[]);
        }
        let mut changes = Changes::new(table, |_| false);
        if let Some(delta) = delta {
            row = table.decode_row(&key, &delta.apply(table, &key, &body)?.unwrap_or(body))?;
            changes.put(Some(key.clone()), &row, txn.has_ttl(table.id(), &key))?;
        } else if *verb == Verb::Delete {
            changes.delete(key);
        } else if *verb == Verb::Lock {
            progress::during(
                progress::A_ROW,
                txn.claim(table, &keys, &[true], Wait::Queue),
            )
            .await?;
        }
        changes.check(work).await?;
        changes.write(work);
        self.outcome(bound, &[row])
    }
}

impl Mutation for Change<'_> {
    fn run<'a>(&'a self, work: &'a mut Work<'_>) -> BoxFuture<'a, Step<Option<Outcome>>> {
        Box::pin(async move {
            let catalog = work.node().catalog();
            match Bound::new(&self.select, &catalog, self.request) {
                Some(bound) if catalog.has(levels::SQL_WRITES) => {
                    self.run_bound(work, &bound).await
                }
                _ => Ok(None),
            }
        })
    }

    fn table_names(&self) -> Vec<String> {
        vec![self.select.table.clone()]
    }

    fn rights(&self) -> &TableRights {
        &self.request.rights
    }
}
