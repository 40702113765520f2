//! Arrow Flight SQL, the protocol of the JDBC and ADBC drivers.
//!
//! A ticket or a prepared statement holds its own text and parameters, so any node can serve it. Only
//! a transaction, and the rows of a statement that has run already, stay with their node.

mod encoding;
mod handle;
mod ingest;
mod listings;
mod plans;
mod results;
mod service;
mod statements;
mod transactions;
mod upload;

pub(super) use self::statements::Flight;
