//! Comparing an index with its table, in both directions, at one snapshot and a page at a time.
//!
//! A repair goes by the rows as they are by then, so it is safe beside writers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use withy_indexer::{entry_of, name_row, owner_of};
use withy_model::{Index, KeyRange, Result, Table, TableId, stored};
use withy_proto::peer::Position;
use withy_proto::store::{Mend, Pair};
use withy_proto::{encode_all, v1};

use crate::gateway::{Attempts, Obstacle, Source, Walk, new_snapshot_id, snapshot_id};
use crate::host::Host;

const PAGE_ROWS: usize = 2_000;
const RENEWAL: Duration = Duration::from_secs(15);

/// The kind of a difference, the key of its row, and for a stray entry that entry's key.
type Finding = (&'static str, Bytes, Bytes);

struct Comparison<'a> {
    host: &'a Arc<Host>,
    table: &'a Table,
    index: &'a Index,
    snapshot: u64,
    deadline: Instant,
}

/// What one page showed.
struct Step {
    findings: Vec<Finding>,
    entries: usize,
    rest: Option<Position>,
}

impl Host {
    pub(super) async fn compare_index(
        self: &Arc<Self>,
        table: &str,
        id: TableId,
        repair: bool,
        outcome: &mut v1::Verification,
    ) -> Result<()> {
        let request = v1::OpenSnapshotRequest { tables: vec![table.to_owned()], lease_seconds: 0 };
        let snapshot = self.open_snapshot(new_snapshot_id(), &request, &mut Attempts::default()).await?;
        let compared = self.compare_at(&snapshot, id, repair, outcome).await;
        self.close_snapshot(&snapshot, &mut Attempts::default()).await.ok();
        compared
    }

    async fn compare_at(
        self: &Arc<Self>,
        snapshot: &v1::Snapshot,
        id: TableId,
        repair: bool,
        outcome: &mut v1::Verification,
    ) -> Result<()> {
        let mut renewed = Instant::now();
        // Strays first, since one may hold the unique term that a missing entry needs.
        for from_rows in [false, true] {
            let (mut position, mut attempts) = (Some(Position::default()), Attempts::default());
            while let Some(start) = position.clone() {
                if renewed.elapsed() > RENEWAL {
                    self.renew_snapshot(snapshot, &mut Attempts::default()).await?;
                    renewed = Instant::now();
                }
                let view = self.view();
                // An index that was dropped meanwhile has nothing left to differ.
                let Some((table, index)) = view.index_with_id(id) else { return Ok(()) };
                let comparison = Comparison {
                    host: self,
                    table,
                    index,
                    snapshot: snapshot_id(&snapshot.id)?,
                    deadline: attempts.deadline,
                };
                match if from_rows { comparison.rows_page(start).await } else { comparison.entries_page(start).await } {
                    Ok(step) => {
                        comparison.report(step.findings, repair, outcome).await?;
                        outcome.entries += step.entries as u64;
                        (position, attempts) = (step.rest, Attempts::default());
                    }
                    Err((group, detour)) => attempts.retry(group, detour).await?,
                }
            }
        }
        Ok(())
    }
}

fn failed(error: withy_model::Error) -> Obstacle {
    (withy_model::GroupId::META, error.into())
}

impl Comparison<'_> {
    /// Reads the keys in parts that fit, and gives `judge` each one's place and what is stored.
    async fn fetch(
        &self,
        source: Source<'_>,
        keys: &[Bytes],
        mut judge: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<(), Obstacle> {
        let mut done = 0;
        while done < keys.len() {
            let mut rows = keys[done..].iter().map(|key| Pair { key: key.clone(), ..Pair::default() }).collect();
            self.host.fetch_some(source, &mut rows, &mut BTreeMap::new(), self.deadline).await?;
            rows.iter().zip(done..).try_for_each(|(row, place)| judge(place, &row.value)).map_err(failed)?;
            done += rows.len();
        }
        Ok(())
    }

    fn entry(&self, key: &[u8], row: &[u8]) -> Result<Option<withy_indexer::Entry>> {
        let row = (!row.is_empty()).then(|| self.table.decode_row(key, stored::split(row)?.1)).transpose()?;
        Ok(row.and_then(|row| entry_of(self.index, key, &row)))
    }

    /// Finds entries that their rows do not have.
    async fn entries_page(&self, start: Position) -> Result<Step, Obstacle> {
        let walk = Walk::of_index(self.table, self.index, KeyRange::default(), self.snapshot);
        let found = self.host.walk(&walk, Some(start), PAGE_ROWS, self.deadline).await?;
        let owner = |entry: &Pair| owner_of(self.index, &entry.key, stored::split(&entry.value)?.1).map(Bytes::from);
        let (owners, mut findings) =
            (found.rows.iter().map(owner).collect::<Result<Vec<_>>>().map_err(failed)?, Vec::new());
        let judge = |place: usize, row: &[u8]| {
            let (owner, key) = (&owners[place], &found.rows[place].key);
            findings.extend(
                self.entry(owner, row)?
                    .is_none_or(|it| it.key != *key)
                    .then(|| ("stray_entry", owner.clone(), key.clone())),
            );
            Ok(())
        };
        self.fetch(Source::rows(self.table, self.snapshot), &owners, judge).await?;
        Ok(Step { findings, entries: 0, rest: found.rest })
    }

    /// Finds rows whose entries are missing or hold other values.
    async fn rows_page(&self, start: Position) -> Result<Step, Obstacle> {
        let mut walk = Walk::in_any_order(self.table, KeyRange::default(), self.snapshot);
        walk.call.columns = self.index.copied().iter().map(|&position| position as u32).collect();
        let found = self.host.walk(&walk, Some(start), PAGE_ROWS, self.deadline).await?;
        let expect =
            |row: &Pair| self.entry(&row.key, &row.value).map(|entry| Some((row.key.clone(), entry?))).transpose();
        let (expected, mut findings) =
            (found.rows.iter().filter_map(expect).collect::<Result<Vec<_>>>().map_err(failed)?, Vec::new());
        let judge = |place: usize, entry: &[u8]| {
            let (row, wanted): &(Bytes, withy_indexer::Entry) = &expected[place];
            match entry.is_empty() {
                true => findings.push(("missing_entry", row.clone(), Bytes::new())),
                false if stored::split(entry)?.1 != wanted.body => {
                    findings.push(("wrong_entry", row.clone(), Bytes::new()))
                }
                false => {}
            }
            Ok(())
        };
        let (table, index) =
            if self.index.is_local() { (self.table, Some(self.index)) } else { (&**self.index.entries(), None) };
        let keys: Vec<_> = expected.iter().map(|(_, entry)| Bytes::from(entry.key.clone())).collect();
        self.fetch(Source { index, ..Source::rows(table, self.snapshot) }, &keys, judge).await?;
        Ok(Step { findings, entries: keys.len(), rest: found.rest })
    }

    async fn report(&self, findings: Vec<Finding>, repair: bool, outcome: &mut v1::Verification) -> Result<()> {
        let mend = |(_, row, stray): &Finding| (row.clone(), Mend { index: self.index.id().0, stray: stray.clone() });
        let mends: Vec<_> = findings.iter().filter(|_| repair).map(mend).collect();
        let mut results = self.host.mend(self.table, &mends).await?.into_iter();
        for (kind, row, _) in findings {
            let (table, index, result) = (self.table.name().to_owned(), self.index.spec().name.clone(), results.next());
            let hindrance = result.clone().and_then(Result::err).map(|error| format!("; it cannot be mended: {error}"));
            let (what, name) = (kind.replace('_', " "), name_row(self.table, &row));
            let summary = format!(
                "index {index} has a {what} for the row {name} of table {table}{}",
                hindrance.unwrap_or_default()
            );
            let (key, repaired) = (encode_all(self.table.decode_key_prefix(&row)), result.is_some_and(|it| it.is_ok()));
            super::note(
                outcome,
                v1::Difference { kind: kind.to_owned(), table, index, key, repaired, summary, ..Default::default() },
            );
        }
        Ok(())
    }
}
