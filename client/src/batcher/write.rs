//! Puts and deletes, sent alone or as one `BatchWrite`.

use std::mem;

use prost::Message;
use withy_model::Result;
use withy_proto::v1::{self, kv_client::KvClient, write::Kind};

use super::queues::Call;
use super::send_batch;
use crate::connection::{Connection, check_size, method, new_request_id};
use crate::retry::Effect;
use crate::routing::Destination;

/// A write that can be batched. It has no request id until it is sent, since a batch has one id for
/// all of its writes.
pub(crate) enum Mutation {
    Put(v1::PutRequest),
    Delete(v1::DeleteRequest),
}

impl Call for Mutation {
    type Reply = v1::WriteResult;

    fn is_plain(&self) -> bool {
        match self {
            Self::Put(put) => put.row.is_none(),
            Self::Delete(delete) => delete.key_values.is_empty(),
        }
    }

    fn size_bytes(&self) -> usize {
        match self {
            Self::Put(put) => put.encoded_len(),
            Self::Delete(delete) => delete.encoded_len(),
        }
    }

    async fn send_alone(
        self,
        connection: &Connection,
        destination: Destination,
    ) -> Result<Self::Reply> {
        let request_id = new_request_id();
        match self {
            Self::Put(put) => {
                let request = v1::PutRequest { request_id, ..put };
                check_size(&request)?;
                let reply = connection
                    .call(destination, Effect::Writes, request, method!(KvClient::put))
                    .await?;
                Ok(v1::WriteResult {
                    version: reply.version,
                    row: reply.row,
                    failure: None,
                })
            }
            Self::Delete(delete) => {
                let request = v1::DeleteRequest {
                    request_id,
                    ..delete
                };
                check_size(&request)?;
                let reply = connection
                    .call(
                        destination,
                        Effect::Writes,
                        request,
                        method!(KvClient::delete),
                    )
                    .await?;
                Ok(v1::WriteResult {
                    version: u64::from(reply.deleted),
                    row: None,
                    failure: None,
                })
            }
        }
    }

    async fn send_together(
        calls: Vec<Self>,
        connection: &Connection,
        destination: Destination,
    ) -> Vec<Result<Self::Reply>> {
        let mut request = v1::BatchWriteRequest {
            return_rows: !calls[0].is_plain(),
            ..Default::default()
        };
        for call in calls {
            // The batch names the table, and its writes do not.
            let kind = match call {
                Self::Put(mut put) => {
                    request.table = mem::take(&mut put.table);
                    Kind::Put(put)
                }
                Self::Delete(mut delete) => {
                    request.table = mem::take(&mut delete.table);
                    Kind::Delete(delete)
                }
            };
            request.writes.push(v1::Write { kind: Some(kind) });
        }
        send_batch(connection, destination.for_batch(), request).await
    }
}
