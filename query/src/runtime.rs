//! The threads that queries run on. They are apart from the node's own and yield to them, so Raft never waits.

use std::io;

use futures::{Stream, StreamExt, stream};
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use withy_model::{Error, Result};

use crate::engine::cores;
use crate::errors::interrupted;

/// Planning recurses once for each level of a statement. Pages that are never touched cost nothing.
const STACK_BYTES: usize = 64 << 20;

pub(crate) struct Runtime {
    threads: Option<tokio::runtime::Runtime>,
    handle: Handle,
    stop: CancellationToken,
}

fn lower_priority() {
    // Elsewhere a priority belongs to the whole process.
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(None, 5).ok();
}

impl Runtime {
    pub fn new(stop: CancellationToken) -> io::Result<Self> {
        let threads = Builder::new_multi_thread()
            .thread_name("withy-query")
            .thread_stack_size(STACK_BYTES)
            .max_blocking_threads(64.max(4 * cores()))
            .on_thread_start(lower_priority)
            .enable_all()
            .build()?;
        Ok(Self { handle: threads.handle().clone(), threads: Some(threads), stop })
    }

    fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<Option<T>> {
        AbortOnDropHandle::new(self.handle.spawn(self.stop.clone().run_until_cancelled_owned(work)))
    }

    /// Runs `work` here, until it is done or the node stops.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn(work).detach();
    }

    /// Runs `work` here, until it is done or its caller is gone.
    pub async fn call<T: Send + 'static>(&self, work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
        outcome(self.spawn(work)).await?
    }

    /// Runs `items` here, a little ahead of their reader. If they are cut short, the last is an error.
    pub fn pump<T: Send + 'static, S: Stream<Item = Result<T>> + Send + 'static>(
        &self,
        items: S,
    ) -> impl Stream<Item = Result<T>> + Send + use<T, S> {
        let (sender, receiver) = mpsc::channel(2);
        let work = self.spawn(async move {
            let mut items = std::pin::pin!(items);
            while let Some(item) = items.next().await
                && sender.send(item).await.is_ok()
            {}
        });
        let end = stream::once(outcome(work)).filter_map(async |ended| ended.err().map(Err));
        tokio_stream::wrappers::ReceiverStream::new(receiver).chain(end)
    }
}

/// What `work` sends, and then its error if it fails. It runs only while this is read.
pub(crate) fn produce<T, F: Future<Output = Result<()>>>(
    work: impl FnOnce(mpsc::Sender<T>) -> F,
) -> impl Stream<Item = Result<T>> {
    let (sender, receiver) = mpsc::channel(1);
    let failure = stream::once(work(sender)).filter_map(|ended| std::future::ready(ended.err().map(Err)));
    stream::select(tokio_stream::wrappers::ReceiverStream::new(receiver).map(Ok), failure)
}

async fn outcome<T>(work: AbortOnDropHandle<Option<T>>) -> Result<T> {
    match work.await {
        Ok(Some(value)) => Ok(value),
        Err(cause) if cause.is_panic() => Err(Error::internal(format!("the query failed: {cause}"))),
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
