//! The tasks of a node that gave up their turn, because their query's client has stopped reading.
//!
//! A paused task keeps its memory and its buffers, so a node has only so many. When their room is
//! needed, the one that has been paused longest is ended, but never one whose client has been away
//! only briefly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::task::Task;
use crate::errors::interrupted;

const MOST_PAUSED: usize = 16;
/// A task is safe for this long after it was paused.
const GRACE: Duration = Duration::from_secs(10);

/// Oldest first.
#[derive(Default)]
pub(super) struct PausedTasks(Mutex<Vec<Paused>>);

struct Paused {
    task: Arc<Task>,
    /// `None` once it is about to leave: it waits for a turn again, or was ended.
    since: Option<Instant>,
}

impl PausedTasks {
    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Returns `false` if there is no room. There may be some on a later try.
    pub fn try_add(&self, task: &Arc<Task>) -> bool {
        let mut paused = self.0.lock();
        if paused.len() >= MOST_PAUSED {
            drop(paused);
            self.end_oldest();
            return false;
        }
        paused.push(Paused {
            task: task.clone(),
            since: Some(Instant::now()),
        });
        true
    }

    /// Keeps a task from being ended, since its client reads again.
    pub fn protect(&self, task: &Arc<Task>) {
        let mut paused = self.0.lock();
        if let Some(entry) = paused.iter_mut().find(|it| Arc::ptr_eq(&it.task, task)) {
            entry.since = None;
        }
    }

    pub fn remove(&self, task: &Arc<Task>) {
        self.0.lock().retain(|it| !Arc::ptr_eq(&it.task, task));
    }

    /// Fails the task that has been paused longest, if that is over [`GRACE`].
    pub fn end_oldest(&self) {
        let is_overdue = |it: &&mut Paused| it.since.is_some_and(|since| since.elapsed() > GRACE);
        if let Some(oldest) = self.0.lock().iter_mut().find(is_overdue) {
            oldest.since = None;
            oldest.task.fail(interrupted(format_args!(
                "its client read nothing for over {} s, and other queries needed what it held",
                GRACE.as_secs()
            )));
        }
    }
}
