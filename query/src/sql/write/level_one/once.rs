//! Exactly-once for an INSERT, whose rows may differ when its client sends it again.
//!
//! Only the group of a transaction's first key remembers its request id. A query, `random()` or a
//! key that defaults to the clock can give other keys the next time, so such a transaction starts
//! with an *anchor*: a check that always holds, on a key made from the id. Every attempt then comes
//! to one group, which takes one transaction under the id.
//!
//! An attempt that fails before it gets there knows nothing of the others. So it *claims* the id,
//! with a transaction that writes nothing and is like no other. If the group takes that, no other
//! attempt was applied or can be, and the failure can be reported. If not, the answer is
//! `OUTCOME_UNKNOWN`.

use tokio::time::{Instant, timeout_at};
use withy_model::{Error, Reason, RequestId, Result};
use withy_node::handle::{Action, Condition, Expiry, Key, NodeHandle, Operation, TxnOutcome};

use crate::sql::session::{SLACK, complement, is_transient};

/// One attempt at an INSERT.
pub(super) struct Attempt {
    node: NodeHandle,
    id: Option<RequestId>,
    /// `None` if there is no id, or if every attempt has the same keys.
    anchor: Option<Operation>,
    is_claimed: bool,
    received: Instant,
}

/// How a transaction ended, unless it ended in an error.
#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Committed,
    /// Nothing was written. `index` is the first of the operations whose condition failed.
    ConditionFailed {
        index: usize,
    },
}

/// Reads the node's answer to a transaction that starts with `checks` checks. A message counts only
/// the operations after those.
fn interpret(outcome: TxnOutcome, checks: usize) -> Result<Outcome> {
    let TxnOutcome::Refused { index, error } = outcome else {
        return Ok(Outcome::Committed);
    };
    match error.reason {
        Reason::ConditionFailed => Ok(Outcome::ConditionFailed { index }),
        Reason::UniqueViolation | Reason::LimitExceeded | Reason::Overloaded => Err(error),
        _ => Err(error.context(format_args!("operation {}", index.saturating_sub(checks)))),
    }
}

impl Attempt {
    pub fn new(
        node: NodeHandle,
        id: Option<RequestId>,
        keys_may_differ: bool,
        received: Instant,
    ) -> Self {
        let anchor = id.filter(|_| keys_may_differ).map(|id| Operation {
            // An empty name stands for the table `kv`.
            table: String::new(),
            action: Action::Check(Key::Plain(id.to_string().into_bytes())),
            condition: Some(Condition::default()),
            expiry: Expiry::Usual,
        });
        Self {
            node,
            id,
            anchor,
            is_claimed: false,
            received,
        }
    }

    /// Awaits `work`, which makes the rows. The id is claimed if that takes long, or fails for
    /// good.
    pub async fn evaluate<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = Box::pin(work);
        let in_time = timeout_at(self.received + SLACK / 2, &mut work).await.ok();
        let outcome = match in_time {
            Some(outcome) => outcome,
            None => {
                // By the end of a long query the group may have forgotten an earlier attempt, so it
                // is asked now.
                self.claim().await?;
                work.await
            }
        };
        match outcome {
            Ok(rows) => Ok(rows),
            Err(error) => Err(self.confirm(error).await),
        }
    }

    /// Commits `writes`. The index of a failed condition is its place among them.
    pub async fn commit(&mut self, writes: Vec<Operation>) -> Result<Outcome> {
        // A claim has used up the id, and keeps all other attempts away.
        let id = if self.is_claimed {
            self.id.map(complement)
        } else {
            self.id
        };
        let mut operations: Vec<Operation> = self.anchor.iter().cloned().collect();
        let checks = operations.len();
        operations.extend(writes);
        // A group has recorded a failed condition, and these two errors, as the answer for the id.
        match self.transact(id, &operations, checks).await {
            Ok(Outcome::Committed) => Ok(Outcome::Committed),
            Ok(Outcome::ConditionFailed { index }) => Ok(Outcome::ConditionFailed {
                index: index.saturating_sub(checks),
            }),
            Err(error)
                if matches!(
                    error.reason,
                    Reason::UniqueViolation | Reason::LimitExceeded
                ) =>
            {
                Err(error)
            }
            Err(error) => Err(self.confirm(error).await),
        }
    }

    async fn transact(
        &self,
        id: Option<RequestId>,
        operations: &[Operation],
        checks: usize,
    ) -> Result<Outcome> {
        if self.id.is_some() && !self.is_claimed && self.received.elapsed() > SLACK {
            return Err(Error::new(
                Reason::Unreachable,
                "the node was held up until the request's id may be forgotten",
            ));
        }
        interpret(self.node.transact(id, operations).await?, checks)
    }

    /// Returns `error`, which says that nothing was written, if that is true of every attempt.
    /// Otherwise returns one that says what is in doubt.
    async fn confirm(&mut self, error: Error) -> Error {
        if is_transient(error.reason) {
            return error;
        }
        match self.claim().await {
            Ok(()) => error,
            Err(doubt) => Error::new(
                doubt.reason,
                format!("{doubt}; this attempt failed: {error}"),
            ),
        }
    }

    /// Makes sure that no other attempt was applied, or can be. Does nothing if there is no anchor,
    /// or the id is claimed already.
    async fn claim(&mut self) -> Result<()> {
        let Some(anchor) = self.anchor.clone().filter(|_| !self.is_claimed) else {
            return Ok(());
        };
        // No row has this version, so a claim that the group takes fails its condition.
        let nonce = Condition {
            version: Some(rand::random()),
            ..Condition::default()
        };
        let checks = [
            anchor.clone(),
            Operation {
                condition: Some(nonce),
                ..anchor
            },
        ];
        match self.transact(self.id, &checks, checks.len()).await {
            // A later index is the remembered answer of another attempt.
            Ok(Outcome::ConditionFailed { index }) if index < checks.len() => {
                self.is_claimed = true;
                Ok(())
            }
            Err(error) if is_transient(error.reason) => Err(error),
            _ => Err(Error::new(
                Reason::OutcomeUnknown,
                "the INSERT may or may not be applied: it was sent before, and does not give the \
                 same rows now",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(index: usize, reason: Reason) -> Result<Outcome> {
        let error = Error::new(reason, "no");
        interpret(TxnOutcome::Refused { index, error }, 1)
    }

    #[test]
    fn a_refusal_names_its_operation_without_counting_the_anchor() {
        assert_eq!(
            refused(3, Reason::Overflow).unwrap_err().message,
            "operation 2: no"
        );
        assert_eq!(
            refused(3, Reason::UniqueViolation).unwrap_err().message,
            "no"
        );
        assert_eq!(
            refused(3, Reason::ConditionFailed).unwrap(),
            Outcome::ConditionFailed { index: 3 }
        );
    }

    #[test]
    fn a_claimed_attempt_commits_under_another_id() {
        let id = complement(RequestId::default());
        assert_eq!(id.0.as_u128(), u128::MAX);
        assert_eq!(complement(id), RequestId::default());
    }
}
