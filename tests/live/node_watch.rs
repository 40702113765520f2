//! A watch by plain gRPC, at a node that the test chooses, on a table whose key is one int.
//!
//! It checks every message: versions never fall, and no change comes after a mark that covers it.

use prost::Message;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};
use withy_client::{Reason, Value};
use withy_proto::v1::{self, kv_client::KvClient, watch_event::Op};
use withy_proto::{WatchResponse, error_of};

use super::time::patiently;
use crate::harness::{Node, eventually};

/// A change, or the write that made it. They sort in the order of a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub version: u64,
    pub id: i64,
    pub op: Op,
}

pub struct NodeWatch {
    kv: KvClient<Channel>,
    /// It asks for what follows the last message.
    request: v1::WatchRequest,
    messages: Option<Streaming<WatchResponse>>,
    pub complete_version: u64,
    newest_version: u64,
}

impl Event {
    pub fn put(version: u64, id: i64) -> Self {
        Self {
            version,
            id,
            op: Op::Put,
        }
    }

    fn decode(bytes: &[u8]) -> Self {
        let event = v1::WatchEvent::decode(bytes).unwrap();
        let Ok(Value::Int(id)) = Value::try_from(event.key_values[0].clone()) else {
            panic!("{event:?} has no int for a key");
        };
        Self {
            version: event.version,
            id,
            op: event.op(),
        }
    }
}

impl NodeWatch {
    /// Returns once the watch has begun.
    pub async fn begin(node: &Node, table: &str) -> Self {
        let mut watch = Self::after(node, table, "").await;
        assert_eq!(watch.next().await, Ok(Vec::new()));
        watch
    }

    /// The node is called when this is first read.
    pub async fn after(node: &Node, table: &str, cursor: &str) -> Self {
        Self {
            kv: node.kv().await,
            request: v1::WatchRequest {
                table: table.to_owned(),
                after: cursor.to_owned(),
                ..Default::default()
            },
            messages: None,
            complete_version: 0,
            newest_version: 0,
        }
    }

    pub fn cursor(&self) -> String {
        self.request.after.clone()
    }

    /// Goes on at another node, and returns once that has said so.
    pub async fn move_to(&mut self, node: &Node) {
        self.kv = node.kv().await;
        self.messages = None;
        assert_eq!(self.next().await, Ok(Vec::new()));
    }

    /// The events of the next message. A node that is unavailable is called again.
    pub async fn next(&mut self) -> Result<Vec<Event>, Reason> {
        let received = eventually("the node sends a message", async || {
            match patiently(self.receive()).await {
                Err(status) if status.code() == Code::Unavailable => Err(status.into()),
                outcome => Ok(outcome),
            }
        })
        .await;
        let message = match received {
            Ok(message) => message,
            Err(status) => return Err(error_of(&status).expect("it has a reason").reason),
        };
        let events: Vec<Event> = message.events.iter().map(|it| Event::decode(it)).collect();
        for event in &events {
            assert!(event.version > self.complete_version, "{event:?} is late");
            assert!(event.version >= self.newest_version, "{event:?} is older");
            self.newest_version = event.version;
        }
        assert!(message.complete_version >= self.complete_version);
        self.complete_version = message.complete_version;
        self.request.after = message.cursor;
        Ok(events)
    }

    /// All events that come before the watch is complete up to `version`.
    pub async fn until(&mut self, version: u64) -> Result<Vec<Event>, Reason> {
        patiently(async {
            let mut events = Vec::new();
            while self.complete_version < version {
                events.extend(self.next().await?);
            }
            Ok(events)
        })
        .await
    }

    async fn receive(&mut self) -> Result<WatchResponse, Status> {
        let mut messages = match self.messages.take() {
            Some(messages) => messages,
            None => self.kv.watch(self.request.clone()).await?.into_inner(),
        };
        let message = messages.message().await?;
        self.messages = Some(messages);
        Ok(message.expect("a watch ends only with an error"))
    }
}
