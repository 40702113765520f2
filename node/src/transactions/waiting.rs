//! Waiting for intents.
//!
//! Whoever holds no lock waits as long as it takes. Of two attempts the older waits and the younger gives up its
//! locks, and comes again with its age kept, so there is no deadlock and each is the oldest in the end.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use withy_model::{KeyRange, TableId};
use withy_proto::peer::{Detour, Done, Lock, detour};
use withy_proto::store::request::Step;
use withy_proto::store::{Attempt, Request};

use crate::host::Host;
use crate::replica::Replica;

/// An intent is mostly settled by its coordinator within this time, so its home is not asked before.
const GRACE: Duration = Duration::from_millis(50);
/// The younger attempt waits this long too, since the older has often committed already.
const COURTESY: Duration = Duration::from_millis(5);
/// The least and the most by which a wait for locks ends before its deadline.
const LEAST_MARGIN: Duration = Duration::from_millis(50);
const MOST_MARGIN: Duration = Duration::from_millis(500);

/// When a wait for locks that begins now must end. What is left lets a busy node tell the caller that nothing was done,
/// or finish a write that got its locks at the last moment, whose outcome would otherwise be unknown.
pub(super) fn end_of_waiting(deadline: Instant) -> Instant {
    let left = deadline.saturating_duration_since(Instant::now());
    deadline - (left / 8).clamp(LEAST_MARGIN, MOST_MARGIN)
}

impl Host {
    /// Logs a request, again as long as it may wait for the intents that it meets.
    pub(super) async fn submit(
        self: &Arc<Self>,
        replica: &Replica,
        request: Request,
        deadline: Instant,
    ) -> Result<Done, Detour> {
        let own = match &request.step {
            Some(Step::Prepare(attempt)) => Some(attempt),
            Some(Step::Commit(commit)) => commit.attempt.as_ref(),
            // Most groups have no intents, and their writes are not copied for a second try.
            None if replica.group.unsettled() == 0 => return replica.write(request).await,
            _ => None,
        };
        let until = end_of_waiting(deadline);
        loop {
            let lock = match replica.write(request.clone()).await {
                Err(Detour { lock: Some(lock), .. }) => lock,
                outcome => return outcome,
            };
            self.wait_or_die(replica, own, &lock, until).await?;
        }
    }

    /// Returns once `lock` is released. Fails if `own` is the younger attempt, or if that is not before `until`.
    pub(super) async fn wait_or_die(
        self: &Arc<Self>,
        replica: &Replica,
        own: Option<&Attempt>,
        lock: &Lock,
        until: Instant,
    ) -> Result<(), Detour> {
        if own.zip(lock.attempt.as_ref()).is_none_or(|(own, other)| (own.age, own.id) < (other.age, other.id)) {
            self.outwait(replica, lock, until).await?;
        } else {
            timeout(COURTESY, replica.group.released(lock)).await.map_err(|_| detour::Kind::Locked)?;
        }
        // On a busy key one lock follows another, and each may be released at once.
        if Instant::now() < until { Ok(()) } else { Err(detour::Kind::Locked.into()) }
    }

    async fn outwait(self: &Arc<Self>, replica: &Replica, lock: &Lock, until: Instant) -> Result<(), Detour> {
        let resolving = async {
            loop {
                sleep(GRACE).await;
                Box::pin(self.resolve(lock, until)).await.ok();
            }
        };
        let released = async {
            tokio::select! {
                () = replica.group.released(lock) => {}
                () = resolving => {}
            }
        };
        timeout_at(until, released).await.map_err(|_| detour::Kind::Locked.into())
    }

    /// Returns once every write to these keys that may have committed by now, at or below `tick`, is in its row.
    ///
    /// An intent that comes later belongs to a transaction that had not committed when the read began.
    pub async fn outwait_writes(
        self: &Arc<Self>,
        replica: &Replica,
        (table, tick): (TableId, u64),
        spans: impl IntoIterator<Item = KeyRange>,
        deadline: Instant,
    ) -> Result<(), Detour> {
        let locks = replica.group.pending_writes(table, spans, tick);
        if !locks.is_empty() {
            let until = end_of_waiting(deadline);
            Box::pin(try_join_all(locks.iter().map(|lock| self.outwait(replica, lock, until)).collect::<Vec<_>>()))
                .await?;
        }
        Ok(())
    }
}
