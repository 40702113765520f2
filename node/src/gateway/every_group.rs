//! A broadcast: one idempotent call to the leader of every group with rows.
//!
//! Each reply names the groups that were split off its own, so a group that this node has yet to
//! hear of is not missed.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{GroupId, Result};
use withy_proto::peer::{Logged, call, reply};

use super::Gateway;
use crate::cluster::View;
use crate::routing::{AttemptError, RetryState, mismatched, retry};

type Replies = BTreeMap<GroupId, Logged>;

pub(crate) async fn call(
    gateway: &Gateway,
    kind: call::Kind,
    retry: &mut RetryState,
) -> Result<Replies> {
    let mut replies = Replies::new();
    retry!(
        retry,
        call_pending(gateway, &kind, &mut replies, retry.deadline)
    )?;
    Ok(replies)
}

async fn call_pending(
    gateway: &Gateway,
    kind: &call::Kind,
    replies: &mut Replies,
    deadline: Instant,
) -> Result<(), AttemptError> {
    loop {
        let groups = pending(&gateway.router.view(), replies);
        if groups.is_empty() {
            return Ok(());
        }
        let calls: Vec<_> = groups
            .iter()
            .map(|&group| gateway.router.call_leader(group, kind.clone(), deadline))
            .collect();
        let mut failure = None;
        for (outcome, group) in join_all(calls).await.into_iter().zip(groups) {
            match outcome {
                Ok(reply::Kind::Logged(logged)) => {
                    replies.insert(group, logged);
                }
                Ok(_) => return Err(mismatched().into()),
                Err(error) => failure = Some(AttemptError::Group(group, error)),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
    }
}

/// The groups that the view or a reply names, and that have not replied.
fn pending(view: &View, replies: &Replies) -> BTreeSet<GroupId> {
    let children = replies.values().flat_map(|logged| &logged.children);
    let named = view.state.groups.keys().chain(children);
    let living = named
        .filter(|id| !view.settings.lost_groups.contains(id))
        .copied()
        .map(GroupId);
    living
        .filter(|id| *id != GroupId::META && !replies.contains_key(id))
        .collect()
}
