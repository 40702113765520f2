//! Receiving and installing a Raft snapshot.
//!
//! All replicas of a node share one engine, so a snapshot is refused while another group here still
//! holds its partitions, as before that group has applied a split. The sender tries again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{Stream, TryStreamExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use withy_model::{GroupId, NodeId, ReplicaId};
use withy_proto::peer::{Append, SnapshotPart};
use withy_proto::store;
use withy_store::raft::{self, Snapshot};
use withy_store::{SnapshotData, Spool, Store, faults};

use crate::cluster::ViewCache;
use crate::context::{Context, blocking};
use crate::replica::{Registry, Replica, raft_calls};

/// How long a replica may take to apply a split that the snapshot has.
const SPLIT_TIME: Duration = Duration::from_secs(30);

pub(crate) struct SnapshotReceiver {
    context: Arc<Context>,
    view: Arc<ViewCache>,
    store: Arc<Store>,
    registry: Arc<Registry>,
    received_bytes: AtomicU64,
}

impl SnapshotReceiver {
    pub fn new(
        context: Arc<Context>,
        view: Arc<ViewCache>,
        store: Arc<Store>,
        registry: Arc<Registry>,
    ) -> Self {
        Self {
            context,
            view,
            store,
            registry,
            received_bytes: AtomicU64::new(0),
        }
    }

    /// The size of the partitions' rows that were installed since the node started.
    pub fn received_bytes(&self) -> u64 {
        self.received_bytes.load(Ordering::Relaxed)
    }

    /// Returns the replica's vote, which is the sender's if the snapshot was installed.
    pub async fn receive(
        self: &Arc<Self>,
        from: NodeId,
        mut parts: impl Stream<Item = io::Result<SnapshotPart>> + Unpin,
    ) -> io::Result<store::Vote> {
        let first = parts
            .try_next()
            .await?
            .ok_or_else(|| io::Error::other("the snapshot is empty"))?;
        let group = GroupId(first.group);
        let vote = first.vote.unwrap_or_default();
        let replica = self.registry.exactly(group, ReplicaId(first.replica)).await;
        let replica = replica.map_err(|_| io::Error::other("there is no such replica"))?;
        let store = self.store.clone();
        let spool = blocking(move || store.spool(first.chunk)).await?;
        let spool = self.check_overlap(group, spool).await?;
        self.context.pause_for_test("copy", group).await;

        let (chunks, mut queue) = mpsc::channel(2);
        let writer = tokio::task::spawn_blocking(move || {
            spool.fill(std::iter::from_fn(|| queue.blocking_recv()))
        });
        let mut bytes = 0;
        while let Some(part) = parts.try_next().await? {
            bytes += part.chunk.len();
            replica.arrived_bytes.store(bytes as u64, Ordering::Relaxed);
            let Ok(()) = chunks.send(part.chunk).await else {
                break;
            };
        }
        drop(chunks);
        let spool = writer.await??;
        self.context.pause_for_test("install", group).await;

        // In a task that is never cancelled, since the install must hold its lock to the end even
        // if the sender goes away.
        let receiver = self.clone();
        let install = async move { receiver.install(&replica, vote, spool).await };
        let reply = self.context.tasks.spawn(install).await??;
        if reply == vote {
            let size = bytes as f64 / f64::from(1 << 20);
            let sender = self.view.get().name(from);
            tracing::info!("installed a snapshot of group {group} from {sender} ({size:.1} MiB)");
        }
        Ok(reply)
    }

    async fn check_overlap(&self, group: GroupId, spool: Spool) -> io::Result<Spool> {
        let store = self.store.clone();
        let (rival, spool) = blocking(move || Ok((store.rival(group, &spool), spool))).await?;
        let Some(rival) = rival else { return Ok(spool) };
        faults::mark(&self.context.folder, "refused");
        Err(io::Error::other(format!(
            "its partitions overlap those of group {rival} here"
        )))
    }

    async fn install(
        &self,
        replica: &Replica,
        vote: store::Vote,
        spool: Spool,
    ) -> io::Result<store::Vote> {
        let _installing = self.registry.installing.lock().await;
        // This replica may be one of the majority that committed a split. If it skipped that entry,
        // it would drop the child's rows. So it is told that the entry is committed, and applies it
        // first.
        for split in spool.splits() {
            if replica
                .group
                .applied()
                .is_none_or(|applied| applied >= split)
            {
                continue;
            }
            let id = Some(raft::encode_id(split));
            let notice = Append {
                vote: Some(vote),
                previous: id,
                entries: Vec::new(),
                committed: id,
            };
            let reply = raft_calls::append(replica, notice).await;
            let reply = reply.map_err(|_| io::Error::other("the replica has stopped"))?;
            match reply.higher_vote {
                Some(higher) => return Ok(higher),
                None if reply.conflict => break,
                None => timeout(SPLIT_TIME, replica.group.wait_applied(split.index)).await?,
            }
        }
        let spool = self.check_overlap(replica.group.id, spool).await?;
        let snapshot = Snapshot {
            meta: spool.meta(),
            snapshot: SnapshotData::Received(spool.into()),
        };
        let installed = replica
            .raft
            .install_full_snapshot(raft::decode_vote(vote), snapshot);
        let reply = installed.await.map_err(io::Error::other)?;
        if !replica.group.id.is_everywhere() {
            self.received_bytes
                .fetch_add(replica.group.bytes(), Ordering::Relaxed);
        }
        Ok(raft::encode_vote(reply.vote))
    }
}
