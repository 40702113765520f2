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
use withy_proto::store::Request;
use withy_proto::store::request::Step;

use crate::host::Host;
use crate::replica::Replica;

/// An intent is mostly settled by its coordinator within this time, so its home is not asked before.
const GRACE: Duration = Duration::from_millis(50);
/// The younger attempt waits this long too, since the older has often committed already.
const COURTESY: Duration = Duration::from_millis(5);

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
        loop {
            let lock = match replica.write(request.clone()).await {
                Err(Detour { lock: Some(lock), .. }) => lock,
                outcome => return outcome,
            };
            if own.zip(lock.attempt.as_ref()).is_none_or(|(own, other)| (own.age, own.id) < (other.age, other.id)) {
                self.outwait(replica, &lock, deadline).await?;
            } else {
                timeout(COURTESY, replica.group.released(&lock)).await.map_err(|_| detour::Kind::Locked)?;
            }
        }
    }

    async fn outwait(self: &Arc<Self>, replica: &Replica, lock: &Lock, deadline: Instant) -> Result<(), Detour> {
        let resolving = async {
            loop {
                sleep(GRACE).await;
                Box::pin(self.resolve(lock, deadline)).await.ok();
            }
        };
        let released = async {
            tokio::select! {
                () = replica.group.released(lock) => {}
                () = resolving => {}
            }
        };
        // A little early, so that the caller hears that nothing was done.
        timeout_at(deadline - GRACE, released).await.map_err(|_| detour::Kind::Locked.into())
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
            Box::pin(try_join_all(locks.iter().map(|lock| self.outwait(replica, lock, deadline)).collect::<Vec<_>>()))
                .await?;
        }
        Ok(())
    }
}
