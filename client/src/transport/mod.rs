//! gRPC channels to single nodes, with TLS and tokens. Nodes use them too, to call one another.
//!
//! Nothing here knows the cluster's layout, or repeats a call.

mod channel;
mod credentials;
mod failure;
mod socket;

pub(crate) use channel::open_watch_channel;
pub use channel::{open_bulk_channel, open_channel};
pub(crate) use credentials::Bearer;
pub use credentials::{CA_FILE, NODE_FILE, NODE_KEY_FILE, NODE_NAME, Tls};
pub(crate) use failure::never_sent;
pub use failure::{describe, distrust};
pub use socket::Socket;
