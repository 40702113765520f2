//! One attempt to commit an SQL transaction that has scanned rows, or that has staged its writes.
//!
//! This is optimistic concurrency control as in Silo: lock all writes, and then check the reads.
//!
//! 1. **Lock.** Every key gets an intent, the home's too. A large transaction holds its tables
//!    instead, under an attempt that the home has kept open.
//! 2. **Stamp.** The home hands out the commit's tick, above all that it has promised to snapshots.
//!    This instant is the transaction's place in the serial order.
//! 3. **Validate.** Each group that holds a scanned span promises that later writes get higher ticks,
//!    and checks that nothing in the span has changed or is about to. So a scan needs no lock.
//! 4. **Commit**, at exactly that tick.

use withy_model::{Error, Reason};
use withy_proto::peer::Done;
use withy_proto::store::operation::Action;
use withy_proto::store::{Commit, Guards, Operation, Request};
use withy_proto::v1::Failure;
use withy_store::{GroupError, is_bare};

use super::attempt::Attempt;

/// `request` has no operations. `is_local` says that all intents will lie in the home.
pub(super) async fn try_commit(
    mut attempt: Attempt<'_>,
    request: &Request,
    operations: &[Operation],
    guards: &Guards,
    is_local: bool,
) -> Result<Done, GroupError> {
    let locked: Vec<_> = operations
        .iter()
        .filter(|it| !is_bare(it))
        .cloned()
        .collect();
    let prepared = attempt.prepare(&locked).await?;
    let mut violation = prepared.answers.into_iter().find_map(|it| it.refusal);
    if violation.is_none() {
        violation = attempt
            .prepare_entries(&prepared.changes)
            .await?
            .into_values()
            .next();
    }
    if violation.is_none() {
        // Otherwise the last intent was the home's, and has such a tick.
        if !is_local || locked.is_empty() {
            attempt.stamp().await?;
        }
        if !attempt.validate(guards).await? {
            violation = Some(changed());
        }
    }
    // A refusal goes through the home's log too, since only the home knows whether the request id
    // has had an answer before.
    let home = Operation {
        action: Some(Action::Check(true)),
        condition: None,
        ..operations[0].clone()
    };
    let request = Request {
        operations: vec![home],
        ..request.clone()
    };
    let commit = Commit {
        atomic: true,
        is_stamped: true,
        violation,
        ..Commit::default()
    };
    attempt.commit(request, commit).await
}

fn changed() -> Failure {
    let message = "another transaction has changed rows that this one scanned";
    Error::new(Reason::SerializationFailure, message).into()
}

/// The commit of an attempt that is no longer open. It writes nothing, and tells an earlier answer.
pub(super) fn too_late() -> Commit {
    let message = "the transaction has lost its locks on tables, as when a leader changes";
    Commit {
        atomic: true,
        violation: Some(Error::new(Reason::SerializationFailure, message).into()),
        ..Commit::default()
    }
}
