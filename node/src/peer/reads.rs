//! Serving a get or a page of a scan at a replica: first the barrier, then the intents in its way, then the rows.

use std::sync::Arc;

use tokio::time::Instant;
use withy_model::KeyRange;
use withy_proto::peer::{self, Detour};

use super::calls::stopped;
use crate::host::{Host, blocking};
use crate::replica::Replica;

/// A get of no more keys than this is not worth another thread.
const INLINE_KEYS: usize = 16;

impl Host {
    pub(super) async fn serve_get(
        self: &Arc<Self>,
        replica: Arc<Replica>,
        get: peer::Get,
        deadline: Instant,
    ) -> Result<peer::Found, Detour> {
        replica.barrier_unless(get.any_replica, get.snapshot).await?;
        replica.heat.note(get.table, get.keys.iter().filter(|_| get.index == 0), false);
        // An intent on any row may change a local entry.
        let spans = get.keys.iter().map(|key| if get.index == 0 { KeyRange::prefix(key) } else { KeyRange::default() });
        let spans = spans.take(if get.index == 0 { usize::MAX } else { 1 });
        self.outwait_writes(&replica, (get.table.into(), replica.tick_of(get.snapshot)), spans, deadline).await?;
        match get.keys.len() {
            ..=INLINE_KEYS if get.snapshot == 0 => replica.group.get(&get),
            _ => blocking(move || Ok(replica.group.get(&get))).await.map_err(stopped)?,
        }
    }

    pub(super) async fn serve_scan(
        self: &Arc<Self>,
        replica: Arc<Replica>,
        scan: peer::Scan,
        deadline: Instant,
    ) -> Result<peer::Page, Detour> {
        replica.barrier_unless(scan.any_replica, scan.snapshot).await?;
        let spans = [if scan.index == 0 { scan.key_range() } else { KeyRange::default() }];
        self.outwait_writes(&replica, (scan.table.into(), replica.tick_of(scan.snapshot)), spans, deadline).await?;
        // Most lookups of one term find a few entries, and are not worth another thread.
        if scan.snapshot == 0
            && scan.buckets.len() == 1
            && replica.group.shape().tables.get(&scan.table.into()).is_some_and(|it| it.index_of().is_some())
        {
            let few = replica
                .group
                .scan(&peer::Scan { limit_rows: scan.limit_rows.min(INLINE_KEYS as u32), ..scan.clone() })?;
            if few.rest.is_none() {
                return Ok(few);
            }
        }
        blocking(move || Ok(replica.group.scan(&scan))).await.map_err(stopped)?
    }
}

impl Replica {
    async fn barrier_unless(&self, any_replica: bool, snapshot: u64) -> Result<(), Detour> {
        let is_spared = any_replica && self.group.shape().has_fixed(snapshot);
        if is_spared || withy_store::is_planted("no-read-barrier") { Ok(()) } else { self.barrier().await }
    }

    /// The highest tick that a read can see.
    fn tick_of(&self, snapshot: u64) -> u64 {
        let pinned = || self.group.shape().pins.iter().find(|pin| pin.id == snapshot).map_or(0, |pin| pin.tick);
        if snapshot == 0 { u64::MAX } else { pinned() }
    }
}
