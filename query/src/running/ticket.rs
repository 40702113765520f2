//! One entry in the list of what is running, and one statement under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use withy_model::{Error, Reason, Result};
use withy_node::handle::Requester;
use withy_proto::peer::statements_report;
use withy_proto::v1::QueryInfo;

use super::Running;
use crate::progress::{self, Doing, Progress};

const TEXT_BYTES: usize = 4 << 10;

pub(crate) struct Ticket {
    pub(super) id: u64,
    pub(super) began: Instant,
    /// The size of its transaction's rows that are not committed.
    pub pending_bytes: AtomicUsize,
    all: Arc<Running>,
    latest: Mutex<Option<Latest>>,
    cancelled: CancellationToken,
    on_cancel: Option<Box<dyn Fn() + Send + Sync>>,
}

/// A ticket's latest statement.
struct Latest {
    text: String,
    requester: Requester,
    /// `None` once it has ended.
    progress: Option<Arc<Progress>>,
}

/// A statement, from its start until its result is read or dropped.
pub(crate) struct Statement {
    ticket: Arc<Ticket>,
    progress: Arc<Progress>,
    began: Instant,
    timeout: Option<Duration>,
    /// How it ended. One that is dropped on its way counts as cancelled.
    outcome: &'static str,
}

impl Ticket {
    pub(super) fn new(all: Arc<Running>, on_cancel: Option<Box<dyn Fn() + Send + Sync>>) -> Self {
        Self {
            id: rand::random::<u64>() >> 16,
            began: Instant::now(),
            pending_bytes: AtomicUsize::new(0),
            all,
            latest: Mutex::default(),
            cancelled: CancellationToken::new(),
            on_cancel,
        }
    }

    /// Its id as users see it.
    pub(super) fn name(&self) -> String {
        format!("{:012x}", self.id)
    }

    pub(super) fn requester(&self) -> Option<Requester> {
        self.latest.lock().as_ref().map(|it| it.requester.clone())
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }

    pub(super) fn cancel(&self) {
        self.cancelled.cancel();
        self.on_cancel.iter().for_each(|roll_back| roll_back());
    }

    pub(super) fn describe(&self) -> Option<statements_report::Running> {
        let latest = self.latest.lock();
        let Latest {
            text,
            requester,
            progress,
        } = latest.as_ref()?;
        let (state, waits_for) = match progress.as_ref().map(|it| *it.doing.lock()) {
            // It holds nothing any more, and only waits for its ROLLBACK.
            None if self.is_cancelled() => return None,
            None => ("idle in transaction", ""),
            Some(Doing::Running) => ("running", ""),
            Some(Doing::Committing) => ("committing", ""),
            Some(Doing::Waiting(what)) => ("waiting", what),
        };
        let info = QueryInfo {
            id: self.name(),
            text: text.clone(),
            client: requester
                .address
                .map(|it| it.to_string())
                .unwrap_or_default(),
            token: requester.token.as_deref().unwrap_or_default().to_owned(),
            node: String::new(),
            state: state.to_owned(),
            waits_for: waits_for.to_owned(),
            age_ms: self.began.elapsed().as_millis() as u64,
            memory_bytes: self.pending_bytes.load(Ordering::Relaxed) as u64,
        };
        let query = progress
            .as_ref()
            .map_or(0, |it| it.query.load(Ordering::Relaxed));
        Some(statements_report::Running {
            info: Some(info),
            query,
        })
    }

    pub fn begin(
        self: &Arc<Self>,
        text: &str,
        requester: &Requester,
        timeout: Option<Duration>,
    ) -> Statement {
        let progress = Progress::new();
        *self.latest.lock() = Some(Latest {
            text: text[..text.floor_char_boundary(TEXT_BYTES)].to_owned(),
            requester: requester.clone(),
            progress: Some(progress.clone()),
        });
        Statement {
            ticket: self.clone(),
            progress,
            began: Instant::now(),
            timeout: timeout.filter(|it| !it.is_zero()),
            outcome: "cancelled",
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.all.tickets.lock().remove(&self.id);
    }
}

impl Statement {
    /// Returns once the statement is to be dropped, with its error.
    async fn interruption(&self) -> Error {
        let deadline = self.timeout.and_then(|it| self.began.checked_add(it));
        let cause = tokio::select! {
            () = self.ticket.cancelled.cancelled() => "was cancelled".to_owned(),
            Some(()) = futures::future::OptionFuture::from(deadline.map(sleep_until)) => {
                format!("ran past its timeout of {:?}", self.timeout.unwrap_or_default())
            }
        };
        self.progress.bar_commits().await;
        let is_defining = self.progress.is_defining.load(Ordering::Relaxed);
        let remark = if is_defining {
            "; a change of the catalog that it began goes on"
        } else {
            ""
        };
        Error::new(
            Reason::QueryCancelled,
            format!("the statement {cause}{remark}"),
        )
    }

    fn note<T>(&mut self, outcome: &Result<T>) {
        self.outcome = match outcome {
            Ok(_) => "done",
            Err(error) if error.reason == Reason::QueryCancelled => "cancelled",
            Err(_) => "failed",
        };
    }

    /// Runs `work`, unless the statement is stopped first.
    pub async fn run<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::select! {
            biased;
            outcome = progress::over_future(Some(self.progress.clone()), work) => outcome,
            error = self.interruption() => Err(error),
        };
        self.note(&outcome);
        outcome
    }

    /// The statement goes on as the query that gives `events`. That is stopped even while nobody reads them.
    pub fn follow<T: Send + 'static>(
        mut self,
        events: BoxStream<'static, Result<T>>,
        is_last: fn(&T) -> bool,
    ) -> BoxStream<'static, Result<T>> {
        self.outcome = "cancelled";
        let progress = self.progress.clone();
        let shared = Arc::new(Mutex::new(Some(events)));
        let (ends, ended) = tokio::sync::oneshot::channel();
        let slot = shared.clone();
        let mut watchdog = AbortOnDropHandle::new(tokio::spawn(async move {
            let outcome = tokio::select! {
                biased;
                outcome = ended => outcome.ok()?,
                error = self.interruption() => Err(error),
            };
            self.note(&outcome);
            let events = slot.lock().take();
            drop((events, self));
            outcome.err()
        }));
        let mut ends = Some(ends);
        let mut last = None;
        let mut is_over = false;
        stream::poll_fn(move |context| {
            if is_over {
                return Poll::Ready(None);
            }
            if let Some(events) = shared.lock().as_mut().filter(|_| ends.is_some())
                && let Poll::Ready(event) =
                    progress::over_call(progress.clone(), || events.poll_next_unpin(context))
            {
                let outcome = match &event {
                    Some(Ok(item)) if !is_last(item) => return Poll::Ready(event),
                    Some(Err(error)) => Err(error.clone()),
                    _ => Ok(()),
                };
                last = Some(event);
                ends.take().map(|it| it.send(outcome));
            }
            // The last event waits until the statement is off the list.
            let stopped = std::task::ready!(watchdog.poll_unpin(context));
            is_over = true;
            let stopping = || Error::new(Reason::QueryInterrupted, "the node is stopping");
            Poll::Ready(
                last.take()
                    .unwrap_or_else(|| Some(Err(stopped.ok().flatten().unwrap_or_else(stopping)))),
            )
        })
        .boxed()
    }
}

impl Drop for Statement {
    fn drop(&mut self) {
        let ticket = &self.ticket;
        let time = self.began.elapsed();
        let is_latest = |it: &Latest| {
            it.progress
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(it, &self.progress))
        };
        // In a transaction, the next statement may begin before this one's rows are read.
        if !ticket.latest.lock().as_ref().is_some_and(is_latest) {
            return;
        }
        if ticket.all.slow.is_slow(time)
            && let Some(info) = ticket.describe().and_then(|it| it.info)
        {
            let age_ms = time.as_millis() as u64;
            let owner = ticket.requester().unwrap_or_default().owner();
            ticket.all.slow.add(
                owner,
                QueryInfo {
                    state: self.outcome.to_owned(),
                    waits_for: String::new(),
                    age_ms,
                    memory_bytes: 0,
                    ..info
                },
            );
        }
        if let Some(latest) = ticket.latest.lock().as_mut().filter(|it| is_latest(it)) {
            latest.progress = None;
        }
    }
}
