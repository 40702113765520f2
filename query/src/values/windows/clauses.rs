//! Carries FILTER and IGNORE NULLS from a logical plan to the window operator.
//!
//! DataFusion's physical plan keeps both private, and loses them on the way to another node. So
//! each becomes a *carrier*: a call of `count` that stands just before the call that it belongs to,
//! and is known by its name. The operator reads a carrier, and does not evaluate it.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionDefinition};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::window::WindowExpr;

/// These start the names of carriers. Any other call's name starts with its function.
const FILTER: &str = "__filter";
const IGNORE_NULLS: &str = "__ignore_nulls";

pub(crate) enum WindowClause {
    Filter(PhysicalExprRef),
    IgnoreNulls,
}

impl WindowClause {
    /// `None` if `call` is no carrier.
    pub fn carried_by(call: &dyn WindowExpr) -> Option<Self> {
        match call.name().split_once(' ')?.0 {
            FILTER => call.expressions().pop().map(Self::Filter),
            IGNORE_NULLS => Some(Self::IgnoreNulls),
            _ => None,
        }
    }
}

/// The calls of one window operator, with a carrier before each that needs one.
pub(super) fn with_carriers(calls: &[Expr]) -> Result<Vec<Expr>> {
    let mut all = Vec::new();
    for call in calls {
        let name = NamePreserver::new_for_projection().save(call);
        let plain = call.clone().transform_down(|mut expr| {
            if let Expr::WindowFunction(call) = &mut expr
                && let Some((clause, argument)) = take_clause(call)
            {
                let mut carrier = WindowFunction::new(count_udaf(), vec![argument]);
                carrier.params.partition_by = call.params.partition_by.clone();
                carrier.params.order_by = call.params.order_by.clone();
                all.push(Expr::from(carrier).alias(format!("{clause} {}", all.len())));
            }
            Ok(Transformed::yes(expr))
        })?;
        all.push(name.restore(plain.data));
    }
    Ok(all)
}

/// The start of the name, and the argument, of the carrier that `call` needs. An aggregate keeps
/// its IGNORE NULLS by itself, and only an aggregate has a FILTER.
fn take_clause(call: &mut WindowFunction) -> Option<(&'static str, Expr)> {
    match call.fun {
        WindowFunctionDefinition::AggregateUDF(_) => Some((FILTER, *call.params.filter.take()?)),
        WindowFunctionDefinition::WindowUDF(_) => {
            let ignores_nulls = call.params.null_treatment == Some(NullTreatment::IgnoreNulls);
            ignores_nulls.then(|| (IGNORE_NULLS, lit(true)))
        }
    }
}
