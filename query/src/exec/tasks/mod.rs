//! Tasks. A task is one query's share of work on one node.
//!
//! The coordinator starts a task on each node of the query ([`TaskSet`]), and each node admits only
//! so many at once ([`Executor`]). `datafusion-distributed` then carries the stages and their rows:
//! `stages` ties those that arrive to their task, and `channels` connects a task to the other
//! nodes. `checkpoint` stops the operators of a task that has ended, and `pauses` keeps the tasks
//! whose client has stopped reading.

mod channels;
mod checkpoint;
mod executor;
mod pauses;
mod set;
mod stages;
mod task;

pub(crate) use self::channels::url_of;
pub(crate) use self::checkpoint::{signature, with_checkpoints};
pub(crate) use self::executor::Executor;
pub(crate) use self::set::{TaskSet, call_to};
pub(crate) use self::task::{Task, add_traffic, task_ended};
