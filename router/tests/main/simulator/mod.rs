//! A model of what a plan does to a cluster, and of what it ought to reach. It shares only types
//! with the planner.

pub mod growth;
pub mod placement;
pub mod shares;
pub mod steps;
