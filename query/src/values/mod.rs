//! PostgreSQL's semantics for values, operators and functions, wherever DataFusion's differ.
//!
//! An expression passes through this module three times:
//!
//! - [`rewrite_syntax`] rewrites the parsed SQL that DataFusion's planner would misread.
//! - [`coerce`] does type coercion: it chooses the operand types of each operation, and the
//!   function that implements it.
//! - [`lower_cast`] replaces casts, including those that DataFusion added, by function calls.
//!
//! A plan is sent between nodes with only the names of its functions. So those names are part of
//! the wire protocol, and a function holds no state: all that it needs is among its arguments.

mod aggregates;
mod casts;
mod cells;
mod comparisons;
mod conditional;
mod floats;
mod json;
mod labels;
mod lists;
mod literals;
mod logical_types;
mod numbers;
mod operands;
mod syntax;
mod text;
mod time;
mod type_names;
mod udf;
mod windows;

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{AggregateUDF, Expr, ScalarUDF};

pub(crate) use self::aggregates::buffers_rows;
pub(crate) use self::casts::{assign, lower_cast};
pub(crate) use self::cells::{cells_of, rows_of, sql_values_of};
pub(crate) use self::comparisons::{coerce_join_key, sort_key};
pub(crate) use self::conditional::MERGED;
pub(crate) use self::floats::{
    compare_floats, float_key_operand, restore_float, rewrite_float_aggregate,
};
pub(crate) use self::json::{
    as_written, expansion, is_json, is_json_aggregate, json_key, mark_choice, rewrite_subscripts,
    use_json_key,
};
pub(crate) use self::labels::{add_labels, remove_labels};
pub(crate) use self::lists::items_of;
pub(crate) use self::logical_types::{VALUES_EXPR, logical_type_of, with_logical_type};
pub(crate) use self::numbers::{
    QUOTIENT_SCALE, checked_cast, lower_decimal_operator, widened_addend,
};
pub(crate) use self::operands::{Purpose, common_type, copy, unify};
pub(crate) use self::syntax::{call, rewrite_syntax};
pub(crate) use self::text::similar_to;
pub(crate) use self::time::{durations, interval_sort_key};
pub(crate) use self::type_names::TypeNames;
pub(crate) use self::windows::{WindowClause, arrange_windows, windows};

/// The scalar functions that every node registers. Each replaces DataFusion's of the same name.
pub(crate) fn functions() -> Vec<ScalarUDF> {
    let mut functions = casts::functions();
    functions.extend(conditional::functions());
    functions.extend(floats::functions());
    functions.extend(json::functions());
    functions.push(labels::function());
    functions.extend(logical_types::functions());
    functions.extend(numbers::functions());
    functions.extend(text::functions());
    functions.extend(time::functions());
    functions
}

/// The aggregates that every node registers. Each replaces DataFusion's of the same name.
pub(crate) fn aggregates() -> Vec<AggregateUDF> {
    [
        aggregates::functions(),
        json::aggregates(),
        time::aggregates(),
    ]
    .concat()
}

/// Planners for the operators that DataFusion would refuse before [`coerce`] saw them.
pub(crate) fn planners() -> [Arc<dyn ExprPlanner>; 4] {
    [
        Arc::new(json::JsonPlanner),
        Arc::new(time::ArithmeticPlanner),
        Arc::new(text::ConcatPlanner),
        Arc::new(literals::LiteralPlanner),
    ]
}

/// Coerces the top node of `expr`. The caller works bottom-up, so the operands must have their
/// final types. The same holds for each `coerce` function of the submodules.
pub(crate) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut expr = match comparisons::expand(expr, schema)? {
        comparisons::Expansion::Expanded(tests) => return Ok(tests),
        comparisons::Expansion::Unchanged(expr) => expr,
    };
    time::coerce_epoch_cast(&mut expr, schema)?;
    let expr = time::coerce_to_char(expr);
    let expr = windows::coerce(expr, schema)?;
    let expr = aggregates::coerce(expr, schema)?;
    let expr = json::coerce(expr, schema)?;
    let expr = time::coerce(expr, schema)?;
    let expr = text::coerce(expr, schema)?;
    let expr = comparisons::coerce(expr, schema)?;
    let expr = conditional::coerce(expr, schema)?;
    let expr = casts::coerce(expr, schema)?;
    numbers::coerce(expr, schema)
}
