//! Passes over the logical plan: type coercion, simplification, and the optimizer's rules.
//!
//! Most of them replace or correct a part of DataFusion whose answer would differ from
//! PostgreSQL's. `optimizer` gives their order.

mod coercion;
mod empty;
mod group_keys;
mod guards;
mod join_keys;
mod json_keys;
mod keys;
mod limits;
mod optimizer;
mod pushdown;
mod rewrite;
mod sets;
mod shared;
mod simplify;
mod subtotals;
mod sums;
mod totals;
mod unions;

pub(crate) use self::coercion::Coercion;
pub(crate) use self::optimizer::{optimize, optimizer_rules};
pub(crate) use self::rewrite::rewrite;
pub(super) use self::shared::MOST_SENT_BYTES;
pub(crate) use self::shared::{Reused, Shared, SharedRows, is_too_large_to_send, share};
