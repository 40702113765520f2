//! The service `Kv`: reads and writes of rows.

use std::mem::take;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status};
use withy_model::{ClusterId, Error, Reason, Result, TableId, limits};
use withy_proto::v1::{self, kv_server::Kv, write::Kind};
use withy_proto::{WatchResponse, decode_duration, stale_route, status_of};

use super::busy::ReadsUnderWay;
use super::encode::{self, PageEncoder};
use super::metadata::{open, open_routable, request_key, staleness};
use super::{Reply, decode, reply, watch};
use crate::cluster::RequestKey;
use crate::gateway::get::Got;
use crate::gateway::snapshots;
use crate::gateway::write::{self, WriteRequest};
use crate::gateway::{
    Action, Gateway, Key, Operation, RowInput, ScanRequest, find, get, load, scan, txn,
};
use crate::locks::{LockRequest, Locks};
use crate::routing::RetryState;
use crate::server::Guard;
use crate::watch::Watches;

#[derive(Clone)]
pub(crate) struct KvService {
    pub cluster: ClusterId,
    pub gateway: Arc<Gateway>,
    pub watches: Arc<Watches>,
    pub locks: Arc<Locks>,
    /// It has admitted each call. The pages of a stream come later, so each asks it again.
    pub guard: Guard,
    pub reads: Arc<ReadsUnderWay>,
}

fn check_count(count: usize) -> Result<()> {
    let most = limits::BATCH_ROWS;
    if count > most {
        return Err(Error::limit(format!(
            "the batch has {count} rows, over the limit of {most}"
        )));
    }
    Ok(())
}

/// As `status_of`, and tells a client that does its own routing where to go.
fn status_with_redirect(error: Error, retry: &RetryState) -> Status {
    match retry.redirect {
        Some((group, leader)) if error.reason == Reason::StaleRoute => {
            stale_route(group, Some(leader))
        }
        _ => status_of(error),
    }
}

impl KvService {
    async fn read(
        &self,
        table: &str,
        keys: &[Key],
        retry: &mut RetryState,
    ) -> Result<Vec<v1::GetResponse>> {
        let Got { table, rows, .. } = get::get(&self.gateway, table, keys, retry).await?;
        let encode = |(key, row)| encode::found(&table, matches!(key, &Key::Plain(_)), row);
        keys.iter().zip(&rows).map(encode).collect()
    }

    /// A single write is a batch of one.
    async fn write_one(
        &self,
        table: String,
        key: RequestKey,
        write: Kind,
        mut retry: RetryState,
    ) -> Result<v1::WriteResult, Status> {
        let write = decode::write(Some(write), key.id);
        let is_plain_put = matches!(
            write,
            Ok(Operation {
                action: Action::Put(RowInput::Plain { .. }),
                ..
            })
        );
        let request = WriteRequest {
            key,
            table: &table,
            writes: &[write],
            column_names: &[],
            returns_rows: !is_plain_put,
            hidden_table: None,
        };
        let written = write::write(&self.gateway, &request, &mut retry).await;
        let result =
            written.and_then(|mut it| encode::write_result(&it.table, it.results.swap_remove(0)?));
        result.map_err(|error| status_with_redirect(error, &retry))
    }

    async fn scan_page(
        &self,
        request: &ScanRequest,
        compact: bool,
        retry: &mut RetryState,
    ) -> Result<v1::ScanResponse> {
        let mut page = PageEncoder::new(compact);
        let end = scan::scan(&self.gateway, request, &mut page, retry).await?;
        Ok(page.finish(end))
    }
}

#[tonic::async_trait]
impl Kv for KvService {
    async fn get(&self, request: Request<v1::GetRequest>) -> Reply<v1::GetResponse> {
        let (request, mut retry) = open_routable(request);
        retry.staleness = staleness(request.max_staleness)?;
        let read = self.reads.begin();
        let keys = [decode::key(request.key, request.key_values).map_err(status_of)?];
        let rows = self.read(&request.table, &keys, &mut retry).await;
        let mut rows = rows.map_err(|error| status_with_redirect(error, &retry))?;
        let row = rows.pop().filter(|row| row.version != 0);
        let missing = || Error::new(Reason::RowNotFound, "there is no row with that key");
        read.end(reply(row.ok_or_else(missing)))
    }

    async fn batch_get(
        &self,
        request: Request<v1::BatchGetRequest>,
    ) -> Reply<v1::BatchGetResponse> {
        let (request, mut retry) = open(request);
        retry.staleness = staleness(request.max_staleness)?;
        let read = self.reads.begin();
        if !request.keys.is_empty() && !request.row_keys.is_empty() {
            return reply(Err(Error::invalid("give either keys or row_keys")));
        }
        check_count(request.keys.len() + request.row_keys.len()).map_err(status_of)?;
        let mut keys: Vec<_> = request.keys.into_iter().map(Key::Plain).collect();
        for key in request.row_keys {
            keys.push(decode::key(Vec::new(), key.values).map_err(status_of)?);
        }
        let results = self.read(&request.table, &keys, &mut retry).await;
        read.end(reply(
            results.map(|results| v1::BatchGetResponse { results }),
        ))
    }

    async fn put(&self, request: Request<v1::PutRequest>) -> Reply<v1::PutResponse> {
        let (mut put, retry) = open_routable(request);
        let key = request_key(&take(&mut put.request_id), &put)?;
        let result = self
            .write_one(take(&mut put.table), key, Kind::Put(put), retry)
            .await?;
        Ok(Response::new(v1::PutResponse {
            version: result.version,
            row: result.row,
        }))
    }

    async fn delete(&self, request: Request<v1::DeleteRequest>) -> Reply<v1::DeleteResponse> {
        let (mut delete, retry) = open_routable(request);
        let key = request_key(&take(&mut delete.request_id), &delete)?;
        let result = self
            .write_one(take(&mut delete.table), key, Kind::Delete(delete), retry)
            .await?;
        Ok(Response::new(v1::DeleteResponse {
            deleted: result.version != 0,
        }))
    }

    async fn update(&self, request: Request<v1::UpdateRequest>) -> Reply<v1::UpdateResponse> {
        let (mut update, retry) = open_routable(request);
        let key = request_key(&take(&mut update.request_id), &update)?;
        let result = self
            .write_one(take(&mut update.table), key, Kind::Update(update), retry)
            .await?;
        Ok(Response::new(v1::UpdateResponse { row: result.row }))
    }

    async fn batch_write(
        &self,
        request: Request<v1::BatchWriteRequest>,
    ) -> Reply<v1::BatchWriteResponse> {
        let (batch, mut retry) = open(request);
        check_count(batch.writes.len()).map_err(status_of)?;
        let key = request_key(&batch.request_id, &batch)?;
        let decode = |write| decode::batched_write(write, &batch.table, key.id);
        let writes: Vec<_> = batch.writes.into_iter().map(decode).collect();
        let request = WriteRequest {
            key,
            table: &batch.table,
            writes: &writes,
            column_names: &batch.column_names,
            returns_rows: batch.return_rows,
            hidden_table: batch.hidden_table_id.map(TableId),
        };
        let written = write::write(&self.gateway, &request, &mut retry).await;
        reply(written.map(|written| encode::batch(&writes, written)))
    }

    async fn load_block(
        &self,
        request: Request<v1::LoadBlockRequest>,
    ) -> Reply<v1::LoadBlockResponse> {
        let (request, mut retry) = open(request);
        let id = TableId(request.hidden_table_id);
        let rows = request.rows.into();
        let loaded = load::load_block(&self.gateway, &request.table, id, rows, &mut retry).await;
        reply(loaded.map(|()| v1::LoadBlockResponse {}))
    }

    async fn txn(&self, request: Request<v1::TxnRequest>) -> Reply<v1::TxnResponse> {
        let (request, mut retry) = open(request);
        let conditions = request.conditions.len();
        let count = conditions + request.operations.len();
        let most = limits::BATCH_ROWS;
        if count > most {
            return reply(Err(Error::limit(format!(
                "the transaction has {count} parts, over the limit of {most}"
            ))));
        }
        let key = request_key(&request.request_id, &request)?;
        let operations = decode::transaction(request, key.id).map_err(status_of)?;
        let outcome = txn::transact(&self.gateway, key, &operations, &mut retry).await;
        reply(outcome.and_then(|outcome| encode::transaction(&operations, conditions, outcome)))
    }

    async fn scan(&self, request: Request<v1::ScanRequest>) -> Reply<v1::ScanResponse> {
        let (request, mut retry) = open(request);
        retry.staleness = staleness(request.max_staleness)?;
        let read = self.reads.begin();
        let compact = request.compact;
        let request = decode::scan(request).map_err(status_of)?;
        read.end(reply(self.scan_page(&request, compact, &mut retry).await))
    }

    type StreamScanStream = BoxStream<'static, Result<v1::ScanResponse, Status>>;

    /// A page is read only when the client has taken the one before.
    async fn stream_scan(
        &self,
        request: Request<v1::ScanRequest>,
    ) -> Reply<Self::StreamScanStream> {
        let (request, mut caller) = open(request);
        caller.staleness = staleness(request.max_staleness)?;
        let compact = request.compact;
        let first = (self.clone(), decode::scan(request), caller);
        let pages = stream::try_unfold(Some(first), move |state| async move {
            let Some((service, request, caller)) = state else {
                return Ok(None);
            };
            let mut request = request.map_err(status_of)?;
            let _memory = service.guard.admit_page().await?;
            let mut retry = RetryState::default();
            retry.rights = caller.rights;
            retry.staleness = caller.staleness;
            retry.held_keys = caller.held_keys;
            let page = service.scan_page(&request, compact, &mut retry).await;
            let page = page.map_err(status_of)?;
            request.page_token.clone_from(&page.next_page_token);
            let next = (!request.page_token.is_empty()).then_some((service, Ok(request), retry));
            Ok(Some((page, next)))
        });
        Ok(Response::new(pages.boxed()))
    }

    async fn find(&self, request: Request<v1::FindRequest>) -> Reply<v1::ScanResponse> {
        let (v1::FindRequest { index, scan }, mut retry) = open(request);
        let scan = scan.unwrap_or_default();
        retry.staleness = staleness(scan.max_staleness)?;
        let read = self.reads.begin();
        let mut page = PageEncoder::new(scan.compact);
        let request = decode::scan(scan).map_err(status_of)?;
        let end = find::find(&self.gateway, &index, &request, &mut page, &mut retry).await;
        read.end(reply(end.map(|end| page.finish(end))))
    }

    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let (request, mut retry) = open(request);
        let request = watch::request(request, self.cluster).map_err(status_of)?;
        let watcher = self.watches.open(request, &mut retry).await;
        reply(watcher.map(|watcher| watch::responses(watcher, self.cluster)))
    }

    async fn lock(&self, request: Request<v1::LockRequest>) -> Reply<v1::LockResponse> {
        let (request, mut retry) = open(request);
        let ttl = request.ttl.map(|it| decode_duration("a time to live", it));
        let request = LockRequest {
            key: request_key(&request.request_id, &request)?,
            ttl: ttl.transpose().map_err(status_of)?,
            fence: (request.fence != 0).then_some(request.fence),
            waits: request.wait,
            name: request.name,
        };
        let place = self.locks.lock(&request, &mut retry).await;
        reply(place.map(|(fence, held)| v1::LockResponse { fence, held }))
    }

    async fn unlock(&self, request: Request<v1::UnlockRequest>) -> Reply<v1::UnlockResponse> {
        let (request, mut retry) = open(request);
        let unlocked = self.locks.unlock(&request.name, request.fence, &mut retry);
        reply(unlocked.await.map(|()| v1::UnlockResponse {}))
    }

    async fn open_snapshot(
        &self,
        request: Request<v1::OpenSnapshotRequest>,
    ) -> Reply<v1::Snapshot> {
        let (request, mut retry) = open(request);
        let lease = decode::lease(request.lease_seconds).map_err(status_of)?;
        let opened = snapshots::open_tables(&self.gateway, &request.tables, lease, &mut retry);
        reply(opened.await.map(|snapshot| v1::Snapshot {
            id: snapshot.to_text(),
            lease_seconds: snapshot.lease.as_secs() as u32,
        }))
    }

    async fn renew_snapshot(&self, request: Request<v1::Snapshot>) -> Reply<v1::Snapshot> {
        let (message, mut retry) = open(request);
        let snapshot = decode::snapshot(&message).map_err(status_of)?;
        let renewed = snapshots::renew_from_any_node(&self.gateway, &snapshot, &mut retry).await;
        reply(renewed.map(|()| message))
    }

    async fn close_snapshot(
        &self,
        request: Request<v1::Snapshot>,
    ) -> Reply<v1::CloseSnapshotResponse> {
        let (message, mut retry) = open(request);
        let snapshot = decode::snapshot(&message).map_err(status_of)?;
        let closed = snapshots::close(&self.gateway, &snapshot, &mut retry).await;
        reply(closed.map(|()| v1::CloseSnapshotResponse {}))
    }
}
