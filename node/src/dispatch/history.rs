//! Serving a page of a table's history at a leader, as a long poll.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use withy_model::TableId;
use withy_proto::peer::{HistoryPage, HistoryRead};
use withy_store::GroupError;

use super::snapshot_steps;
use crate::context::blocking;
use crate::replica::Replica;

/// The changes of this many ticks, about as many microseconds, are few and still in memory. To read
/// them is not worth another thread.
const INLINE_TICKS: u64 = 1_000_000;
const INLINE_BYTES: u32 = 32 << 10;

pub(super) async fn read(
    replica: Arc<Replica>,
    call: HistoryRead,
) -> Result<HistoryPage, GroupError> {
    replica.check_leading()?;
    if call.limit_bytes == 0 {
        replica.read_barrier().await?;
    }
    if call.promise > replica.group.clock() {
        snapshot_steps::promise_floor(&replica, call.promise).await?;
    }
    let until = Instant::now() + Duration::from_millis(call.wait_ms.into());
    let mut progress = replica.group.watch_progress();
    loop {
        let page = page(&replica, &call).await?;
        let is_promised = call.promise != 0 && page.next_tick > call.promise;
        let is_cut_short = !page.next_key.is_empty();
        if !page.changes.is_empty() || is_promised || is_cut_short || page.next_tick == u64::MAX {
            return Ok(page);
        }
        if Instant::now() >= until {
            // A leader that is cut off would else look like one whose table is idle.
            return if replica.leads() {
                Ok(page)
            } else {
                Err(replica.not_leader())
            };
        }
        timeout_at(until, progress.changed()).await.ok();
    }
}

async fn page(replica: &Replica, call: &HistoryRead) -> Result<HistoryPage, GroupError> {
    let group = replica.group.clone();
    let state = group.history_state(TableId(call.table));
    let last_tick = state.map_err(|_| GroupError::Blocked)?.last_tick;
    let wants_all_keys = call.start.is_empty() && call.end.is_none();
    if last_tick < call.tick || wants_all_keys && last_tick < call.tick + INLINE_TICKS {
        let few = group.history(&HistoryRead {
            limit_bytes: call.limit_bytes.min(INLINE_BYTES),
            ..call.clone()
        })?;
        if few.next_key.is_empty() {
            return Ok(few);
        }
    }
    let call = call.clone();
    let page = blocking(move || Ok(group.history(&call))).await;
    page.map_err(|_| GroupError::Unknown)?
}
