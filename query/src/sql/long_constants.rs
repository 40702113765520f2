//! Reserves memory for the long constants of a query, which are mostly its parameters.
//!
//! Each use of one is copied into the syntax tree, into each stage of the plan and into the names
//! of columns. None of that asks the memory pool, so the pool is charged for it beforehand.

use std::convert::Infallible;
use std::ops::ControlFlow::Continue;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::sql::sqlparser::ast::{Expr, Statement, Value, visit_expressions};
use withy_model::{Result, limits};

use crate::errors::from_datafusion;

/// About how many copies of a constant exist at once. From 4 to 23 were measured.
const COPIES: usize = 12;

/// The memory stays reserved as long as `state` or a copy of it lives.
pub(super) fn reserve(state: &mut SessionState, statement: &Statement) -> Result<()> {
    let mut bytes = 0;
    let Continue(()) = visit_expressions(statement, |expr| {
        if let Expr::Value(literal) = expr {
            bytes += match &literal.value {
                Value::SingleQuotedString(text) => text.len(),
                Value::HexStringLiteral(digits) => digits.len() / 2,
                _ => 0,
            };
        }
        Continue::<Infallible>(())
    });
    if bytes <= limits::SQL_BYTES {
        return Ok(());
    }
    let name = format!("a plan with {} KiB of parameters", bytes >> 10);
    let memory = MemoryConsumer::new(name).register(&state.runtime_env().memory_pool);
    memory.try_grow(COPIES * bytes).map_err(from_datafusion)?;
    state.config_mut().set_extension(Arc::new(memory));
    Ok(())
}
