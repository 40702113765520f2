//! Gets, sent alone or as one `BatchGet`.

use futures::future::join_all;
use prost::Message;
use withy_model::{Reason, Result};
use withy_proto::v1::{self, kv_client::KvClient};

use super::queues::Call;
use crate::connection::{Connection, check_size, method};
use crate::retry::{Effect, is_transient};
use crate::routing::Destination;

impl Call for v1::GetRequest {
    type Reply = Option<v1::GetResponse>;

    fn is_plain(&self) -> bool {
        self.key_values.is_empty()
    }

    fn size_bytes(&self) -> usize {
        self.encoded_len()
    }

    async fn send_alone(
        self,
        connection: &Connection,
        destination: Destination,
    ) -> Result<Self::Reply> {
        check_size(&self)?;
        let reply = connection
            .call(destination, Effect::Reads, self, method!(KvClient::get))
            .await;
        match reply {
            Err(error) if error.reason == Reason::RowNotFound => Ok(None),
            other => other.map(Some),
        }
    }

    async fn send_together(
        calls: Vec<Self>,
        connection: &Connection,
        destination: Destination,
    ) -> Vec<Result<Self::Reply>> {
        let request = batch_request(&calls);
        let reply = connection
            .call(
                destination.for_batch(),
                Effect::Reads,
                request,
                method!(KvClient::batch_get),
            )
            .await;
        match reply {
            Ok(reply) => reply
                .results
                .into_iter()
                .map(|row| Ok((row.version != 0).then_some(row)))
                .collect(),
            Err(error) if is_transient(error.reason) => vec![Err(error); calls.len()],
            // Each is sent again alone: the rows may be too large together, and one call's refusal
            // must not become another's.
            Err(_) => {
                let mut gets = Vec::with_capacity(calls.len());
                for call in calls {
                    gets.push(call.send_alone(connection, destination));
                }
                join_all(gets).await
            }
        }
    }
}

fn batch_request(calls: &[v1::GetRequest]) -> v1::BatchGetRequest {
    let mut request = v1::BatchGetRequest {
        table: calls[0].table.clone(),
        max_staleness: calls[0].max_staleness,
        ..Default::default()
    };
    for call in calls {
        if call.is_plain() {
            request.keys.push(call.key.clone());
        } else {
            let values = call.key_values.clone();
            request.row_keys.push(v1::Key { values });
        }
    }
    request
}
