//! Gossip outside Raft: a node greets one peer after another, to tell them its address and to hear
//! that it was removed or that a token was revoked.
//!
//! Raft would do none of that for a learner, which never calls anyone. Nor would a learner tell a
//! node that came back with an empty folder that it is a member, so a node that was not reached is
//! greeted often until it is.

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
use withy_proto::store::ClusterState;

use super::{MetaClient, RetryState};
use crate::cluster::LiveTokens;
use crate::context::Context;
use crate::transport::{AddressBook, handshake};

const ANSWER_TIME: Duration = Duration::from_secs(1);
const ROUND_TIME: Duration = Duration::from_secs(2);
/// Between the greetings to a node that was not reached.
const REDIAL_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Greeter {
    pub context: Arc<Context>,
    pub addresses: Arc<AddressBook>,
    pub meta: Arc<MetaClient>,
    pub tokens: Arc<LiveTokens>,
}

impl Greeter {
    /// Greets every known node, and the `--join` addresses too, since every node may have moved.
    pub async fn greet_all(&self) {
        let settings = &self.context.settings;
        let mut greetings = Vec::new();
        for node in self.others() {
            greetings.push(self.greet(Some(node), self.addresses.dial(node)));
        }
        for seed in &settings.seeds {
            let client = open_channel(seed, settings.tls()).map(PeerClient::new);
            greetings.push(self.greet(None, client));
        }
        join_all(greetings).await;
        self.stop_if_removed();
    }

    /// Keeps this node's address in the cluster's state right, and greets one peer in each round.
    pub async fn run(self) {
        let mut unreached = BTreeSet::new();
        for round in 0usize.. {
            if self.is_listed_elsewhere() {
                if self.record_address().await.is_err() {
                    self.greet_all().await;
                }
                continue;
            }
            let next_round = Instant::now() + ROUND_TIME;
            timeout_at(next_round, self.redial(&mut unreached))
                .await
                .ok();
            sleep_until(next_round).await;
            let others = self.others();
            if self.stop_if_removed() || others.is_empty() {
                continue;
            }
            let node = others[round % others.len()];
            if self.greet(Some(node), self.addresses.dial(node)).await {
                unreached.insert(node);
            }
        }
    }

    /// Returns whether the call was made and no node answered it.
    async fn greet(&self, node: Option<NodeId>, client: Result<PeerClient<Channel>>) -> bool {
        let Ok(mut client) = client else { return false };
        let greeting = Greeting {
            version: self.meta.view().state.version,
            ..Greeting::default()
        };
        let request = handshake::introduce(&self.context, node, greeting);
        match timeout(ANSWER_TIME, client.greet(request)).await {
            Ok(Ok(answer)) => self.tokens.note_answer(answer.into_inner()),
            Ok(Err(status)) => match error_of(&status) {
                Some(error) if error.reason == Reason::NodeRemoved => self.context.fail(error),
                Some(_) => {}
                None => return true,
            },
            Err(_) => return true,
        }
        false
    }

    /// Greets these nodes until each has answered, or is no longer a member.
    async fn redial(&self, unreached: &mut BTreeSet<NodeId>) {
        while !unreached.is_empty() {
            sleep(REDIAL_PAUSE).await;
            let greetings: Vec<_> = unreached
                .iter()
                .map(|&node| self.greet(Some(node), self.addresses.dial(node)))
                .collect();
            let mut unanswered = join_all(greetings).await.into_iter();
            unreached.retain(|_| unanswered.next() == Some(true));
        }
    }

    fn others(&self) -> Vec<NodeId> {
        let view = self.meta.view();
        let nodes = view.state.nodes.keys().copied().map(NodeId);
        nodes.filter(|&node| node != self.context.id).collect()
    }

    /// Returns whether it stopped the node.
    fn stop_if_removed(&self) -> bool {
        let was_removed = self.meta.view().was_removed(self.context.id);
        if was_removed {
            self.context
                .fail(handshake::removed(&self.meta.view(), Some(self.context.id)));
        }
        was_removed
    }

    fn is_listed_elsewhere(&self) -> bool {
        let settings = &self.context.settings;
        let peer_address = settings.peer_address.as_deref().unwrap_or_default();
        let view = self.meta.view();
        let listed = view.state.nodes.get(&self.context.id.0);
        listed.is_some_and(|it| it.address != settings.address || it.peer_address != peer_address)
    }

    async fn record_address(&self) -> Result<()> {
        let settings = &self.context.settings;
        let edit = |state: &mut ClusterState| {
            if let Some(listed) = state.nodes.get_mut(&self.context.id.0) {
                listed.address = settings.address.clone();
                listed.peer_address = settings.peer_address.clone().unwrap_or_default();
            }
            Ok(())
        };
        self.meta
            .change(None, &mut RetryState::new(ROUND_TIME), edit)
            .await?;
        Ok(())
    }
}
