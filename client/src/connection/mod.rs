//! The connection to a whole cluster, through which every other module sends its requests.
//!
//! It finds the cluster from the user's endpoints, keeps the routing cache fresh, and runs the one
//! loop that sends a request until it has an answer.

mod discovery;
mod handle;
mod layout;
mod level;
mod options;
mod request;

pub(crate) use handle::Connection;
pub use options::Options;
pub(crate) use request::{check_size, method, new_request_id};
