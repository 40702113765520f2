//! One step of an SQL transaction, taken at the leaders of all groups that hold some extents.
//!
//! Every step is idempotent. Each reply names the groups that were split off since this node last
//! heard, so none is missed.

use std::collections::BTreeMap;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{Descriptor, GroupId, KeyRange, TableId};
use withy_proto::peer::txn_step::Kind;
use withy_proto::peer::{TxnReply, TxnStep, call, reply};
use withy_proto::store::{Guard, TableKey, TxnStatus};
use withy_store::GroupError;

use super::participants::silence;
use crate::cluster::Extent;
use crate::routing::{AttemptError, RetryState, Router, mismatched, retry};

/// A guard with more spans than this is checked in every group of its table.
const MOST_SPANS: usize = 64;

struct Round<'a> {
    router: &'a Router,
    extents: &'a [Extent],
    kind: Kind,
    deadline: Instant,
    /// The groups that are known to take part, each with the epoch that it was found under.
    known: BTreeMap<GroupId, u64>,
    replies: BTreeMap<GroupId, TxnReply>,
}

/// Returns each group's last reply. A dropped table has no groups.
pub(crate) async fn call(
    router: &Router,
    extents: &[Extent],
    kind: Kind,
    deadline: Instant,
) -> Result<Vec<TxnReply>, GroupError> {
    let mut round = Round {
        router,
        extents,
        kind,
        deadline,
        known: BTreeMap::new(),
        replies: BTreeMap::new(),
    };
    let mut state = RetryState::until(deadline);
    let outcome = retry!(state, async {
        match round.call_pending().await {
            Err(
                error @ (GroupError::NotLeader(_) | GroupError::NotOwner | GroupError::Unknown),
            ) => Err(AttemptError::Group(GroupId::META, error)),
            finished => Ok(finished),
        }
    });
    outcome.map_err(|_| silence())??;
    Ok(round.replies.into_values().collect())
}

/// Calls the home of an attempt, and returns its reply if the step holds.
pub(crate) async fn call_home(
    router: &Router,
    home: &TableKey,
    kind: Kind,
    deadline: Instant,
) -> Result<Option<TxnReply>, GroupError> {
    let extent = Extent {
        table: TableId(home.table),
        keys: KeyRange::prefix(&home.key),
    };
    let replies = call(router, &[extent], kind, deadline).await?;
    let holds = replies.iter().all(|it| it.holds);
    Ok(replies.into_iter().next().filter(|_| holds))
}

/// Applies or drops all that an attempt has staged in these tables, and unlocks them.
pub(crate) async fn unlock(
    router: &Router,
    tables: &[u32],
    status: TxnStatus,
    deadline: Instant,
) -> Result<(), GroupError> {
    let extents: Vec<_> = tables
        .iter()
        .map(|&id| Extent::whole(TableId(id)))
        .collect();
    call(router, &extents, Kind::Unlock(status), deadline)
        .await
        .map(drop)
}

pub(crate) fn extents_of(guards: &[Guard]) -> Vec<Extent> {
    let mut extents = Vec::new();
    for guard in guards {
        let table = TableId(guard.table);
        if guard.spans.is_empty() || guard.spans.len() > MOST_SPANS {
            extents.push(Extent::whole(table));
            continue;
        }
        extents.extend(guard.spans.iter().map(|span| Extent {
            table,
            keys: KeyRange {
                start: span.start.to_vec(),
                end: span.end.as_ref().map(|end| end.to_vec()),
            },
        }));
    }
    extents
}

impl Round<'_> {
    async fn call_pending(&mut self) -> Result<(), GroupError> {
        let view = self.router.view();
        let is_known = |it: &Extent| view.table_with_id(it.table).is_some() && it.is_placed(&view);
        let is_dropped = |it: &Extent| view.was_dropped(it.table);
        if matches!(self.kind, Kind::Validate(_) | Kind::Lock(_))
            && self.extents.iter().any(is_dropped)
        {
            return Err(GroupError::OtherDefinition);
        }
        if !self.extents.iter().all(|it| is_known(it) || is_dropped(it)) {
            return Err(GroupError::NotOwner);
        }
        loop {
            let children = self.replies.values().flat_map(|it| &it.children);
            let children: Vec<_> = children.cloned().map(Descriptor::from).collect();
            for group in view.lookup.groups().chain(&children) {
                let is_lost = view.settings.lost_groups.contains(&group.group.0);
                if !is_lost && self.extents.iter().any(|it| it.is_in(&view, group)) {
                    self.known.entry(group.group).or_insert(group.epoch);
                }
            }
            let pending = self.known.iter();
            let pending = pending.filter(|(group, _)| !self.replies.contains_key(group));
            let pending: Vec<_> = pending.map(|(&group, &epoch)| (group, epoch)).collect();
            if pending.is_empty() {
                return Ok(());
            }
            let calls: Vec<_> = pending
                .iter()
                .map(|&(group, epoch)| self.finish(group, epoch))
                .collect();
            let mut outcome = Ok(());
            for (reply, (group, _)) in join_all(calls).await.into_iter().zip(pending) {
                match reply {
                    Ok(reply) => drop(self.replies.insert(group, reply)),
                    Err(error) => outcome = Err(error),
                }
            }
            outcome?;
        }
    }

    async fn finish(&self, group: GroupId, known_epoch: u64) -> Result<TxnReply, GroupError> {
        loop {
            let step = TxnStep {
                known_epoch,
                kind: Some(self.kind.clone()),
            };
            match self
                .router
                .call_leader(group, call::Kind::Txn(step), self.deadline)
                .await?
            {
                reply::Kind::Txn(reply) if reply.has_more => {}
                reply::Kind::Txn(reply) => return Ok(reply),
                _ => return Err(mismatched().into()),
            }
        }
    }
}
