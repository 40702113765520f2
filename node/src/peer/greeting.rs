//! Calls that carry only the handshake. By them a node tells its address, and hears that it was removed.
//!
//! Raft would do neither for a learner, which never calls anyone.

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
use withy_proto::store::ClusterState;

use super::handshake::removed;
use crate::gateway::Attempts;
use crate::host::Host;

const ANSWER_TIME: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(2);

impl Host {
    async fn greet(&self, node: NodeId, client: Result<PeerClient<Channel>>) {
        if let Ok(mut client) = client
            && let Ok(Err(status)) = timeout(ANSWER_TIME, client.greet(self.introduce(node, Greeting {}))).await
            && let Some(error) = error_of(&status).filter(|error| error.reason == Reason::NodeRemoved)
        {
            self.fail(error);
        }
    }

    fn others(&self) -> Vec<NodeId> {
        self.view().state.nodes.keys().copied().map(NodeId).filter(|&node| node != self.id).collect()
    }

    /// The `--join` addresses too, since every node may have moved.
    pub async fn greet_all(&self) {
        let known = self.others().into_iter().map(|node| (node, self.dial(node)));
        let seeds = self.tuning.seeds.iter().map(|seed| (NodeId(0), open_channel(seed).map(PeerClient::new)));
        join_all(known.chain(seeds).map(|(node, client)| self.greet(node, client)).collect::<Vec<_>>()).await;
        if self.view().was_removed(self.id) {
            self.fail(removed());
        }
    }

    pub async fn keep_in_touch(self: Arc<Self>) {
        for round in 0usize.. {
            if self.view().state.nodes.get(&self.id.0).is_some_and(|known| known.address != self.tuning.address) {
                let record = |state: &mut ClusterState| {
                    state.nodes.entry(self.id.0).and_modify(|known| known.address.clone_from(&self.tuning.address));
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
