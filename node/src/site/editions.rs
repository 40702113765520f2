//! Which edition of a span a snapshot reads, so that rows that were read before can be used again.

use std::time::Duration;

use tokio::time::Instant;
use withy_model::TableId;
use withy_proto::peer::Span;
use withy_store::Edition;

use super::Site;

/// For intents. After this the span is read from the engine, which waits longer and says what is wrong.
const PATIENCE: Duration = Duration::from_secs(1);

impl Site {
    /// What this node's replica has now. `None` unless the span is whole partitions of one replica here.
    pub fn edition(&self, table: TableId, span: &Span) -> Option<Edition> {
        self.0.replica(self.group_of(table, span, None)?)?.group.edition(table, span)
    }

    /// Snapshots for which this gives one edition read the same rows in the span.
    ///
    /// Once a snapshot is fixed and its intents are settled, every write that it sees is applied, and every other has
    /// a higher tick. So it is `None` if the span was written since.
    pub async fn edition_at(&self, table: TableId, span: &Span, snapshot: u64) -> Option<Edition> {
        let replica = self.0.replica(self.group_of(table, span, None)?)?;
        let tick = replica.group.shape().tick_of(snapshot, table).ok()?;
        replica.group.edition(table, span)?;
        self.0.outwait_writes(&replica, (table, tick), [span.key_range()], Instant::now() + PATIENCE).await.ok()?;
        replica.group.edition(table, span).filter(|edition| edition.last_tick <= tick)
    }

    /// Whether the table's definition asks for it to stay in memory.
    pub fn keeps(&self, table: TableId) -> bool {
        self.0.view().table_with_id(table).is_some_and(|table| table.spec().cached)
    }
}
