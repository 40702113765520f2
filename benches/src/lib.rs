//! A closed-loop load generator for any [`Store`]: each client sends its next request when the last
//! was answered.
//!
//! Every answer is checked, so a store cannot be fast by being wrong. A closed loop sends less
//! while the store stalls, so its percentiles are those of requests, not of arrivals at a fixed
//! rate.

mod driver;
mod keys;
mod plan;
mod record;
mod report;
mod store;
mod withy;
mod worker;
mod workload;

pub use driver::{load, run};
pub use plan::Plan;
pub use report::{Measure, Report};
pub use store::{Store, Stored};
pub use withy::table_for;
pub use workload::{Operation, Workload};
