//! Calls by which a node tells its addresses, and hears that it was removed or that a token was revoked.
//!
//! Raft would do none of that for a learner, which never calls anyone. Nor would a learner tell a node that came
//! back with an empty folder that it is a member, so a node that was not reached is greeted often until it is.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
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
/// Between the greetings to a node that was not reached.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

impl Host {
    /// Returns whether the call was made and no node answered it.
    async fn greet(&self, node: NodeId, client: Result<PeerClient<Channel>>) -> bool {
        let Ok(mut client) = client else { return false };
        let greeting = Greeting { version: self.view().state.version, ..Greeting::default() };
        match timeout(ANSWER_TIME, client.greet(self.introduce(node, greeting))).await {
            Ok(Ok(answer)) => self.take_answer(answer.into_inner()),
            Ok(Err(status)) => match error_of(&status) {
                Some(error) if error.reason == Reason::NodeRemoved => self.fail(error),
                Some(_) => {}
                None => return true,
            },
            Err(_) => return true,
        }
        false
    }

    /// Greets these nodes until each has answered, or is no longer a member.
    async fn redial(&self, absent: &mut BTreeSet<NodeId>) {
        while !absent.is_empty() {
            sleep(REDIAL_PAUSE).await;
            let nodes: Vec<_> = absent.iter().copied().collect();
            let greetings: Vec<_> = nodes.iter().map(|&node| self.greet(node, self.dial(node))).collect();
            let unanswered = join_all(greetings).await;
            *absent =
                nodes.into_iter().zip(unanswered).filter(|(_, is_absent)| *is_absent).map(|(node, _)| node).collect();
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
        let mut absent = BTreeSet::new();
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
            let next_round = Instant::now() + PAUSE;
            timeout_at(next_round, self.redial(&mut absent)).await.ok();
            sleep_until(next_round).await;
            let others = self.others();
            if self.view().was_removed(self.id) {
                self.fail(removed());
            } else if let Some(&node) = round.checked_rem(others.len()).map(|place| &others[place])
                && self.greet(node, self.dial(node)).await
            {
                absent.insert(node);
            }
        }
    }
}
