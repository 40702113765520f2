//! Aggregate functions, wherever DataFusion's do not give PostgreSQL's answer.
//!
//! Each is described by a [`udaf::Aggregate`]. It either folds its rows into a summary of a fixed
//! size ([`fold`]), or buffers them ([`buffered`]). The partial states of both kinds can be merged
//! across nodes, and both take DISTINCT, ORDER BY and any window frame.

mod buffered;
mod calls;
mod collected;
mod fold;
mod moments;
mod percentiles;
mod sliding;
mod sort_keys;
mod statistics;
mod udaf;

use datafusion::functions_aggregate::bool_and_or::bool_and_udaf;
use datafusion::logical_expr::AggregateUDF;

pub(super) use self::calls::coerce;
pub(super) use self::sliding::sliding_replacement;
pub(super) use self::udaf::{Aggregate, Method};

/// Whether the aggregate keeps every row of a group until the group ends.
pub(crate) fn buffers_rows(function: &AggregateUDF) -> bool {
    match Aggregate::of(function) {
        Some(aggregate) => !matches!(aggregate.method, Method::Fold(_)),
        None => function.name() == "median",
    }
}

pub(super) fn functions() -> Vec<AggregateUDF> {
    let mut aggregates = sliding::aggregates();
    aggregates.extend(statistics::aggregates());
    aggregates.extend(collected::aggregates());
    aggregates.extend(percentiles::aggregates());
    let every = AggregateUDF::clone(&bool_and_udaf()).with_aliases(["every"]);
    aggregates
        .into_iter()
        .map(Aggregate::function)
        .chain([every])
        .collect()
}
