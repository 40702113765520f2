//! Answering a call for one of this node's replicas.
//!
//! A call is the same message whether it came from a peer, through `server::peer`, or from this
//! node's own router. So a request takes one path wherever its leader is, and a local one is never
//! encoded.

mod dispatcher;
mod history;
mod pins;
mod purge;
mod reads;
mod snapshot_steps;

pub(crate) use self::dispatcher::Dispatcher;
