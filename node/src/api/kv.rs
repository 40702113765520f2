//! The service `Kv`.

use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status};
use withy_model::{Error, Reason, Result, Table, TableId, limits};
use withy_proto::status_of;
use withy_proto::store::Answer;
use withy_proto::v1::{self, kv_server::Kv, write::Kind};

use super::attempts_of;
use super::budget::Budget;
use crate::gateway::{Attempts, Key, Writes, found, named_row, new_snapshot_id};
use crate::host::Host;
use crate::request_key::RequestKey;

type Reply<T> = Result<Response<T>, Status>;

/// The guard admits each call. The pages of a stream come later, so each asks the budget itself.
pub(super) struct KvApi(pub Arc<Host>, pub Arc<Budget>);

fn check_count(count: usize) -> Result<()> {
    match count {
        ..=limits::BATCH_ROWS => Ok(()),
        _ => Err(Error::limit(format!("the batch has {count} rows, over the limit of {}", limits::BATCH_ROWS))),
    }
}

fn stored_row(table: &Table, answer: &Answer) -> Result<Option<v1::Row>> {
    answer.row.as_ref().map(|row| named_row(table, row)).transpose()
}

/// Takes the rows off the answers to updates, from the one that passes the limit on. Those of puts came in the request.
///
/// Each write stands by itself and is applied by now, so none can be refused for the size of the others' rows.
fn limit_updated_rows(writes: &[v1::Write], results: &mut [Result<Answer>]) {
    let mut bytes = 0;
    for (write, result) in writes.iter().zip(results) {
        if let (Some(Kind::Update(_)), Ok(answer)) = (&write.kind, result) {
            bytes += answer.row.as_ref().map_or(0, |row| row.value.len());
            if bytes > limits::REQUEST_BYTES {
                answer.row = None;
            }
        }
    }
}

impl KvApi {
    async fn read(&self, table: &str, keys: &[Key<'_>], attempts: &mut Attempts) -> Result<Vec<v1::GetResponse>> {
        check_count(keys.len())?;
        let (table, rows) = self.0.get(table, keys, attempts).await?;
        keys.iter().zip(&rows).map(|(&key, row)| found(&table, key.values.is_empty(), row)).collect()
    }

    async fn write_one(
        &self,
        table: String,
        key: RequestKey,
        kind: Kind,
        mut attempts: Attempts,
    ) -> Result<(Arc<Table>, Answer), Status> {
        let returns_rows = !matches!(kind, Kind::Put(v1::PutRequest { row: None, .. }));
        let writes = &[v1::Write { kind: Some(kind) }];
        let writes = Writes { key, table: &table, writes, column_names: &[], returns_rows };
        let written = self.0.write(&writes, None, &mut attempts).await;
        written
            .and_then(|(table, mut results)| Ok((table, results.swap_remove(0)?)))
            .map_err(|error| attempts.status(error))
    }
}

/// Takes a single write apart: its table and id belong to the request.
macro_rules! write_one {
    ($api:expr, $request:expr, $kind:path) => {{
        let (attempts, mut write) = (attempts_of(&$request), $request.into_inner());
        let id = std::mem::take(&mut write.request_id);
        let key = RequestKey::new(&id, &write).map_err(status_of)?;
        let table = std::mem::take(&mut write.table);
        $api.write_one(table, key, $kind(write), attempts).await?
    }};
}

#[tonic::async_trait]
impl Kv for KvApi {
    async fn get(&self, request: Request<v1::GetRequest>) -> Reply<v1::GetResponse> {
        let (mut attempts, request) = (attempts_of(&request), request.into_inner());
        let key = Key { plain: &request.key, values: &request.key_values };
        let mut rows =
            self.read(&request.table, &[key], &mut attempts).await.map_err(|error| attempts.status(error))?;
        let missing = || status_of(Error::new(Reason::RowNotFound, "there is no row with that key"));
        rows.pop().filter(|row| row.version != 0).map(Response::new).ok_or_else(missing)
    }

    async fn batch_get(&self, request: Request<v1::BatchGetRequest>) -> Reply<v1::BatchGetResponse> {
        let (mut attempts, request) = (attempts_of(&request), request.into_inner());
        attempts.direct = false;
        if !request.keys.is_empty() && !request.row_keys.is_empty() {
            return Err(status_of(Error::invalid("give either keys or row_keys")));
        }
        let plain = request.keys.iter().map(|key| Key { plain: key, values: &[] });
        let keys: Vec<_> =
            plain.chain(request.row_keys.iter().map(|key| Key { plain: &[], values: &key.values })).collect();
        let results = self.read(&request.table, &keys, &mut attempts).await.map_err(status_of)?;
        Ok(Response::new(v1::BatchGetResponse { results }))
    }

    async fn put(&self, request: Request<v1::PutRequest>) -> Reply<v1::PutResponse> {
        let (table, answer) = write_one!(self, request, Kind::Put);
        Ok(Response::new(v1::PutResponse {
            version: answer.tick,
            row: stored_row(&table, &answer).map_err(status_of)?,
        }))
    }

    async fn delete(&self, request: Request<v1::DeleteRequest>) -> Reply<v1::DeleteResponse> {
        let (_, answer) = write_one!(self, request, Kind::Delete);
        Ok(Response::new(v1::DeleteResponse { deleted: answer.tick != 0 }))
    }

    async fn update(&self, request: Request<v1::UpdateRequest>) -> Reply<v1::UpdateResponse> {
        let (table, answer) = write_one!(self, request, Kind::Update);
        Ok(Response::new(v1::UpdateResponse { row: stored_row(&table, &answer).map_err(status_of)? }))
    }

    async fn batch_write(&self, request: Request<v1::BatchWriteRequest>) -> Reply<v1::BatchWriteResponse> {
        let (mut attempts, request) = (attempts_of(&request), request.into_inner());
        attempts.direct = false;
        check_count(request.writes.len()).map_err(status_of)?;
        let key = RequestKey::new(&request.request_id, &request).map_err(status_of)?;
        let v1::BatchWriteRequest { table, writes, column_names, .. } = &request;
        let writes = Writes { key, table, writes, column_names, returns_rows: request.return_rows };
        let hidden = request.hidden_table_id.map(TableId);
        let (table, mut results) = self.0.write(&writes, hidden, &mut attempts).await.map_err(status_of)?;
        limit_updated_rows(&request.writes, &mut results);
        let result = |result: Result<Answer>| match result.and_then(|it| Ok((it.tick, stored_row(&table, &it)?))) {
            Ok((version, row)) => v1::WriteResult { version, row, failure: None },
            Err(error) => v1::WriteResult { failure: Some(error.into()), ..Default::default() },
        };
        Ok(Response::new(v1::BatchWriteResponse { results: results.into_iter().map(result).collect() }))
    }

    async fn scan(&self, request: Request<v1::ScanRequest>) -> Reply<v1::ScanResponse> {
        self.0.scan(request.get_ref(), &mut attempts_of(&request)).await.map(Response::new).map_err(status_of)
    }

    async fn find(&self, request: Request<v1::FindRequest>) -> Reply<v1::ScanResponse> {
        let (mut attempts, request) = (attempts_of(&request), request.into_inner());
        self.0
            .find(&request.index, &request.scan.unwrap_or_default(), &mut attempts)
            .await
            .map(Response::new)
            .map_err(status_of)
    }

    async fn txn(&self, request: Request<v1::TxnRequest>) -> Reply<v1::TxnResponse> {
        let (mut attempts, request) = (attempts_of(&request), request.into_inner());
        let (count, most) = (request.conditions.len() + request.operations.len(), limits::BATCH_ROWS);
        if count > most {
            return Err(status_of(Error::limit(format!(
                "the transaction has {count} parts, over the limit of {most}"
            ))));
        }
        self.0.transact(request, &mut attempts).await.map(Response::new).map_err(status_of)
    }

    async fn open_snapshot(&self, request: Request<v1::OpenSnapshotRequest>) -> Reply<v1::Snapshot> {
        self.0
            .open_snapshot(new_snapshot_id(), request.get_ref(), &mut attempts_of(&request))
            .await
            .map(Response::new)
            .map_err(status_of)
    }

    async fn renew_snapshot(&self, request: Request<v1::Snapshot>) -> Reply<v1::Snapshot> {
        self.0.renew_snapshot(request.get_ref(), &mut attempts_of(&request)).await.map_err(status_of)?;
        Ok(Response::new(request.into_inner()))
    }

    async fn close_snapshot(&self, request: Request<v1::Snapshot>) -> Reply<v1::CloseSnapshotResponse> {
        self.0.close_snapshot(request.get_ref(), &mut attempts_of(&request)).await.map_err(status_of)?;
        Ok(Response::new(v1::CloseSnapshotResponse {}))
    }

    type StreamScanStream = BoxStream<'static, Result<v1::ScanResponse, Status>>;

    /// A page is read only when the client has taken the one before.
    async fn stream_scan(&self, request: Request<v1::ScanRequest>) -> Reply<Self::StreamScanStream> {
        let first = (self.0.clone(), self.1.clone(), request.into_inner());
        let pages = stream::try_unfold(Some(first), |state| async move {
            let Some((host, budget, mut request)) = state else { return Ok(None) };
            let _permit = budget.admit_page().await?;
            let page = host.scan(&request, &mut Attempts::default()).await.map_err(status_of)?;
            request.page_token.clone_from(&page.next_page_token);
            Ok(Some((page, (!request.page_token.is_empty()).then_some((host, budget, request)))))
        });
        Ok(Response::new(pages.boxed()))
    }
}
