//! Comparing an index with its table, in both directions, at one snapshot and a page at a time.
//!
//! A repair goes by each row as it is at that moment, not at the snapshot, so it is safe beside
//! writers.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use withy_indexer::{Entry, entry_of, name_row, owner_of};
use withy_model::{Error, Index, KeyRange, Result, SnapshotId, Table, TableId, stored};
use withy_proto::peer::Position;
use withy_proto::store::{Pair, RepairEntry};
use withy_proto::{encode_all, v1};

use super::{Verifier, add_difference};
use crate::gateway::get::{Source, fetch_some};
use crate::gateway::scanner::ScanPlan;
use crate::gateway::snapshots::{self, Snapshot};
use crate::gateway::{Gateway, write};
use crate::routing::{AttemptError, RetryState, retry};

const PAGE_ROWS: usize = 2_000;
/// How often the snapshot's lease is renewed.
const RENEWAL: Duration = Duration::from_secs(15);

/// Which side is scanned. The other is read by key.
#[derive(Clone, Copy)]
enum Pass {
    Entries,
    Rows,
}

/// How an index differs from its table, for one row.
enum Defect {
    /// The row has no entry.
    Missing,
    /// The row's entry holds other values than the row.
    Wrong,
    /// An entry with this key points to the row, which should have no such entry.
    Stray(Bytes),
}

impl Defect {
    /// As in `v1::Difference`.
    fn kind(&self) -> &'static str {
        match self {
            Self::Missing => "missing_entry",
            Self::Wrong => "wrong_entry",
            Self::Stray(_) => "stray_entry",
        }
    }
}

struct Finding {
    /// The key of the row.
    row: Bytes,
    defect: Defect,
}

/// What one page showed.
struct Page {
    findings: Vec<Finding>,
    /// The entries that its rows should have. A page of entries counts none.
    expected_entries: usize,
    /// Where the next page begins.
    rest: Option<Position>,
}

/// Compares one index of `table`, and adds what differs to `outcome`.
pub(super) async fn compare(
    verifier: &Verifier,
    table: &str,
    index: TableId,
    repair: bool,
    outcome: &mut v1::Verification,
) -> Result<()> {
    let gateway = &verifier.gateway;
    let tables = [table.to_owned()];
    let lease = snapshots::DEFAULT_LEASE;
    let snapshot =
        snapshots::open_tables(gateway, &tables, lease, &mut RetryState::default()).await?;
    let compared = compare_at(verifier, &snapshot, index, repair, outcome).await;
    snapshots::close(gateway, &snapshot, &mut RetryState::default())
        .await
        .ok();
    compared
}

async fn compare_at(
    verifier: &Verifier,
    snapshot: &Snapshot,
    id: TableId,
    repair: bool,
    outcome: &mut v1::Verification,
) -> Result<()> {
    let gateway = &verifier.gateway;
    let mut renewed = Instant::now();
    // Stray entries go first, since one may hold the unique values that a missing entry needs.
    for pass in [Pass::Entries, Pass::Rows] {
        let mut position = Some(Position::default());
        while let Some(start) = position {
            if renewed.elapsed() > RENEWAL {
                snapshots::renew(gateway, snapshot, &mut RetryState::default()).await?;
                renewed = Instant::now();
            }
            let mut state = RetryState::default();
            let deadline = state.deadline;
            let page = retry!(state, async {
                let view = verifier.meta.view();
                let Some((table, index)) = view.index_with_id(id) else {
                    return Ok(None);
                };
                let comparison = Comparison {
                    gateway,
                    table,
                    index,
                    snapshot: snapshot.id,
                    deadline,
                };
                let page = match pass {
                    Pass::Entries => comparison.page_of_entries(start.clone()).await?,
                    Pass::Rows => comparison.page_of_rows(start.clone()).await?,
                };
                comparison.record(&page.findings, repair, outcome).await?;
                Ok::<_, AttemptError>(Some(page))
            })?;
            // An index that was dropped meanwhile has nothing left to differ.
            let Some(page) = page else { return Ok(()) };
            outcome.entries += page.expected_entries as u64;
            position = page.rest;
        }
    }
    Ok(())
}

/// One attempt at one page.
struct Comparison<'a> {
    gateway: &'a Gateway,
    table: &'a Table,
    index: &'a Index,
    snapshot: SnapshotId,
    deadline: Instant,
}

impl Comparison<'_> {
    /// Finds the entries that their rows should not have.
    async fn page_of_entries(&self, start: Position) -> Result<Page, AttemptError> {
        let snapshot = Some(self.snapshot);
        let plan = ScanPlan::of_index(self.table, self.index, KeyRange::default(), snapshot);
        let found = plan
            .read_page(self.gateway, Some(start), PAGE_ROWS, self.deadline)
            .await?;
        let mut row_keys = Vec::new();
        for entry in &found.rows {
            let (_, body) = stored::split(&entry.value)?;
            row_keys.push(Bytes::from(owner_of(self.index, &entry.key, body)?));
        }
        let mut findings = Vec::new();
        let check = |position: usize, stored_row: &[u8]| {
            let row = &row_keys[position];
            let entry_key = &found.rows[position].key;
            let expected = self.expected_entry(row, stored_row)?;
            if expected.is_none_or(|entry| entry.key != *entry_key) {
                findings.push(Finding {
                    row: row.clone(),
                    defect: Defect::Stray(entry_key.clone()),
                });
            }
            Ok(())
        };
        self.fetch(Source::rows(self.table, snapshot), &row_keys, check)
            .await?;
        Ok(Page {
            findings,
            expected_entries: 0,
            rest: found.rest,
        })
    }

    /// Finds the rows whose entries are missing or hold other values.
    async fn page_of_rows(&self, start: Position) -> Result<Page, AttemptError> {
        let mut plan = ScanPlan::in_any_order(self.table, KeyRange::default(), Some(self.snapshot));
        let needed = self.index.copied().iter().chain(self.index.inputs());
        let outside_key = needed.filter(|it| !self.table.key().contains(it));
        plan.call.columns = std::collections::BTreeSet::from_iter(outside_key.map(|&it| it as u32))
            .into_iter()
            .collect();
        let found = plan
            .read_page(self.gateway, Some(start), PAGE_ROWS, self.deadline)
            .await?;
        let mut entry_keys = Vec::new();
        let mut expected = Vec::new();
        for row in &found.rows {
            if let Some(entry) = self.expected_entry(&row.key, &row.value)? {
                entry_keys.push(Bytes::from(entry.key));
                expected.push((row.key.clone(), entry.body));
            }
        }
        let mut findings = Vec::new();
        let check = |position: usize, stored_entry: &[u8]| {
            let (row, body) = &expected[position];
            if let Some(defect) = defect_of(stored_entry, body)? {
                findings.push(Finding {
                    row: row.clone(),
                    defect,
                });
            }
            Ok(())
        };
        self.fetch(self.entries(), &entry_keys, check).await?;
        Ok(Page {
            findings,
            expected_entries: entry_keys.len(),
            rest: found.rest,
        })
    }

    /// Where the index's entries are read from.
    fn entries(&self) -> Source<'_> {
        let snapshot = Some(self.snapshot);
        if self.index.is_local() {
            Source {
                index: Some(self.index),
                ..Source::rows(self.table, snapshot)
            }
        } else {
            Source::rows(self.index.entries(), snapshot)
        }
    }

    /// The entry that a row should have. `stored_row` is empty if there is no row.
    fn expected_entry(&self, key: &[u8], stored_row: &[u8]) -> Result<Option<Entry>> {
        if stored_row.is_empty() {
            return Ok(None);
        }
        let (_, body) = stored::split(stored_row)?;
        let row = self.table.decode_row(key, body)?;
        Ok(entry_of(self.index, key, &row))
    }

    /// Reads `keys`, as many at a time as fit in a reply. `check` gets the position of each, and
    /// what is stored under it, which is empty if nothing is.
    async fn fetch(
        &self,
        source: Source<'_>,
        keys: &[Bytes],
        mut check: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<(), AttemptError> {
        let mut done = 0;
        while done < keys.len() {
            let mut rows = Vec::new();
            for key in &keys[done..] {
                rows.push(Pair {
                    key: key.clone(),
                    ..Pair::default()
                });
            }
            let mut served = BTreeMap::new();
            fetch_some(self.gateway, source, &mut rows, &mut served, self.deadline).await?;
            for row in &rows {
                check(done, &row.value)?;
                done += 1;
            }
        }
        Ok(())
    }

    /// Adds the findings to `outcome`, after repairing them if that was asked for.
    async fn record(
        &self,
        findings: &[Finding],
        repair: bool,
        outcome: &mut v1::Verification,
    ) -> Result<()> {
        let mut repairs = Vec::new();
        if repair {
            for finding in findings {
                repairs.push((finding.row.clone(), self.repair_of(&finding.defect)));
            }
        }
        let results = write::repair_entries(self.gateway, self.table, &repairs).await?;
        for (position, finding) in findings.iter().enumerate() {
            let result = results.get(position);
            let mut difference = self.describe(finding, result.and_then(|it| it.as_ref().err()));
            difference.repaired = result.is_some_and(|it| it.is_ok());
            add_difference(outcome, difference);
        }
        Ok(())
    }

    fn repair_of(&self, defect: &Defect) -> RepairEntry {
        let stray = match defect {
            Defect::Stray(key) => key.clone(),
            Defect::Missing | Defect::Wrong => Bytes::new(),
        };
        RepairEntry {
            index: self.index.id().0,
            stray,
        }
    }

    fn describe(&self, finding: &Finding, repair_error: Option<&Error>) -> v1::Difference {
        let kind = finding.defect.kind();
        let table = self.table.name().to_owned();
        let index = self.index.spec().name.clone();
        let what = kind.replace('_', " ");
        let name = name_row(self.table, &finding.row);
        let unrepaired = repair_error.map(|error| format!("; it cannot be mended: {error}"));
        let summary = format!(
            "index {index} has a {what} for the row {name} of table {table}{}",
            unrepaired.unwrap_or_default()
        );
        v1::Difference {
            kind: kind.to_owned(),
            table,
            index,
            key: encode_all(self.table.decode_key_prefix(&finding.row)),
            summary,
            ..v1::Difference::default()
        }
    }
}

/// Compares what is stored under an entry's key with the body that it should have.
fn defect_of(stored_entry: &[u8], expected_body: &[u8]) -> Result<Option<Defect>> {
    if stored_entry.is_empty() {
        return Ok(Some(Defect::Missing));
    }
    let (_, body) = stored::split(stored_entry)?;
    Ok((body != expected_body).then_some(Defect::Wrong))
}
