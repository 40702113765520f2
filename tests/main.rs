//! Tests that start real `withy` processes and use them as a user would.
//!
//! Each test has a cluster of its own, and prints its nodes' logs when it fails. `WITHY_SEED` repeats a random test,
//! and `WITHY_DATA` names the folder that holds `nycflights13`.

mod harness;

mod commands;
mod crowds;
mod disk;
mod durability;
mod flights;
mod growth;
mod grpc;
mod hot_spots;
mod import;
mod interruptions;
mod jobs;
mod leaving;
mod limits;
mod moving_scans;
mod pages;
mod placement;
mod plans;
mod ranges;
mod recovery;
mod repair;
mod restarts;
mod retries;
mod scans;
mod space;
mod splits;
mod stale_routes;
mod startup;
mod tables;
mod targets;
mod writes;
