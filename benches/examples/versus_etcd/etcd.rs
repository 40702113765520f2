//! An etcd cluster with default settings, and the few fields of its API that the comparison uses.

use std::process::Command;

use http::uri::PathAndQuery;
use prost::Message;
use tempfile::TempDir;
use tonic::client::Grpc;
use tonic::transport::Channel;
use tonic::{Request, Status};
use tonic_prost::ProstCodec;
use withy_benches::{Store, Stored};

use crate::cluster::{Process, Result, free_addresses, wait_for};
use crate::grpc::{channel, error_of};

pub struct Etcd {
    pub members: Vec<Member>,
    folder: TempDir,
}

pub struct Member {
    #[allow(dead_code, reason = "the example `live` opens further connections")]
    pub address: String,
    pub store: Connection,
    pub process: Process,
}

impl Etcd {
    pub fn start(members: usize) -> Result<Self> {
        let mut etcd = Self {
            members: Vec::new(),
            folder: TempDir::with_prefix("etcd-bench-")?,
        };
        let folder = etcd.folder.path().to_owned();
        let addresses = free_addresses(2 * members)?;
        let (clients, peers) = addresses.split_at(members);
        let names: Vec<_> = (1..=members)
            .map(|number| format!("etcd-{number}"))
            .collect();
        let initial_cluster: Vec<_> = names
            .iter()
            .zip(peers)
            .map(|(name, peer)| format!("{name}=http://{peer}"))
            .collect();
        for ((name, client), peer) in names.iter().zip(clients).zip(peers) {
            let mut command = Command::new("etcd");
            command
                .arg("--name")
                .arg(name)
                .arg("--data-dir")
                .arg(folder.join(name));
            command
                .arg("--initial-cluster")
                .arg(initial_cluster.join(","));
            for (flag, address) in [
                ("--listen-client-urls", client),
                ("--advertise-client-urls", client),
                ("--listen-peer-urls", peer),
                ("--initial-advertise-peer-urls", peer),
            ] {
                command.arg(flag).arg(format!("http://{address}"));
            }
            let process = Process::spawn(&mut command, &folder, name)?;
            etcd.members.push(Member {
                address: client.clone(),
                store: Connection(channel(client)?),
                process,
            });
        }
        Ok(etcd)
    }

    /// Waits until every member answers and one leads. Returns the leader's index among the
    /// members, and etcd's version.
    pub async fn leader(&mut self) -> Result<(usize, String)> {
        wait_for("etcd to elect a leader", async || {
            let mut found = None;
            for (index, member) in self.members.iter_mut().enumerate() {
                member.process.has_ended()?;
                let reply = member
                    .store
                    .call::<(), StatusResponse>("/etcdserverpb.Maintenance/Status", ())
                    .await;
                let Ok(status) = reply else { return Ok(None) };
                if status
                    .header
                    .is_some_and(|header| header.member_id == status.leader)
                {
                    found = Some((index, status.version));
                }
            }
            Ok(found)
        })
        .await
    }
}

/// One connection to one member. A single one to the leader is what etcd is fastest with.
#[derive(Clone)]
pub struct Connection(pub Channel);

impl Connection {
    pub async fn call<M, R>(&self, path: &'static str, message: M) -> std::result::Result<R, Status>
    where
        M: Message + 'static,
        R: Message + Default + 'static,
    {
        let mut service = Grpc::new(self.0.clone());
        service
            .ready()
            .await
            .map_err(|cause| Status::unavailable(cause.to_string()))?;
        let codec = ProstCodec::<M, R>::default();
        let path = PathAndQuery::from_static(path);
        let reply = service.unary(Request::new(message), path, codec).await?;
        Ok(reply.into_inner())
    }
}

impl Store for Connection {
    async fn read(&self, key: &str) -> withy_model::Result<Option<Stored>> {
        let request = RangeRequest { key: key.into() };
        let mut reply: RangeResponse = self
            .call("/etcdserverpb.KV/Range", request)
            .await
            .map_err(error_of)?;
        Ok(reply.kvs.pop().map(|found| Stored {
            value: found.value,
            version: found.mod_revision.unsigned_abs(),
        }))
    }

    async fn write(&self, key: &str, value: Vec<u8>) -> withy_model::Result<()> {
        let request = PutRequest {
            key: key.into(),
            value,
        };
        self.call("/etcdserverpb.KV/Put", request)
            .await
            .map_err(error_of)
    }
}

#[derive(Clone, PartialEq, Message)]
struct PutRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

/// With `serializable` left out, the read is linearizable.
#[derive(Clone, PartialEq, Message)]
struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    kvs: Vec<KeyValue>,
}

#[derive(Clone, PartialEq, Message)]
struct KeyValue {
    #[prost(int64, tag = "3")]
    mod_revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<ResponseHeader>,
    #[prost(string, tag = "2")]
    version: String,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}
