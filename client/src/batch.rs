//! Many writes at once, sent to the leaders of their groups in parallel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;
use parking_lot::Mutex;
use prost::Message;
use tonic::Response;
use withy_model::{Error, GroupId, Reason, Result, Value, limits, packed};
use withy_proto::v1::{self, kv_client::KvClient, write::Kind};
use withy_proto::{error_of, status_of};

use crate::channel::never_sent;
use crate::retry::{Aim, Effect, is_passing, is_recorded, method, new_request_id};
use crate::rows::{check_size, key_of, named_row};
use crate::write::{delete_message, put_message};
use crate::{Client, TableClient, Write};

/// The size of a request, unless one write is larger.
const REQUEST_BYTES: usize = 2 << 20;

/// The writes of one request, with their places in the caller's list.
#[derive(Default)]
struct Part {
    places: Vec<usize>,
    writes: Vec<v1::Write>,
    bytes: usize,
}

impl TableClient {
    /// Applies any number of writes, each by itself and once. Returns for each the version that it took, which is 0
    /// for a delete that found no row.
    ///
    /// Writes to one key are applied in order. Rows that share their names are sent most compactly.
    pub async fn batch_write(&self, writes: Vec<Write>) -> Vec<Result<u64>> {
        self.send_writes(writes, None).await
    }

    /// [`Self::batch_write`] for the job that fills a [hidden table](crate::TableSpec::load).
    ///
    /// If the table was hidden when this handle was made, the writes are refused once it is published or dropped.
    pub async fn load(&self, writes: Vec<Write>) -> Vec<Result<u64>> {
        // Only a cluster that knows the field has hidden tables, so its level needs no check.
        self.send_writes(writes, self.table.is_hidden().then_some(self.table.id().0)).await
    }

    async fn send_writes(&self, writes: Vec<Write>, hidden_table_id: Option<u32>) -> Vec<Result<u64>> {
        let mut results = vec![Ok(0); writes.len()];
        let first_row = writes.iter().find_map(|write| if let Write::Put(row, _) = write { Some(row) } else { None });
        let names = first_row.map(|row| row.names().clone()).unwrap_or_default();
        let mut groups: Vec<_> = writes.iter().map(|write| self.group_of(write)).collect();
        // A write whose key only a node can work out may share it with any other, so then all go in one sequence.
        if groups.contains(&None) {
            groups.fill(None);
        }
        let mut parts: BTreeMap<Option<GroupId>, Vec<Part>> = BTreeMap::new();
        for (place, (write, group)) in writes.into_iter().zip(groups).enumerate() {
            match message(write, &names) {
                Ok(write) => add(parts.entry(group).or_default(), place, write),
                Err(error) => results[place] = Err(error),
            }
        }
        let sequences = parts.into_iter().map(async |(group, parts)| {
            let mut done = Vec::new();
            for Part { places, writes, .. } in parts {
                let request = v1::BatchWriteRequest {
                    table: self.name(),
                    writes,
                    column_names: names.to_vec(),
                    hidden_table_id,
                    ..Default::default()
                };
                done.extend(places.into_iter().zip(self.client.send_batch(group, request).await));
            }
            done
        });
        for (place, result) in join_all(sequences).await.into_iter().flatten() {
            results[place] = result.map(|written| written.version);
        }
        results
    }

    fn group_of(&self, write: &Write) -> Option<GroupId> {
        let key: Vec<Value> = match write {
            Write::Put(row, _) => key_of(&self.table, row)?,
            Write::Update(key, ..) | Write::Delete(key, _) => key.clone(),
        };
        match self.client.aim(&self.table, &self.table.encode_key(key).ok()?) {
            Aim::Direct(group) | Aim::Near(group) => Some(group),
            Aim::Any => None,
        }
    }
}

impl Client {
    /// Repeats the whole request while any of its writes lacks an answer. Its id keeps the others from a second effect.
    pub(crate) async fn send_batch(
        &self,
        group: Option<GroupId>,
        mut request: v1::BatchWriteRequest,
    ) -> Vec<Result<v1::WriteResult>> {
        let known: Mutex<Vec<Option<Result<v1::WriteResult>>>> = Mutex::new(vec![None; request.writes.len()]);
        request.request_id = new_request_id();
        let is_in_doubt = AtomicBool::new(false);
        let attempt = |channel, request| async {
            // It stays set if the attempt is given up.
            let was_in_doubt = is_in_doubt.swap(true, Ordering::Relaxed);
            let note = |is_unknown: bool| is_in_doubt.store(was_in_doubt || is_unknown, Ordering::Relaxed);
            let is_unknown = |error: &Error| error.reason == Reason::OutcomeUnknown;
            let reply: Response<v1::BatchWriteResponse> = method!(KvClient::batch_write)(channel, request)
                .await
                .inspect_err(|status| note(error_of(status).as_ref().map_or(!never_sent(status), is_unknown)))?;
            let mut known = known.lock();
            let mut pending: Option<Error> = None;
            for (slot, mut result) in known.iter_mut().zip(reply.into_inner().results) {
                match result.failure.take().map(Error::from) {
                    Some(_) if slot.is_some() => {}
                    Some(error) if is_passing(error.reason) || error.reason == Reason::DiskFull => {
                        pending = pending.filter(|worst| worst.reason == Reason::OutcomeUnknown).or(Some(error));
                    }
                    Some(error) if was_in_doubt && !is_recorded(error.reason) => {
                        let message = format!("an earlier attempt may or may not be applied; last: {error}");
                        *slot = Some(Err(Error::new(Reason::OutcomeUnknown, message)));
                    }
                    failure => *slot = Some(failure.map_or(Ok(result), Err)),
                }
            }
            note(pending.as_ref().is_some_and(is_unknown));
            pending.map_or(Ok(Response::new(())), |error| Err(status_of(error)))
        };
        let outcome = match check_size(&request) {
            Ok(()) => self.call(group.map_or(Aim::Any, Aim::Near), Effect::Writes, request, attempt).await,
            Err(error) => Err(error),
        };
        let unanswered = outcome.err().unwrap_or_else(|| Error::internal("a node's reply lacks a result"));
        known.into_inner().into_iter().map(|slot| slot.unwrap_or_else(|| Err(unanswered.clone()))).collect()
    }
}

fn message(write: Write, names: &Arc<[String]>) -> Result<v1::Write> {
    let kind = match write {
        Write::Put(row, condition) if Arc::ptr_eq(row.names(), names) || row.names() == names => {
            let packed_values = packed::pack(row.values());
            Kind::Put(put_message(v1::Row { packed_values, ..Default::default() }, condition))
        }
        Write::Put(row, condition) => Kind::Put(put_message(named_row(row)?, condition)),
        Write::Update(key, update, condition) => Kind::Update(update.into_message(key, condition)?),
        Write::Delete(key, condition) => Kind::Delete(delete_message(key, condition)),
    };
    Ok(v1::Write { kind: Some(kind) })
}

fn add(parts: &mut Vec<Part>, place: usize, write: v1::Write) {
    let bytes = write.encoded_len();
    if parts.last().is_none_or(|part| part.bytes + bytes > REQUEST_BYTES || part.writes.len() == limits::BATCH_ROWS) {
        parts.push(Part::default());
    }
    if let Some(part) = parts.last_mut() {
        part.bytes += bytes;
        part.places.push(place);
        part.writes.push(write);
    }
}
