//! Deciding whether a lookup join is possible: whether one side is a table whose rows can be found
//! by the join's keys.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use withy_model::{Index, IndexKind, Table};
use withy_proto::peer::ScanStep;
use withy_proto::peer::join_step::Lookup;
use withy_proto::peer::step::Kind;
use withy_router::uses_buckets;

use super::join::Join;
use super::part::column_of;
use crate::exec::{Plan, StepExec, can_convert};
use crate::plan::scope::Scope;

/// The side of a join that can be looked up, and how.
pub(super) struct Target<'a> {
    pub side: usize,
    pub table: &'a Arc<Table>,
    pub lookup: Lookup,
    /// Whether the join gives only a prefix of the table's key, so that each lookup is a scan of
    /// its own.
    pub is_by_prefix: bool,
    /// The key or the index, as EXPLAIN names it.
    pub words: String,
}

/// The scan and the table's column that a column of `plan` comes from, through filters and at most
/// one cast.
fn trace(plan: &Plan, column: usize, may_cast: bool) -> Option<(&ScanStep, usize)> {
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        return trace(filter.input(), column, may_cast);
    }
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let expr = &projection.expr()[column].expr;
        let cast = expr.downcast_ref::<CastExpr>().filter(|_| may_cast);
        return trace(
            projection.input(),
            column_of(cast.map_or(expr, CastExpr::expr))?,
            may_cast && cast.is_none(),
        );
    }
    let (scan, _) = StepExec::as_scan(plan).filter(|(scan, _)| scan.limit.is_none())?;
    Some((scan, scan.positions[column] as usize))
}

impl Target<'_> {
    /// The side's plan, with a scan that is told its spans as the join runs.
    pub fn plan(&self, join: &Join) -> Result<Plan> {
        let rewritten = join.inputs[self.side].clone().transform_up(|plan| {
            let Some((scan, _)) = StepExec::as_scan(&plan) else {
                return Ok(Transformed::no(plan));
            };
            let scan = Kind::Scan(ScanStep {
                shares: Vec::new(),
                is_lookup: true,
                ..scan.clone()
            });
            let words = format!("{} by {}", self.table.name(), self.words);
            StepExec::plan(Some(scan), words, Vec::new()).map(Transformed::yes)
        });
        Ok(rewritten?.data)
    }
}

/// How `side` can be looked up: by its table's key if possible, or else by the first global index
/// that fits.
pub(super) fn target<'a>(scope: &'a Scope, join: &Join, side: usize) -> Option<Target<'a>> {
    if join.preserves(side) || join.nulls == NullEquality::NullEqualsNull {
        return None;
    }
    let input = &join.inputs[side];
    let columns: Vec<_> = join.on.iter().map(|pair| column_of(&pair[side])).collect();
    let traced: Vec<_> = columns
        .iter()
        .map(|&column| trace(input, column?, true))
        .collect();
    let table = scope.table_of(traced.iter().flatten().next()?.0).ok()?;
    let key_for = |&position: &usize| {
        let stored = table.columns()[position].ty;
        let converts = |column| can_convert(input.schema().field(column).data_type(), stored);
        let fits = |key: &usize| {
            traced[*key].is_some_and(|it| it.1 == position) && columns[*key].is_some_and(converts)
        };
        (0..traced.len()).find(fits).map(|key| key as u32)
    };
    let by = |index: Option<&Index>| {
        let positions = index.map_or(Some(table.key()), Index::plain_term)?;
        let lookup = Lookup {
            index: index.map_or(0, |it| it.id().0),
            keys: positions.iter().map_while(key_for).collect(),
        };
        let words = index.map_or("its key".to_owned(), |it| {
            format!("its index {}", it.spec().name)
        });
        let is_by_prefix = index.is_none() && lookup.keys.len() < positions.len();
        let is_enough = lookup.keys.len() >= needed_columns(table, index);
        is_enough.then_some(Target {
            side,
            table,
            lookup,
            is_by_prefix,
            words,
        })
    };
    by(None).or_else(|| {
        scope
            .indexes(table)
            .filter(|it| !it.is_local())
            .find_map(|it| by(Some(it)))
    })
}

/// How many leading columns a lookup must give: all that are hashed, or else the first.
fn needed_columns(table: &Table, index: Option<&Index>) -> usize {
    match index {
        None if uses_buckets(table) => table.partition_columns(),
        Some(index) if index.spec().kind == IndexKind::GlobalHash => index.term().len(),
        _ => 1,
    }
}
