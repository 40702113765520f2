//! Exactly-once across a change of key.
//!
//! A group remembers the request ids of the writes that it applied, and a row's new key may lie in
//! another group. So for as long as the old table stays retired, a write that may have been sent
//! before first asks the groups for what they have answered. That is final, since a retired table takes
//! no writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{GroupId, Origin, Result, Table, TableId};
use withy_proto::peer::{Recall, call, reply};
use withy_proto::store::Answer;

use super::build::{Builder, applied};
use super::{Applied, Gateway, Operation};
use crate::cluster::{RequestKey, View};
use crate::routing::{AttemptError, RetryState, mismatched};

/// The retired table whose writes the request may have been among, if it was sent before.
pub(super) fn old_home(
    view: &View,
    key: RequestKey,
    name: &str,
    retry: &RetryState,
) -> Option<TableId> {
    if view.retired.is_empty() || !(key.is_clients() || retry.maybe_applied) {
        return None;
    }
    let table = retry.rights.table(view, name).ok()?;
    view.predecessor(&table).map(|it| it.id())
}

/// All that any group has answered to the request, in order of operation. A transaction's home may be
/// that of another of its tables, so every group is asked.
pub(crate) async fn answers(
    gateway: &Gateway,
    key: RequestKey,
    retired: TableId,
    deadline: Instant,
) -> Result<Vec<Answer>, AttemptError> {
    let view = gateway.router.view();
    let recall = Recall {
        id: key.id_bytes(),
        digest: key.digest_at(view.level).unwrap_or(0),
        retired: retired.0,
    };
    let groups = view.lookup.groups().map(|it| it.group);
    let groups: Vec<_> = groups.filter(|it| *it != GroupId::META).collect();
    let ask = |&group| {
        gateway
            .router
            .call_leader(group, call::Kind::Recall(recall.clone()), deadline)
    };
    let replies = join_all(Vec::from_iter(groups.iter().map(ask))).await;
    let mut answers = BTreeMap::new();
    for (reply, &group) in replies.into_iter().zip(&groups) {
        match reply.map_err(|error| AttemptError::Group(group, error))? {
            reply::Kind::Done(done) => {
                answers.extend(done.answers.into_iter().map(|it| (it.number, it)))
            }
            _ => return Err(mismatched().into()),
        }
    }
    Ok(answers.into_values().collect())
}

/// What `answer` says of an operation, in the shape that its table had then.
pub(super) fn result(
    table: &Arc<Table>,
    builder: &Builder<'_>,
    key: RequestKey,
    operation: &Operation,
    answer: Answer,
) -> Result<Applied> {
    // A row that took the time is in its answer.
    let origin = Origin {
        request: key.id,
        number: answer.number,
        now_micros: 0,
    };
    let built = builder.build(operation, origin).ok();
    let put = built.filter(|_| builder.returns_row_of(operation));
    Ok(Applied {
        table: Some(table.clone()),
        ..applied(table, answer, put.as_ref())?
    })
}
