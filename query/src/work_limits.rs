//! The limits on the work that the current thread does for a query: when it must stop, and how much
//! text it may make.
//!
//! Tokio cancels a future only where it waits. A function or a join can compute for minutes between
//! two waits, so its loops call [`check_cancelled`]. DataFusion hands such code no context, so the
//! limits are a task-local value, which is set around each poll.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use datafusion::error::Result;
use tokio_util::sync::CancellationToken;

use crate::errors::{interrupted, to_datafusion};

/// What a function may make for one batch of rows, however much memory the node has.
const MOST_TEXT_BYTES: usize = 256 << 20;

tokio::task_local! {
    static CURRENT: Arc<WorkLimits>;
}

pub(crate) struct WorkLimits {
    stop: CancellationToken,
    text_bytes: usize,
    /// Counts the memory of the operators that start under these limits.
    held_bytes: Option<Arc<AtomicUsize>>,
}

impl WorkLimits {
    /// `text_bytes` is what a function may make for one batch of rows.
    pub fn new(stop: CancellationToken, text_bytes: usize) -> Arc<Self> {
        let text_bytes = text_bytes.min(MOST_TEXT_BYTES);
        Arc::new(Self {
            stop,
            text_bytes,
            held_bytes: None,
        })
    }

    pub fn of_task(
        stop: CancellationToken,
        text_bytes: usize,
        held_bytes: Arc<AtomicUsize>,
    ) -> Arc<Self> {
        Arc::new(Self {
            stop,
            text_bytes: text_bytes.min(MOST_TEXT_BYTES),
            held_bytes: Some(held_bytes),
        })
    }

    /// Puts `work` under these limits. Tokio tasks that it spawns are not.
    pub fn over_future<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, work)
    }

    pub fn over_call<T>(self: Arc<Self>, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self, work)
    }
}

/// A new token that is cancelled with the current work. `None` outside of any query.
pub(crate) fn child_token() -> Option<CancellationToken> {
    CURRENT.try_with(|it| it.stop.child_token()).ok()
}

pub(crate) fn check_cancelled() -> Result<()> {
    if CURRENT.try_with(|it| it.stop.is_cancelled()) == Ok(true) {
        return Err(to_datafusion(interrupted("it was cancelled")));
    }
    Ok(())
}

/// What a function may make for one batch of rows.
pub(crate) fn batch_text_bytes() -> usize {
    let current = CURRENT.try_with(|it| it.text_bytes);
    current.unwrap_or(MOST_TEXT_BYTES)
}

/// The count of the current task's memory.
pub(crate) fn held_bytes() -> Option<Arc<AtomicUsize>> {
    CURRENT.try_with(|it| it.held_bytes.clone()).ok().flatten()
}
