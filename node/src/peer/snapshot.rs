//! Sending and receiving Raft snapshots, on a connection of their own, at a bounded rate and in bounded memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};
use withy_model::{GroupId, NodeId};
use withy_proto::peer::{Append, SnapshotPart};
use withy_proto::store;
use withy_store::raft::{self, Snapshot, Vote};
use withy_store::{SnapshotData, Spool};

use super::network::Remote;
use super::pace::Pacer;
use crate::host::{Host, blocking};
use crate::replica::Replica;
use crate::survey::Detail;

impl Remote {
    /// Returns the receiver's vote.
    pub(super) async fn send_snapshot(&self, vote: Vote) -> io::Result<Vote> {
        let (host, group, replica) = (self.host.clone(), self.group.0, self.replica.0);
        let own = host.replica(self.group).ok_or_else(|| io::Error::other("the replica has stopped"))?;
        // Taking a snapshot can be costly, and Raft tries again and again while the receiver is down.
        let report = host.report_of(self.node, Detail::Brief).await.unwrap_or_default();
        let target = report.replicas.iter().find(|it| (it.group, it.replica) == (group, replica));
        let target = target.ok_or_else(|| io::Error::other("it does not answer, or has no such replica yet"))?;
        // A replica that only catches up may use the reserve, since it may be missing the deletes that make room.
        let room_bytes = report.spare_bytes.max(if target.applied > 0 { report.room_bytes } else { 0 });
        if room_bytes < (2 * own.group.bytes()).max(1) {
            return Err(io::Error::other("its disk has no room for the snapshot and its rows"));
        }
        let _sending = own.sending.clone();
        let (store, source) = (host.store.clone(), own.group.clone());
        let export = blocking(move || store.export(&source)).await?;
        if export.applied.leader_id > vote.leader_id {
            return Err(io::Error::other("this replica no longer leads"));
        }
        let (chunks, queue) = mpsc::channel(2);
        let reader = tokio::task::spawn_blocking(move || {
            for chunk in export {
                let Ok(()) = chunks.blocking_send(chunk?) else { break };
            }
            Ok(())
        });
        let (pacer, vote) = (Arc::new(Pacer::new(host.clone(), self.group, self.node)), Some(raft::encode_vote(vote)));
        let parts = ReceiverStream::new(queue).then(move |chunk| {
            let pacer = pacer.clone();
            async move {
                pacer.wait(chunk.len()).await;
                SnapshotPart { group, replica, vote, chunk }
            }
        });
        let (mut client, request) = (host.dial(self.node).map_err(io::Error::other)?, host.introduce(self.node, parts));
        let sent = client.snapshot(request).await;
        if reader.is_finished()
            && let Err(cause) = reader.await?
        {
            host.fail_on_disk(cause);
        }
        sent.map(|reply| raft::decode_vote(reply.into_inner()))
            .map_err(|status| io::Error::other(withy_client::describe(&status)))
    }
}

impl Host {
    pub(super) async fn receive_snapshot(
        self: &Arc<Self>,
        from: NodeId,
        mut parts: Streaming<SnapshotPart>,
    ) -> Result<store::Vote, Status> {
        let first = parts.message().await?.ok_or_else(|| Status::invalid_argument("the snapshot is empty"))?;
        let (group, vote) = (GroupId(first.group), first.vote.unwrap_or_default());
        let replica =
            self.named(group, first.replica).await.map_err(|_| Status::unavailable("there is no such replica"))?;
        let store = self.store.clone();
        let spool = self.admit(group, blocking(move || store.spool(first.chunk)).await?).await?;
        self.wait_while_held("copy", group).await;

        let (chunks, mut queue) = mpsc::channel(2);
        let writer = tokio::task::spawn_blocking(move || spool.fill(std::iter::from_fn(|| queue.blocking_recv())));
        let mut bytes = 0;
        while let Some(part) = parts.message().await? {
            bytes += part.chunk.len();
            replica.arrived_bytes.store(bytes as u64, Ordering::Relaxed);
            let Ok(()) = chunks.send(part.chunk).await else { break };
        }
        drop(chunks);
        let spool = writer.await.map_err(io::Error::from)??;
        self.wait_while_held("install", group).await;

        // The lock must be held to the end of the install, even if the sender goes away.
        let host = self.clone();
        let installed = self.tasks.spawn(async move { host.install(&replica, vote, spool).await });
        let reply = installed.await.map_err(io::Error::from)??;
        if reply == vote {
            let (size, sender) = (bytes as f64 / f64::from(1 << 20), self.view().name(from));
            tracing::info!("installed a snapshot of group {group} from {sender} ({size:.1} MiB)");
        }
        Ok(reply)
    }

    /// Refuses a snapshot whose rows another group on this node holds. Its sender tries again.
    async fn admit(&self, group: GroupId, spool: Spool) -> io::Result<Spool> {
        let store = self.store.clone();
        let (rival, spool) = blocking(move || Ok((store.rival(group, &spool), spool))).await?;
        let Some(rival) = rival else { return Ok(spool) };
        #[cfg(feature = "faults")]
        withy_store::faults::mark(&self.folder, "refused");
        Err(io::Error::other(format!("its partitions overlap those of group {rival} here")))
    }

    async fn install(&self, replica: &Replica, vote: store::Vote, spool: Spool) -> io::Result<store::Vote> {
        let _installing = self.installing.lock().await;
        // This replica may be one of the majority that committed a split. If it skipped that entry, it would drop the
        // child's rows, so it is told that the entry is committed and applies it first.
        for split in spool.splits().into_iter().filter(|&split| replica.group.applied().is_some_and(|id| id < split)) {
            let id = Some(raft::encode_id(split));
            let notice = Append { vote: Some(vote), previous: id, entries: Vec::new(), committed: id };
            let reply = replica.append(notice).await.map_err(|_| io::Error::other("the replica has stopped"))?;
            match reply.higher_vote {
                Some(higher) => return Ok(higher),
                None if reply.conflict => break,
                None => timeout(Duration::from_secs(30), replica.group.wait_applied(split.index)).await?,
            }
        }
        let spool = self.admit(replica.group.id, spool).await?;
        let snapshot = Snapshot { meta: spool.meta(), snapshot: SnapshotData::Received(spool.into()) };
        let reply =
            replica.raft.install_full_snapshot(raft::decode_vote(vote), snapshot).await.map_err(io::Error::other)?;
        if !replica.group.id.is_everywhere() {
            self.received_bytes.fetch_add(replica.group.bytes(), Ordering::Relaxed);
        }
        Ok(raft::encode_vote(reply.vote))
    }
}
