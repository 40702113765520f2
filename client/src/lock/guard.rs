//! [`LockGuard`], and the task that renews its lock.

use std::fmt;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout_at};
use withy_model::{Error, Reason, Value, excerpt};

use super::claim::{Claim, Place};
use super::term::Term;

/// How soon a renewal that failed is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A lock that is held, and renewed in the background every third of its time to live.
///
/// Dropping it releases the lock in the background, so a program that is about to exit should
/// [`unlock`](Self::unlock) it.
///
/// ```no_run
/// # async fn example(client: withy_client::Client) -> withy_client::Result<()> {
/// let lock = client.lock("nightly report").await?;
/// let done = withy_client::Txn::default().holding(&lock).delete("kv", vec!["due".into()]);
/// let outcome = tokio::select! {
///     outcome = client.txn(done) => outcome?,
///     error = lock.lost() => return Err(error),
/// };
/// lock.unlock().await
/// # }
/// ```
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    claim: Claim,
    fence: u64,
    term: watch::Receiver<Term>,
    /// The task that runs [`renew`].
    renewal: AbortHandle,
    is_released: bool,
}

impl LockGuard {
    pub(super) fn new(claim: Claim, place: Place) -> Self {
        let (sender, term) = watch::channel(Term::new(place.renewed_at, claim.ttl));
        let renewal = renew(claim.clone(), place, sender);
        let renewal = claim.connection.runtime().spawn(renewal).abort_handle();
        Self {
            claim,
            fence: place.fence,
            term,
            renewal,
            is_released: false,
        }
    }

    pub fn name(&self) -> &str {
        &self.claim.name
    }

    /// The fencing number, which is higher than that of every holder before. Another system can
    /// refuse a write that comes with a lower number than one it has seen.
    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// False from when the lock is [lost](Self::lost). It asks no node.
    pub fn is_held(&self) -> bool {
        // The clock is read under the borrow, so that no renewal can revive a term seen to be over.
        let term = self.term.borrow();
        !term.is_over(Instant::now())
    }

    /// How long it is until the lock can pass on, if it is not renewed.
    pub fn time_left(&self) -> Duration {
        let expiry = self.term.borrow().expiry;
        expiry.saturating_duration_since(Instant::now())
    }

    /// Waits until the lock is lost, and gives an error with [`Reason::LockLost`].
    ///
    /// If no renewal gets through, that is a fifth of the time to live before the lock can pass on.
    pub async fn lost(&self) -> Error {
        let mut term = self.term.clone();
        while self.is_held() {
            let end = term.borrow_and_update().end;
            // An error means that the renewals have ended, so the end moves no more.
            if let Ok(Err(_)) = timeout_at(end, term.changed()).await {
                sleep_until(end).await;
            }
        }
        let name = excerpt(self.name());
        let message = format!("the lock {name} is lost, since it could not be renewed in time");
        Error::new(Reason::LockLost, message)
    }

    /// Releases the lock, lost or not. If that fails, it passes on after its time to live.
    pub async fn unlock(mut self) -> Result<(), Error> {
        self.renewal.abort();
        let outcome = self.claim.clone().release(self.fence).await;
        self.is_released = true;
        outcome
    }

    /// The key of this place's row in the table of locks.
    pub(crate) fn key(&self) -> Vec<Value> {
        vec![
            Value::from(self.name()),
            Value::Int(self.fence.cast_signed()),
        ]
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard")
            .field("name", &self.name())
            .field("fence", &self.fence)
            .finish_non_exhaustive()
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        self.renewal.abort();
        if !self.is_released {
            self.claim.release_in_background(self.fence);
        }
    }
}

/// Renews the place until the task is aborted or the lock is lost.
async fn renew(mut claim: Claim, place: Place, term: watch::Sender<Term>) {
    // A renewal is worth trying until the term's end, whatever the client's timeout is.
    claim.connection = claim.connection.within(claim.ttl);
    let period = claim.ttl / 3;
    let mut due = place.renewed_at + period;
    loop {
        sleep_until(due).await;
        let current: Term = *term.borrow();
        if current.is_over(Instant::now()) {
            return;
        }
        let Ok(answer) = timeout_at(current.end, claim.renew(place.fence)).await else {
            return;
        };
        match answer {
            Ok(renewed) if renewed.held => {
                let next = Term::new(renewed.renewed_at, claim.ttl);
                term.send_modify(|term| term.renew(next, Instant::now()));
                due = renewed.renewed_at + period;
            }
            Err(error) if error.reason != Reason::LockLost => due = Instant::now() + RETRY_PAUSE,
            _ => {
                term.send_modify(|term| term.revoke(Instant::now()));
                return;
            }
        }
    }
}
