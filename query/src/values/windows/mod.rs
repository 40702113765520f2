//! Window functions and window frames, wherever DataFusion's do not give PostgreSQL's answer.

mod clauses;
mod frames;
mod operators;
mod positional;
mod ranks;

use std::sync::Arc;

use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{Expr, WindowUDF};

pub(crate) use self::clauses::WindowClause;
pub(crate) use self::operators::arrange_windows;

/// The window functions that every node registers. Each replaces DataFusion's of the same name.
pub(crate) fn windows() -> Vec<WindowUDF> {
    ranks::functions()
        .into_iter()
        .chain(positional::functions())
        .collect()
}

/// Coerces the keys and the frame of a call with OVER, and checks a call that is no aggregate.
pub(super) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let Expr::WindowFunction(call) = &mut expr else {
        return Ok(expr);
    };
    frames::coerce(&mut call.params, schema)?;
    let is_distinct = call.params.distinct;
    if let WindowFunctionDefinition::WindowUDF(function) = &mut call.fun {
        if is_distinct {
            return plan_err!(
                "{} is not an aggregate, so it takes no DISTINCT",
                function.name()
            );
        }
        // Subquery unnesting calls DataFusion's `row_number`, which is unsigned. Another node would
        // look the name up and find the signed one, so all nodes use that.
        if function.name() == "row_number" {
            *function = Arc::new(ranks::row_number());
        }
    }
    Ok(expr)
}
