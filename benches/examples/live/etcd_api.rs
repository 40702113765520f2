//! etcd's watches, leases and lock service, over plain gRPC.

use std::time::Duration;
use std::vec;

use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;
use withy_client::{Error, Result};

use crate::etcd::Connection;
use crate::grpc::error_of;

/// One watch on a stream of its own, as each of withy's is.
pub struct EtcdWatch {
    messages: Streaming<WatchResponse>,
    /// What is left of the last message.
    events: vec::IntoIter<Event>,
}

impl EtcdWatch {
    /// Returns once etcd has said that the watch has begun. `prefix` is ASCII.
    pub async fn open(connection: &Connection, prefix: &str) -> Result<Self> {
        let mut range_end = prefix.as_bytes().to_vec();
        if let Some(last) = range_end.last_mut() {
            *last += 1;
        }
        let request = WatchRequest {
            create_request: Some(WatchCreateRequest {
                key: prefix.into(),
                range_end,
            }),
        };
        let mut service = Grpc::new(connection.0.clone()).max_decoding_message_size(usize::MAX);
        service
            .ready()
            .await
            .map_err(|cause| Error::internal(cause.to_string()))?;
        let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
        let codec = ProstCodec::<WatchRequest, WatchResponse>::default();
        // The call streams both ways, and etcd goes on sending after the requests have ended.
        let reply = service
            .server_streaming(Request::new(request), path, codec)
            .await
            .map_err(error_of)?;
        let mut watch = Self {
            messages: reply.into_inner(),
            events: Vec::new().into_iter(),
        };
        watch.receive().await?;
        Ok(watch)
    }

    pub async fn next(&mut self) -> Result<KeyValue> {
        loop {
            if let Some(event) = self.events.next() {
                return event
                    .kv
                    .ok_or_else(|| Error::internal("etcd sent an event with no key"));
            }
            self.receive().await?;
        }
    }

    async fn receive(&mut self) -> Result<()> {
        match self.messages.message().await.map_err(error_of)? {
            Some(message) if !message.canceled => {
                self.events = message.events.into_iter();
                Ok(())
            }
            _ => Err(Error::internal("etcd ended a watch")),
        }
    }
}

/// Returns the id of a new lease.
pub async fn grant_lease(connection: &Connection, ttl: Duration) -> Result<i64> {
    let request = LeaseGrantRequest {
        ttl: ttl.as_secs().cast_signed(),
    };
    let reply: LeaseGrantResponse = connection
        .call("/etcdserverpb.Lease/LeaseGrant", request)
        .await
        .map_err(error_of)?;
    Ok(reply.id)
}

/// A lock that is held.
pub struct EtcdLock {
    key: Vec<u8>,
    /// The store's revision when the lock was granted, which serves as a fencing number.
    pub revision: u64,
}

impl EtcdLock {
    pub async fn acquire(connection: &Connection, name: &str, lease: i64) -> Result<Self> {
        let request = LockRequest {
            name: name.into(),
            lease,
        };
        let reply: LockResponse = connection
            .call("/v3lockpb.Lock/Lock", request)
            .await
            .map_err(error_of)?;
        Ok(Self {
            revision: reply.header.map_or(0, |it| it.revision.unsigned_abs()),
            key: reply.key,
        })
    }

    pub async fn release(self, connection: &Connection) -> Result<()> {
        let request = UnlockRequest { key: self.key };
        connection
            .call::<UnlockRequest, ()>("/v3lockpb.Lock/Unlock", request)
            .await
            .map_err(error_of)
    }
}

#[derive(Clone, PartialEq, Message)]
struct WatchRequest {
    #[prost(message, optional, tag = "1")]
    create_request: Option<WatchCreateRequest>,
}

#[derive(Clone, PartialEq, Message)]
struct WatchCreateRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct WatchResponse {
    #[prost(bool, tag = "4")]
    canceled: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
}

#[derive(Clone, PartialEq, Message)]
struct Event {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(message, optional, tag = "2")]
    kv: Option<KeyValue>,
}

/// It has every field, so that decoding costs what it costs a real client.
#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(int64, tag = "2")]
    create_revision: i64,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(int64, tag = "4")]
    version: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    lease: i64,
}

#[derive(Clone, PartialEq, Message)]
struct LeaseGrantRequest {
    #[prost(int64, tag = "1")]
    ttl: i64,
}

#[derive(Clone, PartialEq, Message)]
struct LeaseGrantResponse {
    #[prost(int64, tag = "2")]
    id: i64,
}

#[derive(Clone, PartialEq, Message)]
struct LockRequest {
    #[prost(bytes = "vec", tag = "1")]
    name: Vec<u8>,
    #[prost(int64, tag = "2")]
    lease: i64,
}

#[derive(Clone, PartialEq, Message)]
struct LockResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<ResponseHeader>,
    #[prost(bytes = "vec", tag = "2")]
    key: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct UnlockRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct ResponseHeader {
    #[prost(int64, tag = "3")]
    revision: i64,
}
