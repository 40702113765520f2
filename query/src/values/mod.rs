//! What values mean in SQL, wherever DataFusion's meaning is not PostgreSQL's.
//!
//! A plan travels between nodes with only the names of its functions. So a function holds no state of its own, and all
//! that it needs is among its arguments.

mod arithmetic;
mod decimals;
mod floats;
mod function;
mod lists;
mod names;
mod operands;
mod similar;
mod sliding;
mod spans;
mod syntax;
mod times;
mod to_char;
mod uuids;

use datafusion::logical_expr::ScalarUDF;

pub(crate) use self::arithmetic::Arithmetic;
pub(crate) use self::decimals::{align_arithmetic, align_literal, align_mean, align_rounding, fitted, nearest_float};
pub(crate) use self::floats::{compare_floats, float_key_operand, float_total, restore_float, round_even};
pub(crate) use self::lists::{items_of, list_of};
pub(crate) use self::names::TypeNames;
pub(crate) use self::operands::{align_alternatives, align_compared, align_operands};
pub(crate) use self::similar::similar_to;
pub(crate) use self::sliding::aggregates;
pub(crate) use self::syntax::mend_syntax;
pub(crate) use self::times::{align_epoch, read_timestamp};
pub(crate) use self::to_char::align_to_char;

/// Every node registers these, each in place of any of DataFusion's that has its name.
pub(crate) fn functions() -> Vec<ScalarUDF> {
    let mut functions = vec![spans::span_nanos()];
    functions.extend(similar::functions());
    functions.extend(to_char::functions());
    functions.extend(floats::functions());
    functions.extend(decimals::functions());
    functions.extend(uuids::functions());
    functions.extend(times::functions());
    functions
}
