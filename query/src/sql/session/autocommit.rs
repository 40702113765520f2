//! A statement that writes or locks as a transaction of its own. When that loses to another, it runs
//! again here, so its client sees no conflict.

use std::pin::pin;
use std::sync::Arc;

use tokio::time::timeout_at;
use withy_model::{Reason, RequestId, Result};
use withy_node::handle::transaction::{Setback, Transaction};

use super::receipts::{Earlier, Receipts};
use crate::exec::tasks::Executor;
use crate::progress::committing;
use crate::sql::write::{Mutation, Open, Outcome, Work};

enum Ended {
    Committed(Outcome),
    /// Another try at the same request has ended it.
    Before(Earlier),
    Declined,
}

/// `None` if the statement declines.
pub(super) async fn run(
    executor: &Arc<Executor>,
    statement: &dyn Mutation,
    id: Option<RequestId>,
    receipts: &mut Option<Receipts<'_>>,
) -> Result<Option<Outcome>> {
    match (commit(executor, statement, id, receipts).await, receipts) {
        (Ok(Ended::Committed(outcome)), _) => Ok(Some(outcome)),
        (Ok(Ended::Before(earlier)), _) => earlier.map(Some),
        (Ok(Ended::Declined), _) => Ok(None),
        (Err(error), Some(receipts)) => Box::pin(receipts.fail(error)).await.map(Some),
        (Err(error), None) => Err(error),
    }
}

async fn commit(
    executor: &Arc<Executor>,
    statement: &dyn Mutation,
    id: Option<RequestId>,
    receipts: &mut Option<Receipts<'_>>,
) -> Result<Ended> {
    let begin = || Transaction::single(&executor.context.node, id);
    let mut open = Open::new(&executor.context, begin());
    let mut work = Work::new(executor, &mut open, id);
    work.is_blind = true;
    loop {
        // The claim may have to read a table that is about to be locked.
        if work.wants_locks
            && let Some(receipts) = receipts
            && let Some(earlier) = Box::pin(receipts.claim()).await?
        {
            return Ok(Ended::Before(earlier));
        }
        let outcome = match claiming_in_time(work.try_once(statement), receipts).await? {
            Ok(outcome) => outcome,
            Err(earlier) => return Ok(Ended::Before(earlier)),
        };
        let outcome = match outcome {
            Ok(Some(outcome)) => outcome,
            Ok(None) => return Ok(Ended::Declined),
            Err(Setback::Again) => {
                work.start_again()?;
                continue;
            }
            Err(Setback::Failed(error))
                if error.reason == Reason::SerializationFailure && work.may_try_again() =>
            {
                // After a deadlock it must give up its rows.
                work.open.txn = begin();
                continue;
            }
            Err(Setback::Failed(error)) => return Err(error),
        };
        let txn = &mut work.open.txn;
        let committed = match receipts {
            Some(receipts) => committing(receipts.commit(txn, &outcome)).await,
            None => committing(txn.commit(None)).await.map(|_| None),
        };
        let error = match committed {
            Ok(earlier) => return Ok(earlier.map_or(Ended::Committed(outcome), Ended::Before)),
            Err(error) => error,
        };
        // A row that has taken a unique term meanwhile may be one that ON CONFLICT expects.
        let has_lost = error.reason == Reason::SerializationFailure
            || (error.reason == Reason::UniqueViolation && !work.has_unchecked_terms);
        if !(has_lost && work.may_try_again()) {
            return Err(error);
        }
    }
}

/// Awaits `work`, and claims the request's id if that takes long.
async fn claiming_in_time<T>(
    work: impl Future<Output = T>,
    receipts: &mut Option<Receipts<'_>>,
) -> Result<Result<T, Earlier>> {
    let mut work = pin!(work);
    if let Some(receipts) = receipts {
        if let Ok(done) = timeout_at(receipts.claim_time(), &mut work).await {
            return Ok(Ok(done));
        }
        if let Some(earlier) = Box::pin(receipts.claim()).await? {
            return Ok(Err(earlier));
        }
    }
    Ok(Ok(work.await))
}
