//! Exactly-once for an INSERT, whose rows may differ when its client sends it again.
//!
//! Only the group of a transaction's first key remembers its request id. A query, `random()` or a key that defaults to
//! the clock can give other keys the next time, so such a transaction starts with an *anchor*: a check that always
//! holds, on a key made from the id. Every attempt then comes to one group, which takes one transaction under the id.
//!
//! An attempt that fails before it gets there knows nothing of the others. So it *claims* the id, with a transaction
//! that writes nothing and is like no other. If the group takes that, no other attempt was applied or can be, and the
//! failure is the truth. If not, the answer is `OUTCOME_UNKNOWN`.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use withy_model::{Error, Reason, RequestId, Result, limits};
use withy_node::site::Site;
use withy_proto::v1::txn_request::{Check, Operation};
use withy_proto::v1::{Condition, TxnRequest, TxnResponse};

/// How long the last attempt that a client may send can work on its rows, and still find the first one remembered.
const SLACK: Duration =
    limits::REQUEST_ID_RETENTION.saturating_sub(limits::RETRY_WINDOW).saturating_sub(limits::CALL_TIME);

/// One attempt at an INSERT.
pub(super) struct Once {
    site: Site,
    id: Option<RequestId>,
    /// None if there is no id, or if every attempt has the same keys.
    anchor: Option<Check>,
    is_claimed: bool,
    received: Instant,
}

/// Whether clients take it to speak of this attempt alone. They go on to the next, or report an unknown outcome.
fn is_passing(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        NoMajority
            | Unreachable
            | OutcomeUnknown
            | StaleRoute
            | Overloaded
            | Contended
            | QueryInterrupted
            | DiskFull
            | Internal
    )
}

impl Once {
    pub fn new(site: Site, id: Option<RequestId>, keys_may_differ: bool, received: Instant) -> Self {
        let anchor = id.filter(|_| keys_may_differ).map(|id| Check {
            key: id.to_string().into(),
            condition: Some(Condition::default()),
            ..Check::default()
        });
        Self { site, id, anchor, is_claimed: false, received }
    }

    /// Awaits `work`, which makes the rows.
    pub async fn evaluate<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = Box::pin(work);
        let in_time = timeout_at(self.received + SLACK / 2, &mut work).await.ok();
        let outcome = match in_time {
            Some(outcome) => outcome,
            None => {
                // By the end of a long query the group may have forgotten an earlier attempt, so it is asked now.
                self.claim().await?;
                work.await
            }
        };
        match outcome {
            Ok(rows) => Ok(rows),
            Err(error) => Err(self.confirm(error).await),
        }
    }

    pub async fn commit(&mut self, operations: Vec<Operation>) -> Result<()> {
        let request_id = match self.id {
            None => String::new(),
            // The claim has used up the id, and keeps all other attempts away.
            Some(id) if self.is_claimed => format!("{:032x}", !id.0.as_u128()),
            Some(id) => id.to_string(),
        };
        let conditions = self.anchor.iter().cloned().collect();
        let Err(error) = self.transact(TxnRequest { conditions, operations, request_id }).await else {
            return Ok(());
        };
        match error.reason {
            // The group has recorded these as the answer for the id.
            Reason::ConditionFailed | Reason::UniqueViolation | Reason::LimitExceeded => Err(error),
            _ => Err(self.confirm(error).await),
        }
    }

    async fn transact(&self, request: TxnRequest) -> Result<TxnResponse> {
        if self.id.is_some() && !self.is_claimed && self.received.elapsed() > SLACK {
            return Err(Error::new(
                Reason::Unreachable,
                "the node was held up until the request's id may be forgotten",
            ));
        }
        self.site.transact(request).await
    }

    /// Returns `error`, which says that nothing was written, if that is true of every attempt.
    async fn confirm(&mut self, error: Error) -> Error {
        if is_passing(error.reason) {
            return error;
        }
        match self.claim().await {
            Ok(()) => error,
            Err(doubt) => Error::new(doubt.reason, format!("{doubt}; this attempt failed: {error}")),
        }
    }

    async fn claim(&mut self) -> Result<()> {
        let (Some(id), Some(anchor), false) = (self.id, self.anchor.clone(), self.is_claimed) else { return Ok(()) };
        // No row has this version, so a claim that is taken fails its condition.
        let nonce = Condition { version: Some(rand::random()), ..Condition::default() };
        let conditions = vec![anchor.clone(), Check { condition: Some(nonce), ..anchor }];
        let claim = TxnRequest { conditions, request_id: id.to_string(), ..TxnRequest::default() };
        match self.transact(claim).await {
            Ok(response) if !response.committed => {
                self.is_claimed = true;
                Ok(())
            }
            Err(error) if is_passing(error.reason) => Err(error),
            _ => Err(Error::new(
                Reason::OutcomeUnknown,
                "the INSERT may or may not be applied: it was sent before, and does not give the same rows now",
            )),
        }
    }
}
