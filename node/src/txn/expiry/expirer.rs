//! Deleting due rows, for whoever has met them.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use withy_model::{Table, TableId};
use withy_proto::peer::{call, reply};
use withy_proto::store::operation::Action;
use withy_proto::store::{Operation, Request};
use withy_store::{DUE_ROWS, GroupError};

use crate::context::{blocking, now_micros};
use crate::replica::Replica;
use crate::routing::{Clocks, Router, mismatched};

/// To read no more rows than this is not worth another thread.
const INLINE_KEYS: usize = 32;

pub(crate) struct Expirer {
    pub router: Arc<Router>,
    pub clocks: Arc<Clocks>,
}

impl Expirer {
    /// The table and the time by which its rows are due, unless surely none of this group's is. For a stale
    /// read that time is `staleness` ago.
    pub async fn due_by(
        &self,
        replica: &Replica,
        table: TableId,
        staleness: Duration,
    ) -> Result<Option<(Arc<Table>, i64)>, GroupError> {
        let meta = replica.group.meta();
        let table = meta.tables.get(&table);
        // A shadow loses a row when its source does, and a retired table is only read at snapshots.
        let expires = |it: &&Arc<Table>| it.expiry_position().is_some() && it.stage().has_name();
        let Some(table) = table.filter(expires) else {
            return Ok(None);
        };
        let now = self.clocks.now(&meta.descriptor).await?.earliest;
        let now = now.saturating_sub_unsigned(staleness.as_micros() as u64);
        let may_have_due = replica.group.may_have_due(table.id(), now);
        Ok(may_have_due.then(|| (table.clone(), now)))
    }

    /// Expires those of the rows with these keys that are due.
    pub async fn expire_among(
        &self,
        replica: &Replica,
        (table, now): &(Arc<Table>, i64),
        keys: Vec<Bytes>,
        deadline: Instant,
    ) -> Result<(), GroupError> {
        let is_short = keys.len() <= INLINE_KEYS;
        let find = {
            let group = replica.group.clone();
            let table = table.clone();
            let now = *now;
            move || group.due_among(&table, keys, now)
        };
        let due = if is_short {
            find()
        } else {
            blocking(find).await
        };
        let due = due.map_err(|_| GroupError::Blocked)?;
        self.expire(replica, table, due, *now, deadline).await
    }

    /// Expires some of a table's due rows. Returns whether more may be left.
    pub async fn sweep(
        &self,
        replica: &Replica,
        table: TableId,
        deadline: Instant,
    ) -> Result<bool, GroupError> {
        let Some((table, now)) = self.due_by(replica, table, Duration::ZERO).await? else {
            return Ok(false);
        };
        let _sweeping = replica.sweeping.lock().await;
        let find = {
            let group = replica.group.clone();
            let table = table.clone();
            move || group.find_due(&table, now)
        };
        let due = blocking(find).await.map_err(|_| GroupError::Blocked)?;
        let has_more = due.len() >= DUE_ROWS;
        self.expire(replica, &table, due, now, deadline).await?;
        Ok(has_more)
    }

    /// Has the group's leader delete each of the rows that is still due by `now`.
    pub async fn expire(
        &self,
        replica: &Replica,
        table: &Table,
        keys: Vec<Bytes>,
        now: i64,
        deadline: Instant,
    ) -> Result<(), GroupError> {
        for keys in keys.chunks(DUE_ROWS) {
            let operation = |(number, key): (u32, &Bytes)| Operation {
                number,
                key: key.clone(),
                action: Some(Action::Expire(now)),
                ..Operation::default()
            };
            let request = call::Kind::Write(Request {
                table: table.id().0,
                table_version: table.version(),
                operations: (0..).zip(keys).map(operation).collect(),
                start_micros: now_micros(),
                ..Request::default()
            });
            let call = self.router.call_leader(replica.group.id, request, deadline);
            let answers = match Box::pin(call).await {
                Ok(reply::Kind::Done(done)) => done.answers,
                Ok(_) => return Err(mismatched().into()),
                // The request that met the rows has surely had no effect.
                Err(GroupError::Unknown) => return Err(GroupError::Blocked),
                Err(error) => return Err(error),
            };
            if answers.iter().any(|it| it.again || it.refusal.is_some()) {
                return Err(GroupError::Blocked);
            }
        }
        // The leader may be another replica, and this one is about to be read.
        if !keys.is_empty() {
            replica.catch_up(Duration::ZERO).await?;
        }
        Ok(())
    }
}
