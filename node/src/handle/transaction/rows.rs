//! A transaction's reads of stored rows: by key, and by the term of a unique index.

use std::sync::Arc;

use super::reshaped;
use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use withy_indexer::owner_of;
use withy_model::{Index, KeyRange, Result, SnapshotId, Stage, Table, TableId, limits, stored};
use withy_proto::peer::Span;
use withy_proto::store::Pair;

use super::reads::Seen;
use crate::gateway::get::{Served, Source, fetch_some};
use crate::handle::HandleParts;
use crate::handle::cursor::Cursor;
use crate::routing::{RetryState, retry};

/// How many terms of a local index are looked up at once.
const LOOKUPS: usize = 32;

/// Stored rows, of which an absent one is empty.
pub(super) struct Fetched {
    /// The definition to decode them with.
    pub table: Arc<Table>,
    pub rows: Vec<Bytes>,
}

pub(super) fn seen(row: &[u8]) -> Seen {
    stored::split(row).map_or(Seen::Absent, |(version, _)| Seen::Version(version))
}

pub(super) fn body_of(row: &Bytes) -> Option<Bytes> {
    stored::split(row).ok().map(|(_, body)| row.slice_ref(body))
}

/// The rows with these keys, at a snapshot or else now. There must be some keys.
pub(super) async fn fetch(
    node: &HandleParts,
    table: TableId,
    keys: &[Bytes],
    snapshot: Option<SnapshotId>,
) -> Result<Fetched> {
    let mut rows = Vec::with_capacity(keys.len());
    loop {
        let mut state = RetryState::new(limits::CALL_TIME);
        let (table, pairs) = retry!(state, async {
            let table = node.gateway.table_with_id(table, &mut state).await?;
            if snapshot.is_none() && table.stage() == Stage::Retired {
                return Err(reshaped(&table).into());
            }
            let pair = |key: &Bytes| Pair {
                key: key.clone(),
                ..Pair::default()
            };
            let rest = keys[rows.len()..].iter().take(limits::BATCH_ROWS);
            let mut pairs: Vec<_> = rest.map(pair).collect();
            let source = Source {
                any_replica: snapshot.is_some(),
                ..Source::rows(&table, snapshot)
            };
            fetch_some(
                &node.gateway,
                source,
                &mut pairs,
                &mut Served::new(),
                state.deadline,
            )
            .await?;
            Ok((table, pairs))
        })?;
        rows.extend(pairs.into_iter().map(|pair| pair.value));
        if rows.len() == keys.len() {
            return Ok(Fetched { table, rows });
        }
    }
}

/// The key of the stored row that has each term of a unique index.
pub(super) async fn holders(
    node: &HandleParts,
    table: TableId,
    index: &Index,
    terms: &[KeyRange],
    snapshot: SnapshotId,
) -> Result<Vec<Option<Bytes>>> {
    if index.is_local() {
        let lookups: Vec<_> = terms
            .iter()
            .map(|term| local_holder(node, table, index, term, snapshot))
            .collect();
        return stream::iter(lookups).buffered(LOOKUPS).try_collect().await;
    }
    // The entry of a unique global index has no row's key after its term.
    let mut no_row = Vec::new();
    withy_model::key::encode_bytes(&[], &mut no_row);
    let whole_key = |term: &KeyRange| Bytes::from([&term.start[..], &no_row[..]].concat());
    let keys: Vec<_> = terms.iter().map(whole_key).collect();
    let entries = fetch(node, index.id(), &keys, Some(snapshot)).await?.rows;
    let owner = |(key, entry): (&Bytes, &Bytes)| {
        let owner = body_of(entry).map(|body| owner_of(index, key, &body));
        Ok(owner.transpose()?.map(Bytes::from))
    };
    keys.iter().zip(&entries).map(owner).collect()
}

async fn local_holder(
    node: &HandleParts,
    table: TableId,
    index: &Index,
    term: &KeyRange,
    snapshot: SnapshotId,
) -> Result<Option<Bytes>> {
    let span = Span {
        index: index.id().0,
        start: term.start.clone().into(),
        end: term.end.clone().map(Bytes::from),
        ..Span::default()
    };
    let mut cursor = Cursor::new(table, snapshot, span);
    while !cursor.is_done() {
        let mut page = Box::pin(cursor.next_page(&node.meta, &node.gateway, 2)).await?;
        if let Some(row) = page.pairs.pop() {
            return Ok(Some(row.key));
        }
    }
    Ok(None)
}
