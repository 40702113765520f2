//! Arrow Flight SQL, the protocol of the JDBC and ADBC drivers.
//!
//! It is stateless: a ticket or a prepared statement holds its own text and parameters, so any node
//! can serve it.

mod encoding;
mod handle;
mod ingest;
mod listings;
mod parameters;
mod plans;
mod service;
mod statements;
mod upload;

pub(super) use self::statements::Flight;
