//! The coordinator: the node that takes a query places it, runs it on the cluster and streams its
//! result.

mod drawing;
mod explain;
mod run;
mod stats;

pub(crate) use self::explain::{Explanation, explain, explain_lines};
pub(crate) use self::run::{Event, run};
pub(crate) use self::stats::Stats;
