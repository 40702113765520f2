//! Sending one step of a transaction to the groups of its keys, through failovers, splits and
//! moves.
//!
//! Every step is idempotent, so it is sent again after an unknown outcome too.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{Error, GroupId, Reason, TableId};
use withy_proto::peer::{Done, call, reply};
use withy_proto::store::request::Step;
use withy_proto::store::{Operation, Request};
use withy_store::GroupError;

use crate::routing::{AttemptError, RetryState, Router, mismatched, retry};

/// The time ran out with no word from a group. It may have been waiting for a lock, or be slow, or
/// frozen.
pub(super) fn silence() -> GroupError {
    Error::new(
        Reason::Unreachable,
        "the time ran out before a group that the request needs had answered",
    )
    .into()
}

pub(super) fn is_silence(error: &GroupError) -> bool {
    matches!(error, GroupError::Failed(error) if error.reason == Reason::Unreachable)
}

/// What one group gave for a step.
pub(super) struct Part {
    /// The indexes of the operations that went to it.
    pub indexes: Vec<usize>,
    pub done: Done,
}

/// One attempt at one group.
pub(super) async fn call(
    router: &Router,
    group: GroupId,
    step: &Step,
    operations: Vec<Operation>,
    deadline: Instant,
) -> Result<Done, GroupError> {
    let request = Request {
        operations,
        step: Some(step.clone()),
        ..Request::default()
    };
    match router
        .call_leader(group, call::Kind::Write(request), deadline)
        .await?
    {
        reply::Kind::Done(done) => Ok(done),
        _ => Err(mismatched().into()),
    }
}

/// Takes one step in the group of each operation.
///
/// When the time is up it fails with `Blocked` if a group was seen to have no leader, and otherwise
/// with [`silence`].
pub(super) async fn scatter(
    router: &Router,
    step: &Step,
    operations: &[Operation],
    deadline: Instant,
) -> Result<Vec<Part>, GroupError> {
    let mut scatter = Scatter {
        router,
        step,
        operations,
        deadline,
        pending: (0..operations.len()).collect(),
        parts: Vec::new(),
        leaderless: BTreeSet::new(),
    };
    let mut state = RetryState::until(deadline);
    let outcome = retry!(state, async {
        match scatter.send_pending().await {
            Ok(()) if !scatter.pending.is_empty() => {
                Err(AttemptError::Group(GroupId::META, GroupError::Blocked))
            }
            finished => Ok(finished),
        }
    });
    match outcome {
        Ok(finished) => finished.map(|()| scatter.parts),
        Err(_) if scatter.leaderless.is_empty() => Err(silence()),
        Err(_) => Err(GroupError::Blocked),
    }
}

struct Scatter<'a> {
    router: &'a Router,
    step: &'a Step,
    operations: &'a [Operation],
    deadline: Instant,
    /// The indexes of the operations that no group has taken yet.
    pending: Vec<usize>,
    parts: Vec<Part>,
    /// The groups that were seen to have no leader, and have not answered since.
    leaderless: BTreeSet<GroupId>,
}

impl Scatter<'_> {
    /// Leaves pending what another try may deliver. Any other error is for the coordinator.
    async fn send_pending(&mut self) -> Result<(), GroupError> {
        let by_group = self.route_pending()?;
        let mut calls = Vec::new();
        for (&group, indexes) in &by_group {
            let operations = indexes
                .iter()
                .map(|&index| self.operations[index].clone())
                .collect();
            calls.push(call(
                self.router,
                group,
                self.step,
                operations,
                self.deadline,
            ));
        }
        for (outcome, (group, indexes)) in join_all(calls).await.into_iter().zip(by_group) {
            match outcome {
                Ok(done) => {
                    self.leaderless.remove(&group);
                    self.parts.push(Part { indexes, done });
                }
                Err(GroupError::NotLeader(None)) => {
                    self.leaderless.insert(group);
                    self.pending.extend(indexes);
                }
                Err(GroupError::NotLeader(_) | GroupError::NotOwner | GroupError::Unknown) => {
                    self.pending.extend(indexes)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn route_pending(&mut self) -> Result<BTreeMap<GroupId, Vec<usize>>, GroupError> {
        let view = self.router.view();
        let mut by_group = BTreeMap::<GroupId, Vec<usize>>::new();
        // A group takes the turns of a combined attempt in order.
        self.pending.sort_unstable();
        for index in std::mem::take(&mut self.pending) {
            let Operation { table, key, .. } = &self.operations[index];
            let id = TableId(*table);
            // A dropped table took its intents with it.
            if view.was_dropped(id) && matches!(self.step, Step::Resolve(_)) {
                continue;
            }
            let route = view
                .table_with_id(id)
                .and_then(|table| view.lookup.route(table, key));
            let group = route.ok_or(GroupError::OtherDefinition)?.group;
            by_group.entry(group).or_default().push(index);
        }
        Ok(by_group)
    }
}
