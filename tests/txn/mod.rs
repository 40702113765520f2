//! Transactions and snapshots: atomicity and isolation, with and without faults.
//!
//! A transaction across groups uses two-phase commit. The group of its first key is its *home*:
//! that group's leader coordinates, and its log holds the transaction record. The other groups hold
//! *intents* (locks with the pending writes) until they learn the outcome.

mod bank;
mod combined;
mod commits;
mod snapshot_order;
mod snapshots;
mod torn_reads;
mod transactions;
