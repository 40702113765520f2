//! Planning: from a query's logical plan to the stages that run on each node.
//!
//! `logical` types and optimizes the plan, with `subqueries` turning subqueries into joins.
//! `provider` chooses how each table is read, and `placement` decides where each operator runs.

mod computed_indexes;
mod conditions;
mod file_provider;
mod logical;
mod placement;
mod provider;
mod query;
mod read_set;
mod scope;
mod subqueries;

use datafusion::logical_expr::ScalarUDF;

pub(crate) use self::conditions::successor;
pub(crate) use self::file_provider::FileProvider;
pub(crate) use self::logical::{Coercion, Reused, SharedRows, optimizer_rules, rewrite};
pub(crate) use self::placement::{JoinExplanation, PlacedPlanner, Placement};
pub(crate) use self::provider::Provider;
pub(crate) use self::query::{MOST_OPERATORS, Query, scanned_tables, too_many_operators};
pub(crate) use self::scope::{
    CATALOG, SCHEMA, Scope, Strategy, Temporary, TransactionView, mentions_expiry,
};

/// The functions that the optimizer puts into a plan. Every node must register them.
pub(crate) fn own_functions() -> impl Iterator<Item = ScalarUDF> {
    subqueries::functions().into_iter()
}
