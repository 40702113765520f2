//! Waiting for a lock, by long polling: a node answers as soon as the place is the first.
//!
//! A task of its own does the waiting, so that it can give up the place after its caller has gone.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinError;
use tokio::time::timeout;
use withy_model::{Error, Reason, Result, excerpt, levels, limits};

use super::claim::Claim;
use super::{LockGuard, LockOptions};
use crate::admin::status::require_level;
use crate::connection::Connection;

/// How long a wait that was cancelled may take to leave the queue, before that is left to the
/// background.
const LEAVE_TIME: Duration = Duration::from_secs(3);

pub(crate) async fn acquire(
    connection: &Connection,
    name: &str,
    options: LockOptions,
) -> Result<LockGuard> {
    let guard = acquire_until(connection, name, options, std::future::pending()).await?;
    guard.ok_or_else(|| Error::internal("the wait for a lock ended without a cause"))
}

/// Gives `None` if `cancel` completes first.
pub(crate) async fn acquire_until(
    connection: &Connection,
    name: &str,
    options: LockOptions,
    cancel: impl Future<Output = ()>,
) -> Result<Option<LockGuard>> {
    check_name(name)?;
    options.check()?;
    let claim = Claim {
        connection: connection.clone(),
        name: name.into(),
        ttl: options.ttl,
    };
    let (caller, caller_gone) = oneshot::channel::<()>();
    let waiting = queue(claim, options.wait, caller_gone);
    let mut task = connection.runtime().spawn(waiting);
    tokio::select! {
        biased;
        joined = &mut task => return joined.map_err(task_failed)?,
        () = cancel => {}
    }
    drop(caller);
    let leave = async move {
        if let Ok(Ok(Some(guard))) = task.await {
            guard.unlock().await.ok();
        }
    };
    timeout(LEAVE_TIME, leave).await.ok();
    Ok(None)
}

fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::invalid("a lock needs a name"));
    }
    if name.len() > limits::LOCK_NAME_BYTES {
        return Err(Error::limit("a lock's name is over the limit of 1 KiB"));
    }
    Ok(())
}

fn task_failed(cause: JoinError) -> Error {
    Error::internal(cause.to_string())
}

/// Takes a place, and keeps it until it is the first. Gives `None` once the caller has gone. A
/// guard that nobody receives is dropped, and so releases the lock.
async fn queue(
    claim: Claim,
    wait: bool,
    mut caller_gone: oneshot::Receiver<()>,
) -> Result<Option<LockGuard>> {
    require_level(&claim.connection, levels::LOCKS).await?;
    let mut fence: Option<u64> = None;
    loop {
        let answer = match fence {
            None if caller_gone.try_recv() == Err(oneshot::error::TryRecvError::Closed) => {
                return Ok(None);
            }
            // This call is never cancelled, since only its answer names the place.
            None => claim.enqueue(wait).await,
            Some(fence) => {
                let answer = tokio::select! {
                    biased;
                    _ = &mut caller_gone => None,
                    answer = claim.wait(fence) => Some(answer),
                };
                let Some(answer) = answer else {
                    claim.release(fence).await?;
                    return Ok(None);
                };
                answer
            }
        };
        match answer {
            // After a slow answer the place is renewed first, or the guard would begin nearly lost.
            Ok(place) if place.held && place.renewed_at.elapsed() < claim.ttl / 2 => {
                return Ok(Some(LockGuard::new(claim, place)));
            }
            Ok(place) if place.held || wait => fence = Some(place.fence),
            Ok(_) => {
                let message = format!("the lock {} is held", excerpt(&claim.name));
                return Err(Error::new(Reason::LockHeld, message));
            }
            Err(error) if error.reason == Reason::LockLost => fence = None,
            Err(error) => {
                if let Some(fence) = fence {
                    claim.release_in_background(fence);
                }
                return Err(error);
            }
        }
    }
}
