//! The printed forms of the cluster's answers, for each value of `--output`.
//!
//! Nothing here calls the cluster. Only the table form rounds numbers or shortens lists.

pub mod backup;
pub mod changes;
pub mod hot;
pub mod indexes;
pub mod job;
pub mod nodes;
pub mod plan;
pub mod recovery;
pub mod retention;
pub mod rows;
mod steps;
pub mod table_jobs;
pub mod tables;
pub mod views;
