//! What one call of a window function computes, and the choice of how a partition is evaluated.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::window_state::{WindowAggState, WindowFrameContext};
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
    StandardWindowFunctionExpr, WindowExpr,
};
use datafusion::physical_plan::windows::{WindowUDFExpr, create_udwf_window_expr};

use super::buffered::{Framed, RowFunction, Whole};
use super::numbering::peer_numbers;
use super::partition::Partition;
use super::rows::Rows;
use super::running::Running;
use crate::values::WindowClause;

pub(super) struct Function {
    expr: Arc<dyn WindowExpr>,
    kind: Kind,
    condition: Option<PhysicalExprRef>,
    /// Whether a result can be known before the partition has ended.
    streams: bool,
    /// The state before a partition's first row. It is costly to make anew.
    first_state: WindowAggState,
}

enum Kind {
    Aggregate {
        aggregate: Box<AggregateFunctionExpr>,
        /// The result for an empty frame.
        of_no_rows: ScalarValue,
    },
    /// A function that exists only for windows, such as `rank` or `lag`.
    Builtin(Arc<dyn StandardWindowFunctionExpr>),
}

/// The aggregate that `expr` calls, if it calls one.
pub(crate) fn aggregate_of(expr: &dyn WindowExpr) -> Option<&AggregateFunctionExpr> {
    let growing = expr.as_any().downcast_ref::<PlainAggregateWindowExpr>();
    let sliding = expr.as_any().downcast_ref::<SlidingAggregateWindowExpr>();
    let aggregate = growing.map(PlainAggregateWindowExpr::get_aggregate_expr);
    aggregate.or(sliding.map(SlidingAggregateWindowExpr::get_aggregate_expr))
}

fn builtin_of(expr: &dyn WindowExpr) -> Option<&WindowUDFExpr> {
    let standard = expr.as_any().downcast_ref::<StandardWindowExpr>()?;
    standard.get_standard_func_expr().as_any().downcast_ref()
}

/// Whether finding the frame takes the values of the sort key, and not only which rows are peers.
fn measures_in_values(frame: &WindowFrame) -> bool {
    let is_offset =
        |bound: &WindowFrameBound| !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow;
    frame.units == WindowFrameUnits::Range
        && (is_offset(&frame.start_bound) || is_offset(&frame.end_bound))
}

impl Function {
    pub fn new(
        expr: &Arc<dyn WindowExpr>,
        clauses: Vec<WindowClause>,
        input: &Schema,
    ) -> Result<Self> {
        let mut condition = None;
        let mut ignores_nulls = false;
        for clause in clauses {
            match clause {
                WindowClause::Filter(filter) => condition = Some(filter),
                WindowClause::IgnoreNulls => ignores_nulls = true,
            }
        }
        let field = expr.field()?;
        let kind = if let Some(aggregate) = aggregate_of(expr.as_ref()) {
            Kind::Aggregate {
                aggregate: Box::new(aggregate.clone()),
                of_no_rows: aggregate.default_value(field.data_type())?,
            }
        } else {
            let unknown = || internal_datafusion_err!("{} is of no known kind", expr.name());
            let call = builtin_of(expr.as_ref()).ok_or_else(unknown)?;
            let name = expr.name().to_owned();
            let call = create_udwf_window_expr(call.fun(), call.args(), input, name, ignores_nulls);
            Kind::Builtin(call?)
        };
        let sort_options = if measures_in_values(expr.get_window_frame()) {
            expr.order_by().iter().map(|key| key.options).collect()
        } else {
            vec![SortOptions::default()]
        };
        let frames = WindowFrameContext::new(expr.get_window_frame().clone(), sort_options);
        Ok(Self {
            expr: expr.clone(),
            kind,
            condition,
            streams: expr.uses_bounded_memory(),
            first_state: WindowAggState {
                window_frame_ctx: Some(frames),
                ..WindowAggState::new(field.data_type())?
            },
        })
    }

    /// What the call reads of a [numbered](super::numbering) batch.
    pub fn rows_of(&self, batch: &RecordBatch) -> Result<Rows> {
        let keys = if measures_in_values(self.expr.get_window_frame()) {
            let keys = self.expr.order_by_columns(batch)?;
            keys.into_iter().map(|key| key.values).collect()
        } else {
            vec![peer_numbers(batch).clone()]
        };
        let mut passes = None;
        if let Some(condition) = &self.condition {
            let values = condition.evaluate(batch)?.into_array(batch.num_rows())?;
            passes = Some(cast(&values, &DataType::Boolean)?);
        }
        Ok(Rows::new(self.expr.evaluate_args(batch)?, keys, passes))
    }

    pub fn start_partition(&self) -> Result<Box<dyn Partition>> {
        let frame = self.expr.get_window_frame();
        let grows = frame.is_ever_expanding();
        let function = match &self.kind {
            Kind::Aggregate {
                aggregate,
                of_no_rows,
            } => {
                let accumulator = if grows {
                    aggregate.create_accumulator()?
                } else {
                    aggregate.create_sliding_accumulator()?
                };
                let ends_with_peers = frame.units != WindowFrameUnits::Rows
                    && frame.end_bound == WindowFrameBound::CurrentRow;
                if grows && (ends_with_peers || frame.end_bound.is_unbounded()) {
                    return Ok(Box::new(Running::new(accumulator, ends_with_peers)));
                }
                RowFunction::Aggregate {
                    accumulator,
                    of_no_rows: of_no_rows.clone(),
                }
            }
            Kind::Builtin(builtin) => {
                let evaluator = builtin.create_evaluator()?;
                if !self.streams && !evaluator.uses_window_frame() {
                    return Ok(Box::new(Whole::new(evaluator)));
                }
                RowFunction::Builtin(evaluator)
            }
        };
        let state = self.first_state.clone();
        Ok(Box::new(Framed::new(function, state, grows, self.streams)))
    }
}
