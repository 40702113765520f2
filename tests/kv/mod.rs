//! The key-value API: gets, writes, scans and filters, through the Rust client and by plain gRPC.

mod filters;
mod grpc;
mod pages;
mod replicas;
mod retries;
mod scans;
mod writes;
