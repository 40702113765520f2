//! Automatic batching: gets, puts and deletes that are made at the same time share one request.
//!
//! No timer is involved. A call goes at once if no request like it is in flight to its group or replica, and
//! those that come meanwhile go together in the next. That request is sent only after each of its
//! calls began, so each is as linearizable as it would be alone.

mod batch_write;
mod get;
mod handle;
mod queues;
mod write;

pub(crate) use batch_write::send_batch;
pub(crate) use handle::Batcher;
pub(crate) use write::Mutation;
