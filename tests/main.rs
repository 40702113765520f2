//! Tests that start real `withy` processes and use them as a user would.
//!
//! Each test has a cluster of its own, and prints its nodes' logs when it fails. `WITHY_SEED` repeats a random test,
//! `WITHY_DATA` names the folder that holds `nycflights13`, and `WITHY_TOOLS` turns on those that need other programs.

mod harness;

mod access;
mod backup;
mod bank;
mod builds;
mod chaos;
mod commands;
mod commits;
mod crowds;
mod disk;
mod durability;
mod filters;
mod flights;
mod formats;
mod full_disk;
mod growth;
mod grpc;
mod hot_spots;
mod import;
mod index_commands;
mod index_faults;
mod indexed_flights;
mod indexes;
mod interruptions;
mod jobs;
mod large_rows;
mod leaving;
mod levels;
mod limits;
mod lookups;
mod manual;
mod moving_scans;
mod pages;
mod placement;
mod plans;
#[cfg(feature = "sql")]
mod query;
mod random_requests;
mod ranges;
mod recovery;
mod repair;
mod restarts;
mod retries;
mod scans;
mod settings;
mod slow_readers;
mod snapshots;
mod space;
mod splits;
mod stale_routes;
mod startup;
mod tables;
mod targets;
mod torn_reads;
mod transactions;
mod verify;
mod web;
mod writes;
