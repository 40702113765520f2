//! Tests that start real `withy` processes and use them as a user would.
//!
//! Each test has a cluster of its own, and prints its nodes' logs when it fails. `WITHY_SEED` repeats a random test,
//! and `WITHY_DATA` names the folder that holds `nycflights13`.

mod harness;

mod commands;
mod disk;
mod durability;
mod flights;
mod grpc;
mod import;
mod limits;
mod pages;
mod retries;
mod scans;
mod startup;
mod tables;
mod writes;
