//! Sending a Raft snapshot from a leader.

use std::io;
use std::sync::Arc;

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use withy_model::{GroupId, NodeId, ReplicaId};
use withy_proto::peer::SnapshotPart;
use withy_store::Store;
use withy_store::raft::{self, Vote};

use super::pace::{Allowance, Pacer};
use crate::cluster::{Detail, ViewCache};
use crate::context::{Context, blocking};
use crate::replica::{Registry, Replica};
use crate::routing::Reports;
use crate::transport::{AddressBook, handshake};

pub(crate) struct SnapshotSender {
    context: Arc<Context>,
    view: Arc<ViewCache>,
    store: Arc<Store>,
    addresses: Arc<AddressBook>,
    reports: Reports,
    registry: Arc<Registry>,
    /// Shared by the snapshots that are no part of a rebalance.
    allowance: Arc<Allowance>,
}

impl SnapshotSender {
    pub fn new(
        context: Arc<Context>,
        view: Arc<ViewCache>,
        store: Arc<Store>,
        addresses: Arc<AddressBook>,
        reports: Reports,
        registry: Arc<Registry>,
    ) -> Self {
        Self {
            context,
            view,
            store,
            addresses,
            reports,
            registry,
            allowance: Arc::default(),
        }
    }

    /// Sends the group's state to `replica` on `node`. Returns the receiver's vote.
    pub async fn send(
        &self,
        group: GroupId,
        replica: ReplicaId,
        node: NodeId,
        vote: Vote,
    ) -> io::Result<Vote> {
        let own = self
            .registry
            .get(group)
            .ok_or_else(|| io::Error::other("the replica has stopped"))?;
        self.check_receiver(&own, replica, node).await?;
        let _sending = own.snapshots_sending.clone();
        let store = self.store.clone();
        let source = own.group.clone();
        let export = blocking(move || store.export(&source)).await?;
        if export.applied.leader_id > vote.leader_id {
            return Err(io::Error::other("this replica no longer leads"));
        }

        let (chunks, queue) = mpsc::channel(2);
        let reader = tokio::task::spawn_blocking(move || {
            for chunk in export {
                let Ok(()) = chunks.blocking_send(chunk?) else {
                    break;
                };
            }
            Ok(())
        });
        let pacer = Arc::new(Pacer {
            view: self.view.clone(),
            group,
            to: node,
            own: Allowance::default(),
            shared: self.allowance.clone(),
        });
        let vote = Some(raft::encode_vote(vote));
        let parts = ReceiverStream::new(queue).then(move |chunk| {
            let pacer = pacer.clone();
            async move {
                pacer.wait(chunk.len()).await;
                SnapshotPart {
                    group: group.0,
                    replica: replica.0,
                    vote,
                    chunk,
                }
            }
        });
        let mut client = self.addresses.dial(node).map_err(io::Error::other)?;
        let sent = client
            .snapshot(handshake::introduce(&self.context, Some(node), parts))
            .await;
        if reader.is_finished()
            && let Err(cause) = reader.await?
        {
            self.context.fail_on_disk(cause);
        }
        match sent {
            Ok(reply) => Ok(raft::decode_vote(reply.into_inner())),
            Err(status) => Err(io::Error::other(withy_client::describe(&status))),
        }
    }

    /// Fails unless the receiver is up and has room. Taking a snapshot can be costly, and Raft
    /// tries again and again while the receiver is down.
    async fn check_receiver(
        &self,
        own: &Replica,
        replica: ReplicaId,
        node: NodeId,
    ) -> io::Result<()> {
        let report = self
            .reports
            .of_node(node, Detail::Brief)
            .await
            .unwrap_or_default();
        let target = report
            .replicas
            .iter()
            .find(|it| it.group == own.group.id.0 && it.replica == replica.0);
        let target = target
            .ok_or_else(|| io::Error::other("it does not answer, or has no such replica yet"))?;
        // A replica that only catches up may use the disk's reserve, since it may be missing the
        // deletes that make room.
        let room_bytes = if target.applied > 0 {
            report.spare_bytes.max(report.room_bytes)
        } else {
            report.spare_bytes
        };
        if room_bytes < (2 * own.group.bytes()).max(1) {
            return Err(io::Error::other(
                "its disk has no room for the snapshot and its rows",
            ));
        }
        Ok(())
    }
}
