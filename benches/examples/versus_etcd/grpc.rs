//! Plain gRPC on one connection, as a program in any language would use it: no routing and no
//! retries.

use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use withy_benches::{Store, Stored};
use withy_model::{Error, Reason};
use withy_proto::v1::kv_client::KvClient;
use withy_proto::v1::{GetRequest, PutRequest};

use crate::cluster::Result;

/// The connection that both stores get. It sends no pings, since etcd hangs up on frequent ones.
pub fn channel(address: &str) -> Result<Channel> {
    let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
    Ok(endpoint
        .initial_stream_window_size(4 << 20)
        .initial_connection_window_size(16 << 20)
        .connect_lazy())
}

pub fn error_of(status: Status) -> Error {
    withy_proto::error_of(&status)
        .unwrap_or_else(|| Error::new(Reason::OutcomeUnknown, status.to_string()))
}

/// withy's `kv` through one node, which forwards what it does not lead.
#[derive(Clone)]
pub struct Plain(KvClient<Channel>);

impl Plain {
    pub fn open(address: &str) -> Result<Self> {
        Ok(Self(KvClient::new(channel(address)?)))
    }
}

impl Store for Plain {
    async fn read(&self, key: &str) -> withy_model::Result<Option<Stored>> {
        let mut service = self.0.clone();
        let request = GetRequest {
            key: key.into(),
            ..Default::default()
        };
        match service.get(request).await.map(|reply| reply.into_inner()) {
            Ok(found) => Ok(Some(Stored {
                value: found.value,
                version: found.version,
            })),
            Err(status) if status.code() == Code::NotFound => Ok(None),
            Err(status) => Err(error_of(status)),
        }
    }

    async fn write(&self, key: &str, value: Vec<u8>) -> withy_model::Result<()> {
        let mut service = self.0.clone();
        let request = PutRequest {
            key: key.into(),
            value,
            ..Default::default()
        };
        service.put(request).await.map(drop).map_err(error_of)
    }
}
