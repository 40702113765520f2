//! The Tokio runtime that queries run on.
//!
//! It is separate from the node's own, and on Linux its threads have a lower priority, so that a
//! busy query does not delay Raft. All work on it is cancelled when the node stops.

use std::io;

use futures::{Stream, StreamExt, stream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use withy_model::{Error, Result};

use crate::errors::interrupted;
use crate::pace::Meter;
use crate::progress;
use crate::work_limits::{self, WorkLimits};

/// Large, because planning recurses once for each level of a statement. Pages of the stack that are
/// never touched cost nothing.
const STACK_BYTES: usize = 64 << 20;

pub(crate) struct Runtime {
    /// `None` only while it is being dropped.
    threads: Option<tokio::runtime::Runtime>,
    handle: Handle,
    stop: CancellationToken,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

fn lower_priority() {
    // Only Linux has a priority for each thread. Elsewhere this would slow the whole process.
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(None, 10).ok();
}

impl Runtime {
    pub fn new(stop: CancellationToken, meter: Meter) -> io::Result<Self> {
        let threads = Builder::new_multi_thread()
            .thread_name("withy-query")
            .thread_stack_size(STACK_BYTES)
            .max_blocking_threads(64.max(4 * cores()))
            .on_thread_start(lower_priority)
            .on_thread_unpark(Meter::begin)
            .on_thread_park(move || meter.end())
            .enable_all()
            .build()?;
        Ok(Self {
            handle: threads.handle().clone(),
            threads: Some(threads),
            stop,
        })
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<Option<T>> {
        AbortOnDropHandle::new(
            self.handle
                .spawn(self.stop.clone().run_until_cancelled_owned(work)),
        )
    }

    /// Spawns `work`, and returns its outcome. Dropping that future aborts `work` where it next
    /// waits, and cancels `stop`, which `work` checks while it computes.
    fn spawn_cancellable<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        stop: CancellationToken,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let cancels = stop.clone().drop_guard();
        // Boxed, since each wrapper would else hold a copy of a large future.
        let work = progress::over_future(progress::current(), Box::pin(work));
        let work = self.spawn(WorkLimits::new(stop, usize::MAX).over_future(work));
        async move {
            let _cancels = cancels;
            outcome(work).await
        }
    }

    /// Runs `work` in the background, until it is done or the node stops.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn(work).detach();
    }

    /// Runs `work` on this runtime. Dropping the future cancels it.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        // A caller on this runtime is dropped only once a thread is free, which may be the very
        // thread that `work` keeps busy. So the caller's own cancellation is passed on.
        let stop = work_limits::child_token().unwrap_or_else(|| self.stop.child_token());
        self.spawn_cancellable(stop, work).await?
    }

    /// Runs `work`, which may block, on a thread apart. Dropping the future has [`work_limits::check_cancelled`]
    /// fail there.
    pub async fn block<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let stop = self.stop.child_token();
        let _cancels = stop.clone().drop_guard();
        let limits = WorkLimits::new(stop, usize::MAX);
        let working = self
            .handle
            .spawn_blocking(move || Some(limits.over_call(work)));
        outcome(AbortOnDropHandle::new(working)).await?
    }

    /// Polls `items` on this runtime, a little ahead of their reader. If a panic or the node's stop
    /// cuts them short, the last item is an error.
    pub fn pump<T: Send + 'static, S: Stream<Item = Result<T>> + Send + 'static>(
        &self,
        items: S,
    ) -> impl Stream<Item = Result<T>> + Send + use<T, S> {
        let (sender, receiver) = mpsc::channel(2);
        let work = self.spawn_cancellable(self.stop.child_token(), async move {
            let mut items = std::pin::pin!(items);
            while let Some(item) = items.next().await
                && sender.send(item).await.is_ok()
            {}
        });
        let end = stream::once(work).filter_map(async |ended| ended.err().map(Err));
        tokio_stream::wrappers::ReceiverStream::new(receiver).chain(end)
    }
}

/// The stream of what `work` sends, and of its error if it fails. `work` runs only while the stream
/// is polled.
pub(crate) fn produce<T, F: Future<Output = Result<()>>>(
    work: impl FnOnce(mpsc::Sender<T>) -> F,
) -> impl Stream<Item = Result<T>> {
    let (sender, receiver) = mpsc::channel(1);
    let failure =
        stream::once(work(sender)).filter_map(|ended| std::future::ready(ended.err().map(Err)));
    stream::select(
        tokio_stream::wrappers::ReceiverStream::new(receiver).map(Ok),
        failure,
    )
}

/// Awaits spawned work, and turns a panic or a cancellation into an error.
async fn outcome<T>(work: AbortOnDropHandle<Option<T>>) -> Result<T> {
    match work.await {
        Ok(Some(value)) => Ok(value),
        Err(cause) if cause.is_panic() => {
            Err(Error::internal(format!("the query failed: {cause}")))
        }
        _ => Err(interrupted("the node is stopping")),
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(threads) = self.threads.take() {
            threads.shutdown_background();
        }
    }
}
