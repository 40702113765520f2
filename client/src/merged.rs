//! Gets, puts and deletes, alone and as the parts of a batch.

use futures::future::join_all;
use prost::Message;
use withy_model::{GroupId, Result};
use withy_proto::v1::{self, kv_client::KvClient, write::Kind};

use crate::Client;
use crate::kv::optional;
use crate::lanes::{Call, Lanes};
use crate::retry::{Aim, Effect, is_passing, method, new_request_id};
use crate::rows::check_size;

/// A larger call gains nothing from company, and would make the others wait.
const SMALL_BYTES: usize = 8 << 10;

pub(crate) enum Change {
    Put(v1::PutRequest),
    Delete(v1::DeleteRequest),
}

impl Call for v1::GetRequest {
    type Reply = Option<v1::GetResponse>;

    fn lanes(client: &Client) -> &Lanes<Self> {
        &client.shared.gets
    }

    fn is_plain(&self) -> bool {
        self.key_values.is_empty()
    }

    fn is_small(&self) -> bool {
        self.encoded_len() <= SMALL_BYTES
    }

    async fn send_alone(self, client: &Client, aim: Aim) -> Result<Self::Reply> {
        check_size(&self)?;
        optional(client.call(aim, Effect::Reads, self, method!(KvClient::get)).await)
    }

    async fn send_together(calls: Vec<Self>, client: &Client, group: GroupId) -> Vec<Result<Self::Reply>> {
        let mut request = v1::BatchGetRequest { table: calls[0].table.clone(), ..Default::default() };
        for call in &calls {
            match call.is_plain() {
                true => request.keys.push(call.key.clone()),
                false => request.row_keys.push(v1::Key { values: call.key_values.clone() }),
            }
        }
        match client.call(Aim::Near(group), Effect::Reads, request, method!(KvClient::batch_get)).await {
            Ok(reply) => reply.results.into_iter().map(|row| Ok(Some(row).filter(|row| row.version != 0))).collect(),
            Err(error) if is_passing(error.reason) => vec![Err(error); calls.len()],
            // The rows may be too large together, and one call's refusal must not become another's.
            Err(_) => join_all(calls.into_iter().map(|call| call.send_alone(client, Aim::Direct(group)))).await,
        }
    }
}

impl Call for Change {
    /// The version is 0 for a delete that found no row.
    type Reply = v1::WriteResult;

    fn lanes(client: &Client) -> &Lanes<Self> {
        &client.shared.changes
    }

    fn is_plain(&self) -> bool {
        match self {
            Self::Put(put) => put.row.is_none(),
            Self::Delete(delete) => delete.key_values.is_empty(),
        }
    }

    fn is_small(&self) -> bool {
        match self {
            Self::Put(put) => put.encoded_len() <= SMALL_BYTES,
            Self::Delete(delete) => delete.encoded_len() <= SMALL_BYTES,
        }
    }

    async fn send_alone(self, client: &Client, aim: Aim) -> Result<Self::Reply> {
        let request_id = new_request_id();
        let (version, row) = match self {
            Self::Put(put) => {
                let request = v1::PutRequest { request_id, ..put };
                check_size(&request)?;
                let reply = client.call(aim, Effect::Writes, request, method!(KvClient::put)).await?;
                (reply.version, reply.row)
            }
            Self::Delete(delete) => {
                let request = v1::DeleteRequest { request_id, ..delete };
                check_size(&request)?;
                (client.call(aim, Effect::Writes, request, method!(KvClient::delete)).await?.deleted.into(), None)
            }
        };
        Ok(v1::WriteResult { version, row, failure: None })
    }

    async fn send_together(calls: Vec<Self>, client: &Client, group: GroupId) -> Vec<Result<Self::Reply>> {
        let mut request = v1::BatchWriteRequest { return_rows: !calls[0].is_plain(), ..Default::default() };
        for mut call in calls {
            let (Self::Put(v1::PutRequest { table, .. }) | Self::Delete(v1::DeleteRequest { table, .. })) = &mut call;
            request.table = std::mem::take(table);
            let kind = match call {
                Self::Put(put) => Kind::Put(put),
                Self::Delete(delete) => Kind::Delete(delete),
            };
            request.writes.push(v1::Write { kind: Some(kind) });
        }
        client.send_batch(Some(group), request).await
    }
}
