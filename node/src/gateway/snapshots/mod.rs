//! Opening, renewing and closing the snapshots that readers use (MVCC).
//!
//! Each group has a logical clock, whose *ticks* are the versions of its writes. A snapshot is one
//! tick, at or above the clock of every group that it reads, and each of their leaders promises that
//! nothing more is written at or below it. `opening` has the protocol, and `logged` that of level 1.

mod logged;
#[cfg(test)]
mod model;
mod opening;
mod round;
mod scope;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use withy_model::{Error, Reason, Result, SnapshotId, Table, TableId, levels, limits};
use withy_proto::peer::snapshot_step::Kind;
use withy_proto::store::pin_change;

use self::round::Round;
pub(crate) use self::scope::Scope;
use super::Gateway;
pub use crate::cluster::Extent;
use crate::cluster::View;
use crate::routing::{RetryState, retry};

pub(crate) const DEFAULT_LEASE: Duration = limits::UNLOGGED_LEASE;
/// A snapshot of more tables and indexes than this is opened in every group, so that its id for
/// clients need not list them.
const MOST_LISTED: usize = 64;

/// An open snapshot.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub id: SnapshotId,
    /// It is closed this long after it was last opened or renewed.
    pub lease: Duration,
    pub scope: Scope,
    /// For a client's, from level 2 on: it shows each table in the shape that it had at this number of
    /// the catalog.
    pub catalog_number: Option<u64>,
}

/// By group: a replica that has applied the entry with this index has all that a snapshot reads.
pub(crate) type Indexes = BTreeMap<u64, u64>;

impl Snapshot {
    /// Its id for clients: the number, and from level 2 on the tick, one more than the number of the
    /// catalog, and what it covers, in hex.
    pub fn to_text(&self) -> String {
        let tables = self.scope.tables().map(|table| u64::from(table.0));
        let catalog_number = self.catalog_number.unwrap_or(0) + 1;
        let known = self
            .id
            .tick
            .into_iter()
            .flat_map(|tick| [tick, catalog_number]);
        let rest = known.chain(tables);
        let rest: String = rest.map(|number| format!("-{number:x}")).collect();
        format!("{:016x}{rest}", self.id.number)
    }

    pub fn from_text(text: &str, lease: Duration) -> Result<Self> {
        let malformed = || Error::invalid("that is not the id of a snapshot");
        let mut numbers = Vec::new();
        for part in text.splitn(3 + MOST_LISTED, '-') {
            let number = u64::from_str_radix(part, 16).ok();
            numbers.push(number.filter(|&it| it != 0).ok_or_else(malformed)?);
        }
        let tick = numbers.get(1).copied();
        if tick.is_some_and(|tick| i64::try_from(tick).is_err()) {
            return Err(malformed());
        }
        let mut tables = Vec::new();
        for &table in numbers.iter().skip(3) {
            tables.push(u32::try_from(table).map_err(|_| malformed())?);
        }
        Ok(Self {
            id: SnapshotId {
                number: numbers[0],
                tick,
            },
            lease,
            scope: scope_of(&tables),
            catalog_number: numbers.get(2).map(|it| it - 1),
        })
    }

    /// The id to read a table or an index with. Fails if the snapshot is known not to cover that.
    pub fn id_for(&self, source: TableId) -> Result<SnapshotId> {
        let mut tables = self.scope.tables();
        if matches!(self.scope, Scope::Everything) || tables.any(|it| it == source) {
            Ok(self.id)
        } else {
            Err(withy_store::not_covered())
        }
    }
}

fn scope_of(ids: &[u32]) -> Scope {
    if ids.is_empty() || ids.len() > MOST_LISTED {
        return Scope::Everything;
    }
    Scope::Extents(ids.iter().map(|&id| Extent::whole(TableId(id))).collect())
}

/// Opens a snapshot of whole tables, with their indexes that are ready. With no `names`, of all.
pub(crate) async fn open_tables(
    gateway: &Arc<Gateway>,
    names: &[String],
    lease: Duration,
    retry: &mut RetryState,
) -> Result<Snapshot> {
    loop {
        let view = gateway
            .meta
            .fresh_view(retry)
            .await?
            .limited_to(&retry.rights);
        let ids = covered_ids(&view, names)?;
        match open(gateway, &ids, &[], scope_of(&ids), lease, retry).await {
            // A table was retired meanwhile, and the next view has its successor.
            Err(error) if error.reason == Reason::TableChanged => {}
            opened => {
                let (mut snapshot, _) = opened?;
                snapshot.catalog_number =
                    snapshot.id.tick.map(|_| view.settings.last_catalog_change);
                return Ok(snapshot);
            }
        }
    }
}

/// Opens a snapshot of the tables and indexes `ids`, in the groups that hold `scope`. Due rows
/// are expired first, except in the tables that the caller has `locked`.
pub(crate) async fn open(
    gateway: &Arc<Gateway>,
    ids: &[u32],
    locked: &[u32],
    scope: Scope,
    lease: Duration,
    retry: &mut RetryState,
) -> Result<(Snapshot, Indexes)> {
    if gateway.meta.view().level < levels::UNLOGGED_SNAPSHOTS.level {
        let snapshot = logged::open(gateway, ids, lease, retry).await?;
        return Ok((snapshot, Indexes::new()));
    }
    opening::open(gateway, ids, locked, scope, lease, retry).await
}

/// This node's view must be no older than that of the node which opened the snapshot.
pub(crate) async fn renew(
    gateway: &Gateway,
    snapshot: &Snapshot,
    retry: &mut RetryState,
) -> Result<()> {
    match snapshot.id.tick {
        Some(tick) => tell_groups(gateway, snapshot, Kind::Renew(tick), retry).await,
        None => logged::tell_groups(gateway, snapshot, pin_change::Kind::Renew(true), retry).await,
    }
}

/// An older view could name a group that the snapshot was rightly not opened in.
pub(crate) async fn renew_from_any_node(
    gateway: &Gateway,
    snapshot: &Snapshot,
    retry: &mut RetryState,
) -> Result<()> {
    gateway.meta.fresh_view(retry).await?;
    renew(gateway, snapshot, retry).await
}

pub(crate) async fn close(
    gateway: &Gateway,
    snapshot: &Snapshot,
    retry: &mut RetryState,
) -> Result<()> {
    match snapshot.id.tick {
        Some(tick) => tell_groups(gateway, snapshot, Kind::Close(tick), retry).await,
        None => logged::tell_groups(gateway, snapshot, pin_change::Kind::Close(true), retry).await,
    }
}

async fn tell_groups(
    gateway: &Gateway,
    snapshot: &Snapshot,
    kind: Kind,
    retry: &mut RetryState,
) -> Result<()> {
    retry!(retry, async {
        let mut round = Round::new(gateway, snapshot, &[], retry.deadline);
        round.call_all(kind).await
    })
}

/// The ids of the tables, and of their indexes that are ready.
fn covered_ids(view: &View, names: &[String]) -> Result<Vec<u32>> {
    let tables: Vec<Arc<Table>> = if names.is_empty() {
        // Of a table that is being loaded, the snapshot would show a part once the table is
        // published.
        view.tables
            .values()
            .filter(|table| !table.is_hidden())
            .cloned()
            .collect()
    } else {
        names
            .iter()
            .map(|name| view.table(name))
            .collect::<Result<_>>()?
    };
    let mut ids = BTreeSet::new();
    for table in tables {
        // Exports read through a snapshot, so this is where they are refused.
        table.check_published()?;
        ids.insert(table.id().0);
        ids.extend(table.indexes().iter().map(|index| index.id().0));
    }
    Ok(ids
        .into_iter()
        .filter(|id| !view.state.builds.contains_key(id))
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_and_says_what_it_covers() {
        for text in [
            "00000000000000ab",
            "00000000000000ab-f0-1",
            "00000000000000ab-f0-9-2-1c",
        ] {
            let snapshot = Snapshot::from_text(text, DEFAULT_LEASE).unwrap();
            assert_eq!(snapshot.to_text(), text);
            assert!(snapshot.id_for(TableId(28)).is_ok());
            assert_eq!(snapshot.id_for(TableId(3)).is_ok(), text.len() < 22);
        }
        for text in [
            "",
            "0",
            "ab-",
            "ab-0",
            "ab-ffffffffffffffff",
            "ab-1-1-100000000",
            "xy",
        ] {
            assert!(Snapshot::from_text(text, DEFAULT_LEASE).is_err(), "{text}");
        }
    }
}
