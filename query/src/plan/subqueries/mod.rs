//! Subquery unnesting (decorrelation): turns every subquery into joins, before DataFusion's
//! optimizer sees the plan.
//!
//! The method is that of Neumann and Kemper, "Unnesting Arbitrary Queries". A correlated subquery
//! is evaluated for all distinct values of the outer columns that it references at once (`domain`),
//! and joined back on those values (`outer`). For a few common shapes it is enough to pull the
//! correlated conditions up into the join (`pull_up`).
//!
//! The innermost subqueries go first. So the one at hand holds no other, and its references to
//! queries further out count as constants until their turn comes.

mod build;
mod domain;
mod functions;
mod joins;
mod lower;
mod operators;
mod outer;
mod pull_up;
mod references;
mod repeatable;
mod traversal;

pub(super) use self::functions::functions;
pub(super) use self::traversal::unnest;
