//! What a running statement is doing, which the code that runs it notes, and whether it may still be stopped.
//!
//! It is a task-local value, which follows the statement to the threads for queries. A statement is stopped by dropping
//! it, and that must not come between its commit and its answer. So both pass one *gate*: a commit keeps it for good.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use withy_model::{Reason, Result};

tokio::task_local! {
    static CURRENT: Option<Arc<Progress>>;
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Doing {
    #[default]
    Running,
    Committing,
    /// With what for, as `withy query list` says it.
    Waiting(&'static str),
}

pub(crate) const A_TURN: Doing = Doing::Waiting("a turn");
pub(crate) const A_ROW: Doing = Doing::Waiting("a row");
pub(crate) const A_TABLE: Doing = Doing::Waiting("a table's lock");
pub(crate) const ITS_CLIENT: Doing = Doing::Waiting("its client");

pub(crate) struct Progress {
    pub doing: Mutex<Doing>,
    /// The id of its query's latest attempt.
    pub query: AtomicU64,
    /// Whether it has begun a change of the catalog, which the cluster may finish without it.
    pub is_defining: AtomicBool,
    gate: Semaphore,
}

impl Progress {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            doing: Mutex::default(),
            query: AtomicU64::new(0),
            is_defining: AtomicBool::new(false),
            gate: Semaphore::new(1),
        })
    }

    /// Returns once the statement can commit no more, and so never if it has.
    pub async fn bar_commits(&self) {
        if let Ok(passed) = self.gate.acquire().await {
            passed.forget();
        }
    }
}

pub(crate) fn current() -> Option<Arc<Progress>> {
    CURRENT.try_with(Clone::clone).ok().flatten()
}

pub(crate) fn over_future<F: Future>(
    progress: Option<Arc<Progress>>,
    work: F,
) -> impl Future<Output = F::Output> {
    CURRENT.scope(progress, work)
}

pub(crate) fn over_call<T>(progress: Arc<Progress>, work: impl FnOnce() -> T) -> T {
    CURRENT.sync_scope(Some(progress), work)
}

pub(crate) fn note_query(id: u64) {
    current().inspect(|it| it.query.store(id, Ordering::Relaxed));
}

pub(crate) fn note_defining() {
    current().inspect(|it| it.is_defining.store(true, Ordering::Relaxed));
}

/// Notes what the current statement is `doing` until `work` is done.
pub(crate) async fn during<T>(doing: Doing, work: impl Future<Output = T>) -> T {
    let Some(progress) = current() else {
        return work.await;
    };
    let before = std::mem::replace(&mut *progress.doing.lock(), doing);
    let outcome = work.await;
    *progress.doing.lock() = before;
    outcome
}

/// Runs a commit, which nothing stops halfway. The statement can be stopped afterwards only if it lost a conflict.
pub(crate) async fn committing<T>(commit: impl Future<Output = Result<T>>) -> Result<T> {
    // The rows of a definition go to a hidden table, in many commits.
    let Some(progress) = current().filter(|it| !it.is_defining.load(Ordering::Relaxed)) else {
        return commit.await;
    };
    let passed = progress.gate.acquire().await;
    let outcome = during(Doing::Committing, commit).await;
    let has_lost = outcome.as_ref().is_err_and(|it| {
        matches!(
            it.reason,
            Reason::SerializationFailure | Reason::UniqueViolation
        )
    });
    if let (Ok(passed), false) = (passed, has_lost) {
        passed.forget();
    }
    outcome
}
