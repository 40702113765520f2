//! A transaction's places in the [queues for rows](crate::replica::row_queues).
//!
//! They only save retries. So if their leader does not answer, a row counts as taken.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use withy_model::{GroupId, Result, TableId};
use withy_proto::peer::queue_step::Kind;
use withy_proto::peer::{QueueReply, QueueStep, call, reply};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::conflict;
use crate::handle::HandleParts;
use crate::replica::row_queues::QUEUE_LEASE;
use crate::routing::{AttemptError, RetryState, mismatched, retry};

/// Long enough for a failover, and for a wait's answer.
const STEP_TIME: Duration = Duration::from_secs(4);

/// A step holds up all others, so it has no more rows than this.
const STEP_ROWS: usize = 10_000;

/// Dropping it gives up all places.
pub(super) struct Places {
    owner: u64,
    _held: DropGuard,
}

async fn send(node: &HandleParts, step: QueueStep) -> Option<QueueReply> {
    let mut state = RetryState::new(STEP_TIME);
    let reply = retry!(state, async {
        let call = call::Kind::Queue(step.clone());
        match node
            .router
            .call_leader(GroupId::META, call, state.deadline)
            .await
        {
            Ok(reply::Kind::Queue(reply)) => Ok(reply),
            Ok(_) => Err(mismatched().into()),
            Err(error) => Err(AttemptError::Group(GroupId::META, error)),
        }
    });
    reply.ok()
}

fn step(owner: u64, kind: Kind, rows: Vec<u64>, most: usize) -> QueueStep {
    QueueStep {
        owner,
        kind: kind.into(),
        rows,
        most: most as u32,
    }
}

fn hashes(table: TableId, keys: &[Bytes]) -> Vec<u64> {
    let hash = |key: &Bytes| xxh3_64_with_seed(key, table.0.into());
    keys.iter().map(hash).collect()
}

impl Places {
    pub fn new(node: &Arc<HandleParts>) -> Self {
        let owner = rand::random();
        let held = CancellationToken::new();
        let until = held.clone();
        let own = node.clone();
        node.context.spawn(async move {
            let renewing = async {
                loop {
                    sleep(QUEUE_LEASE / 4).await;
                    send(&own, step(owner, Kind::Try, Vec::new(), 0)).await;
                }
            };
            until.run_until_cancelled(renewing).await;
            send(&own, step(owner, Kind::Leave, Vec::new(), 0)).await;
        });
        Self {
            owner,
            _held: held.drop_guard(),
        }
    }

    /// Takes the first `most` of the rows that are free, and returns their places among `keys`.
    pub async fn take_free(
        &self,
        node: &HandleParts,
        table: TableId,
        keys: &[Bytes],
        most: usize,
    ) -> Vec<usize> {
        let mut taken = Vec::new();
        for (start, some) in (0..).step_by(STEP_ROWS).zip(keys.chunks(STEP_ROWS)) {
            let wanted = most - taken.len();
            match send(
                node,
                step(self.owner, Kind::Try, hashes(table, some), wanted),
            )
            .await
            {
                Some(reply) => {
                    taken.extend(reply.taken.into_iter().map(|place| start + place as usize))
                }
                None => taken.extend((start..keys.len()).take(wanted)),
            }
            if taken.len() >= most || taken.last() == Some(&(keys.len() - 1)) {
                break;
            }
        }
        taken
    }

    pub async fn release(&self, node: &HandleParts, table: TableId, keys: &[Bytes]) {
        send(
            node,
            step(self.owner, Kind::Release, hashes(table, keys), 0),
        )
        .await;
    }

    /// Takes the rows in the order that all transactions use, for as long as that takes.
    pub async fn take_all(&self, node: &HandleParts, table: TableId, keys: &[Bytes]) -> Result<()> {
        let mut rows = hashes(table, keys);
        rows.sort_unstable();
        let mut rows = &rows[..];
        while let Some(some) = rows.chunks(STEP_ROWS).next()
            && let Some(reply) = send(node, step(self.owner, Kind::Wait, some.to_vec(), 0)).await
        {
            if reply.is_deadlock {
                return Err(conflict(
                    "deadlock: a row is held by a transaction that waits for this one",
                ));
            }
            rows = &rows[reply.taken.len().min(rows.len())..];
        }
        Ok(())
    }
}
