//! A leader's part in the steps that [`holders`](super::holders) sends.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use withy_model::TableId;
use withy_proto::peer::TxnReply;
use withy_proto::peer::txn_step::{Kind, Validation};
use withy_proto::store::request::Step;
use withy_proto::store::{Request, Stage, TxnStatus};
use withy_store::GroupError;

use super::{Writer, conflicts};
use crate::context::blocking;
use crate::replica::Replica;

/// An open attempt that is not renewed for this long is aborted.
pub(crate) const OPEN_LEASE: Duration = Duration::from_secs(5);
/// How long a leader applies staged blocks before it says that there are more.
const UNSTAGE_TIME: Duration = Duration::from_secs(1);

/// For a validation, the caller has made its promise and passed the read barrier.
pub(crate) async fn take(
    writer: &Writer,
    replica: &Arc<Replica>,
    kind: Kind,
    deadline: Instant,
) -> Result<TxnReply, GroupError> {
    let term = replica.check_leading()?;
    let latches = &replica.latches;
    let mut reply = TxnReply {
        holds: true,
        ..TxnReply::default()
    };
    match kind {
        Kind::Validate(validation) => {
            reply.holds = validate(writer, replica, validation, deadline).await?;
        }
        Kind::Lock(stage) => lock(writer, replica, stage, deadline).await?,
        Kind::Unlock(status) => reply.has_more = unlock(replica, status).await?,
        Kind::Open(attempt) => {
            if latches.open_attempt(attempt.id, term, Instant::now() + OPEN_LEASE) {
                writer
                    .context
                    .spawn(end_with_lease(replica.clone(), attempt.id));
            }
        }
        Kind::Renew(id) => {
            reply.holds = latches.renew_attempt(id, term, Instant::now() + OPEN_LEASE);
            let now = writer
                .expirer
                .clocks
                .now(&replica.group.meta().descriptor)
                .await;
            reply.now_micros = now.map_or(0, |now| now.latest);
        }
        Kind::Abandon(id) => {
            reply.holds = latches.take_open(id).is_some();
            if reply.holds {
                latches.end_attempt(id);
            }
        }
        Kind::Drain(table) => {
            let table = TableId(table);
            replica.read_barrier().await?;
            let mut locks = replica.group.key_locks(table);
            locks.extend(replica.group.table_lock(table));
            conflicts::wait_until_gone(&writer.resolver, replica, &locks, deadline).await?;
            let sizes = replica.group.table_sizes().into_iter();
            reply.rows = sizes
                .filter(|it| it.table == table.0)
                .map(|it| it.rows)
                .sum();
            let promised = replica.promises.in_term(Some(term)).made.floor;
            reply.tick = replica.group.clock().max(promised);
        }
        Kind::IsOpen(id) => reply.holds = latches.open_until(id).is_some(),
    }
    Ok(reply)
}

async fn end_with_lease(home: Arc<Replica>, id: u64) {
    while let Some(until) = home.latches.open_until(id) {
        if until > Instant::now() {
            sleep_until(until).await;
        } else if home.latches.take_open(id).is_some() {
            home.latches.end_attempt(id);
        }
    }
}

async fn validate(
    writer: &Writer,
    replica: &Arc<Replica>,
    Validation {
        guards, attempt, ..
    }: Validation,
    deadline: Instant,
) -> Result<bool, GroupError> {
    let guards = Arc::new(guards.unwrap_or_default());
    if replica.group.unresolved() > 0 {
        let group = replica.group.clone();
        let guards = guards.clone();
        let own = attempt.as_ref().map(|it| it.id);
        let locks = blocking(move || Ok(group.intents_in_guards(&guards, own))).await;
        let locks = locks.map_err(|_| GroupError::Unknown)??;
        conflicts::wait_for_all(
            &writer.resolver,
            replica,
            attempt.as_ref(),
            &locks,
            deadline,
        )
        .await?;
    }
    let group = replica.group.clone();
    let holds = blocking(move || Ok(group.guards_hold(&guards))).await;
    holds.map_err(|_| GroupError::Unknown)?
}

async fn lock(
    writer: &Writer,
    replica: &Replica,
    stage: Stage,
    deadline: Instant,
) -> Result<(), GroupError> {
    let tables = stage.tables.clone();
    let request = Request {
        step: Some(Step::Stage(stage)),
        ..Request::default()
    };
    conflicts::write(&writer.resolver, replica, request, deadline).await?;
    // Their attempts give way to a table's lock, so none of them waits for this one.
    let locks = tables
        .iter()
        .flat_map(|&id| replica.group.key_locks(TableId(id)));
    let locks: Vec<_> = locks.collect();
    conflicts::wait_for_all(&writer.resolver, replica, None, &locks, deadline).await
}

/// Returns whether blocks are left.
pub(super) async fn unlock(replica: &Replica, status: TxnStatus) -> Result<bool, GroupError> {
    let until = Instant::now() + UNSTAGE_TIME;
    loop {
        let request = Request {
            step: Some(Step::Unstage(status.clone())),
            ..Request::default()
        };
        let has_more = replica.write(request).await?.has_more;
        if !has_more || Instant::now() >= until {
            return Ok(has_more);
        }
    }
}
