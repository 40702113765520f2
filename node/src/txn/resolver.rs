//! Intent resolution: learning from its home how a transaction ended, and turning its intents into
//! rows or dropping them. Any node can do that, any number of times.

use std::sync::Arc;

use tokio::time::Instant;
use withy_model::{GroupId, TableId};
use withy_proto::peer::Lock;
use withy_proto::peer::txn_step::Kind;
use withy_proto::store::request::Step;
use withy_proto::store::{Attempt, Operation, Request, TableKey, TxnStatus};
use withy_store::GroupError;

use super::{holders, participants, steps};
use crate::context::Context;
use crate::replica::Replica;
use crate::routing::Router;

pub(crate) struct IntentResolver {
    context: Arc<Context>,
    pub(super) router: Arc<Router>,
}

/// The status of an attempt that has no transaction record.
pub(super) fn aborted(attempt: &Attempt) -> TxnStatus {
    TxnStatus {
        attempt: attempt.id,
        ..TxnStatus::default()
    }
}

pub(super) fn is_committed(status: &TxnStatus) -> bool {
    status.tick != 0
}

impl IntentResolver {
    pub fn new(context: Arc<Context>, router: Arc<Router>) -> Self {
        Self { context, router }
    }

    /// Asks the home how an attempt ended, and resolves these of its intents.
    pub async fn resolve_lock(&self, lock: &Lock, deadline: Instant) -> Result<(), GroupError> {
        let status = self.status_of(lock, deadline).await?;
        self.resolve(status, lock, deadline).await
    }

    /// As [`Self::resolve_lock`], for a lock that `holder` has. A split leaves a table's lock in both
    /// halves, and one may have no part of that table, so that no route leads to it.
    pub(super) async fn resolve_held(
        &self,
        holder: &Replica,
        lock: &Lock,
        deadline: Instant,
    ) -> Result<(), GroupError> {
        let status = self.status_of(lock, deadline).await?;
        if !lock.tables.is_empty() {
            steps::unlock(holder, status.clone()).await?;
        }
        self.resolve(status, lock, deadline).await
    }

    async fn status_of(&self, lock: &Lock, deadline: Instant) -> Result<TxnStatus, GroupError> {
        let attempt = lock.attempt.clone().unwrap_or_default();
        let committed = self.inquire(&attempt, deadline).await?;
        Ok(committed.unwrap_or_else(|| aborted(&attempt)))
    }

    pub(super) async fn resolve(
        &self,
        status: TxnStatus,
        lock: &Lock,
        deadline: Instant,
    ) -> Result<(), GroupError> {
        if !lock.tables.is_empty() {
            Box::pin(holders::unlock(
                &self.router,
                &lock.tables,
                status.clone(),
                deadline,
            ))
            .await?;
        }
        let operations: Vec<_> = lock.keys.iter().map(operation_on).collect();
        participants::scatter(&self.router, &Step::Resolve(status), &operations, deadline).await?;
        Ok(())
    }

    /// Resolves every intent of a committed attempt, and only then removes its transaction record.
    pub(super) async fn finish_commit(
        &self,
        home: &Replica,
        status: TxnStatus,
        lock: &Lock,
        deadline: Instant,
    ) {
        let forget = Request {
            step: Some(Step::Forget(status.attempt)),
            ..Request::default()
        };
        if self.resolve(status, lock, deadline).await.is_ok() {
            self.context.pause_for_test("settled", home.group.id).await;
            home.write(forget).await.ok();
        }
    }

    /// Whether a reader may pass the blocks that an attempt has staged, because it commits later if at
    /// all. A reader at a snapshot gives its `tick`.
    pub(super) async fn is_later(
        &self,
        attempt: &Attempt,
        tick: Option<u64>,
        deadline: Instant,
    ) -> Result<bool, GroupError> {
        let home = attempt.home.clone().unwrap_or_default();
        let asking = holders::call_home(&self.router, &home, Kind::IsOpen(attempt.id), deadline);
        if asking.await?.is_some() {
            return Ok(true);
        }
        let status = self.inquire(attempt, deadline).await?;
        // With no record it was aborted, or all of it is applied.
        Ok(status.is_none_or(|status| tick.is_some_and(|tick| tick < status.tick)))
    }

    /// The attempt's status if it has committed. With `None` it never will.
    async fn inquire(
        &self,
        attempt: &Attempt,
        deadline: Instant,
    ) -> Result<Option<TxnStatus>, GroupError> {
        let view = self.router.view();
        let home = attempt.home.clone().unwrap_or_default();
        if !view.was_dropped(TableId(home.table)) {
            let step = Step::Inquire(attempt.clone());
            let mut parts =
                participants::scatter(&self.router, &step, &[operation_on(&home)], deadline)
                    .await?;
            return Ok(parts.pop().and_then(|part| part.done.status));
        }
        // The home's table was dropped, so its key leads to no group. Once every group has applied
        // the drop, no record can be made or move, and each group is asked.
        if !view.state.catalog_changes.is_empty() {
            return Err(GroupError::Blocked);
        }
        let step = Step::Inquire(Attempt {
            home: None,
            ..attempt.clone()
        });
        let mut status = None;
        for &group in view.state.groups.keys() {
            if group != GroupId::META.0 {
                let done =
                    participants::call(&self.router, GroupId(group), &step, Vec::new(), deadline)
                        .await?;
                status = status.or(done.status);
            }
        }
        Ok(status)
    }
}

/// An operation that only names a key.
fn operation_on(key: &TableKey) -> Operation {
    Operation {
        table: key.table,
        key: key.key.clone(),
        ..Operation::default()
    }
}
