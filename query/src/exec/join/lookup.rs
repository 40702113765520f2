//! The lookup join, or index nested loop join: for each batch of the left side, it reads only those
//! rows of a table that can match, by key or through a global index.
//!
//! It may read too many rows, since a hash join then compares the keys again. It never reads too
//! few.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use withy_model::{Table, TableId, Type, Value};
use withy_proto::peer::join_step::Lookup;
use withy_proto::peer::scan_step::Share;
use withy_proto::peer::step::Kind;
use withy_proto::peer::{ScanStep, Span};

use super::hash::{HashJoin, row_bytes};
use crate::errors::{interrupted, to_datafusion};
use crate::exec::spans::KeyConstraint;
use crate::exec::step::StepExec;
use crate::exec::stream::{Batches, Plan};
use crate::types::{UTC, arrow_type, values_of};

/// Whether keys that are compared as `compared` can be looked up in a column of the type `stored`.
pub(crate) fn can_convert(compared: &DataType, stored: Type) -> bool {
    match (compared, stored) {
        (DataType::Float64 | DataType::Decimal128(..), Type::Int) => true,
        (DataType::Float64, Type::Decimal { .. }) => true,
        (DataType::Decimal128(_, wider), Type::Decimal { scale, .. }) => {
            i16::from(*wider) >= scale.into()
        }
        (DataType::Timestamp(_, zone), Type::Date) => zone.as_deref().is_none_or(|it| it == UTC),
        (DataType::Utf8View | DataType::LargeUtf8, Type::Text | Type::Uuid) => true,
        _ => *compared == arrow_type(stored),
    }
}

/// The keys as values of the column's type. `None` if a key is a float so large that it may equal
/// several of those values.
fn convert(keys: &ArrayRef, stored: Type) -> Result<Option<Vec<Value>>> {
    if let Some(floats) = keys
        .as_primitive_opt::<Float64Type>()
        .filter(|_| stored != Type::Float)
    {
        let scale = if let Type::Decimal { scale, .. } = stored {
            scale
        } else {
            0
        };
        let exact_below = 2f64.powi(48) / 10f64.powi(scale.into());
        if floats
            .iter()
            .flatten()
            .any(|float| float.is_finite() && float.abs() >= exact_below)
        {
            return Ok(None);
        }
    }
    values_of(&cast(keys, &arrow_type(stored))?).map(Some)
}

/// The spans that hold every possible match of `batch`.
fn spans(
    lookup: &Lookup,
    join: &HashJoin,
    table: &Table,
    batch: &RecordBatch,
) -> Result<Vec<Span>> {
    let index = (lookup.index != 0).then(|| table.index(TableId(lookup.index)));
    let index = index
        .map(|it| it.ok_or_else(|| to_datafusion(interrupted("an index came or went"))))
        .transpose()?;
    let mut prefixes = vec![Vec::new(); batch.num_rows()];
    for (&key, &position) in lookup
        .keys
        .iter()
        .zip(index.map_or(table.key(), |index| index.plain_term().unwrap_or_default()))
    {
        let keys = join.template.on()[key as usize]
            .0
            .evaluate(batch)?
            .into_array(batch.num_rows())?;
        let Some(values) = convert(&keys, table.columns()[position].ty)? else {
            return Ok(vec![Span::default()]);
        };
        for (prefix, value) in prefixes.iter_mut().zip(values) {
            prefix.push(value);
        }
    }
    prefixes.retain(|prefix| !prefix.iter().any(Value::is_null));
    let constraint = KeyConstraint {
        prefixes,
        ..KeyConstraint::default()
    };
    Ok(constraint.spans(table, index))
}

pub(super) fn run(lookup: Lookup, join: HashJoin) -> Result<Batches> {
    let left = join.template.left().execute(0, join.context.clone())?;
    let shared = Arc::new((lookup, join));
    let joined = left.and_then(move |batch| {
        let shared = shared.clone();
        async move { join_batch(&shared.0, &shared.1, batch).await }
    });
    Ok(joined.try_flatten().boxed())
}

/// Runs the right side's plan with its scan narrowed to the keys of `batch`, and joins the two.
async fn join_batch(lookup: &Lookup, join: &HashJoin, batch: RecordBatch) -> Result<Batches> {
    let mut leaf: &Plan = join.template.right();
    while let Some(&input) = leaf.children().first() {
        leaf = input;
    }
    let (scan, _) =
        StepExec::as_scan(leaf).ok_or_else(|| internal_datafusion_err!("a lookup has no table"))?;
    let node = &join.task.context.node;
    let table = node
        .table(TableId(scan.table))
        .await
        .map_err(to_datafusion)?;
    let shares = vec![Share {
        spans: spans(lookup, join, &table, &batch)?,
    }];
    let scan = StepExec::plan(
        Some(Kind::Scan(ScanStep {
            shares,
            ..scan.clone()
        })),
        String::new(),
        Vec::new(),
    )?;
    let right = join.template.right().clone().transform_up(|plan| {
        Ok(if plan.children().is_empty() {
            Transformed::yes(scan.clone())
        } else {
            Transformed::no(plan)
        })
    })?;
    let batch_rows = join.batch_rows(row_bytes(&batch));
    let left_rows: Batches = stream::iter([Ok(batch)]).boxed();
    let right_rows: Batches = right.data.execute(0, join.context.clone())?.boxed();
    join.in_memory([left_rows, right_rows], 0, batch_rows, 0)
}
