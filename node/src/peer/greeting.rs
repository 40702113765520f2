//! Calls by which a node tells its addresses, and hears that it was removed or that a token was revoked.
//!
//! Raft would do none of that for a learner, which never calls anyone.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use tonic::transport::Channel;
use withy_client::open_channel;
use withy_model::{NodeId, Reason, Result};
use withy_proto::error_of;
use withy_proto::peer::Greeting;
use withy_proto::peer::peer_client::PeerClient;
use withy_proto::store::{ClusterState, Node};

use super::handshake::removed;
use crate::gateway::Attempts;
use crate::host::Host;

const ANSWER_TIME: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(2);

impl Host {
    async fn greet(&self, node: NodeId, client: Result<PeerClient<Channel>>) {
        let Ok(mut client) = client else { return };
        let greeting = Greeting { version: self.view().state.version, ..Greeting::default() };
        match timeout(ANSWER_TIME, client.greet(self.introduce(node, greeting))).await {
            Ok(Ok(answer)) => self.take_answer(answer.into_inner()),
            Ok(Err(status)) => {
                if let Some(error) = error_of(&status).filter(|error| error.reason == Reason::NodeRemoved) {
                    self.fail(error);
                }
            }
            Err(_) => {}
        }
    }

    fn others(&self) -> Vec<NodeId> {
        self.view().state.nodes.keys().copied().map(NodeId).filter(|&node| node != self.id).collect()
    }

    /// The `--join` addresses too, since every node may have moved.
    pub async fn greet_all(&self) {
        let known = self.others().into_iter().map(|node| (node, self.dial(node)));
        let seeds = self
            .tuning
            .seeds
            .iter()
            .map(|seed| (NodeId(0), open_channel(seed, self.tuning.tls()).map(PeerClient::new)));
        join_all(known.chain(seeds).map(|(node, client)| self.greet(node, client)).collect::<Vec<_>>()).await;
        if self.view().was_removed(self.id) {
            self.fail(removed());
        }
    }

    pub async fn keep_in_touch(self: Arc<Self>) {
        let own = (self.tuning.address.clone(), self.tuning.peer_address.clone().unwrap_or_default());
        let is_outdated = |known: &Node| (&known.address, &known.peer_address) != (&own.0, &own.1);
        for round in 0usize.. {
            if self.view().state.nodes.get(&self.id.0).is_some_and(is_outdated) {
                let record = |state: &mut ClusterState| {
                    state.nodes.entry(self.id.0).and_modify(|known| (known.address, known.peer_address) = own.clone());
                    Ok(())
                };
                if self.change_meta(None, &mut Attempts::new(PAUSE), record).await.is_err() {
                    self.greet_all().await;
                }
                continue;
            }
            sleep(PAUSE).await;
            let others = self.others();
            if self.view().was_removed(self.id) {
                self.fail(removed());
            } else if let Some(&node) = round.checked_rem(others.len()).map(|place| &others[place]) {
                self.greet(node, self.dial(node)).await;
            }
        }
    }
}
