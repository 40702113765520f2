//! How a folder comes to belong to a cluster: by founding one, or by joining one.
//!
//! `node.json` names the membership last, and both ways are idempotent. So a start that is cut
//! short is finished by the next.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};
use uuid::Uuid;
use withy_client::{Tls, describe, distrust, open_channel};
use withy_model::{Error, GroupId, Reason, ReplicaId, Result, levels};
use withy_proto::peer::peer_client::PeerClient;
use withy_proto::peer::{JoinRequest, JoinResponse};
use withy_proto::v1::{GetLayoutRequest, cluster_client::ClusterClient};
use withy_proto::{error_of, store};
use withy_store::Store;

use crate::cluster::first_state;
use crate::context::folder::{Folder, Membership, local_fault};
use crate::context::{Config, refounding};
use crate::transport::handshake::with_protocol;

const JOIN_PAUSE: Duration = Duration::from_millis(200);
/// A node that waits to join warns in its third round of asking, and then once in this many.
const ROUNDS_PER_WARNING: u64 = 50;
/// How long a member waits for a `--join` node to name its cluster.
const SEED_CHECK_TIME: Duration = Duration::from_millis(500);

fn spell_cluster_id(id: &[u8]) -> String {
    Uuid::from_slice(id).unwrap_or_default().to_string()
}

/// Makes the folder a member of a cluster, unless it is one. `me` is the node's entry for that.
pub(crate) async fn found_or_join(
    config: &Config,
    folder: &mut Folder,
    store: &Arc<Store>,
    me: store::Node,
    tls: Option<&Tls>,
) -> Result<Membership> {
    let fault = |cause| local_fault(&config.data_dir, cause);
    if let Some(member) = folder.identity.member.clone() {
        refounding::check_start(&folder.path, &me.address)?;
        check_seeds(config, &member, tls).await?;
        return Ok(member);
    }
    let member = if folder.identity.joins {
        let joined = join(config, me, tls).await?;
        let replica = ReplicaId(joined.meta_replica);
        store.place(GroupId::META, replica).map_err(fault)?;
        Membership {
            cluster_id: spell_cluster_id(&joined.cluster_id),
            node_id: joined.node,
            name: joined.name,
        }
    } else {
        found(config, &folder.path, store, me).map_err(fault)?
    };
    folder.identity.member = Some(member.clone());
    folder.save()?;
    Ok(member)
}

/// Creates a cluster of this node alone, unless an earlier start got that far.
fn found(
    config: &Config,
    folder: &Path,
    store: &Arc<Store>,
    me: store::Node,
) -> io::Result<Membership> {
    let stored_state = || {
        let meta_group = store.group(GroupId::META);
        meta_group.and_then(|group| group.meta().cluster.clone())
    };
    refounding::note_founding(folder, &me.address)?;
    if stored_state().is_none() {
        store.found(&first_state(config, me))?;
    }
    let state = stored_state().unwrap_or_default();
    let settings = state.settings.clone().unwrap_or_default();
    let cluster_id = spell_cluster_id(&settings.cluster_id);
    let founder = state.nodes.get(&1);
    tracing::info!("founded cluster {cluster_id}");
    Ok(Membership {
        cluster_id,
        node_id: 1,
        name: founder.map(|node| node.name.clone()).unwrap_or_default(),
    })
}

/// Asks the `--join` nodes in turn, for as long as it takes. Only a refusal ends that.
async fn join(config: &Config, me: store::Node, tls: Option<&Tls>) -> Result<JoinResponse> {
    let mut seeds = config.join.clone();
    seeds.retain(|seed| seed.trim() != me.address && seed.trim() != me.peer_address);
    if seeds.is_empty() {
        return Err(Error::invalid(
            "this node is to join a cluster; give --join the address of another node",
        ));
    }
    let request = JoinRequest {
        oldest_level: levels::OLDEST,
        level: levels::OWN,
        node: Some(me),
        hash_partitions: config.partitions.unwrap_or(0),
        replicas: config.replicas.unwrap_or(0),
        first_groups: config.groups.unwrap_or(0),
    };
    let mut round = 0;
    loop {
        for seed in &seeds {
            let mut peer = PeerClient::new(open_channel(seed, tls)?);
            let status = match peer.join(with_protocol(request.clone())).await {
                Ok(joined) => return Ok(joined.into_inner()),
                Err(status) => status,
            };
            if let Some(error) = error_of(&status).or_else(|| distrust(&status))
                && !error.reason.is_unavailable()
            {
                return Err(error.context(format_args!("cannot join through {seed}")));
            }
            if round % ROUNDS_PER_WARNING == 2 {
                let cause = describe(&status);
                tracing::warn!(
                    "waiting to join through {seed}: {cause}. A new cluster needs one node without \
                     --join"
                );
            }
        }
        round += 1;
        sleep(JOIN_PAUSE).await;
    }
}

/// A member needs no `--join`, but one that leads only to other clusters is a mistake.
async fn check_seeds(config: &Config, member: &Membership, tls: Option<&Tls>) -> Result<()> {
    let mut asking = Vec::new();
    for seed in &config.join {
        asking.push(cluster_at(seed, tls));
    }
    let answers = join_all(asking).await;
    let ours = &member.cluster_id;
    if answers.iter().flatten().any(|id| id == ours) {
        return Ok(());
    }
    for (seed, answer) in config.join.iter().zip(answers) {
        if let Some(theirs) = answer {
            let folder = config.data_dir.display();
            let message = format!(
                "the folder {folder} belongs to cluster {ours}, but {seed} is in cluster {theirs}; \
                 join with an empty folder, or leave --join out"
            );
            return Err(Error::new(Reason::WrongCluster, message));
        }
    }
    Ok(())
}

/// The id of the cluster of the node at an address, if it answers at once.
async fn cluster_at(address: &str, tls: Option<&Tls>) -> Option<String> {
    let channel = open_channel(address, tls).ok()?;
    let mut service = ClusterClient::new(channel).max_decoding_message_size(usize::MAX);
    let asking = service.get_layout(GetLayoutRequest {});
    let layout = timeout(SEED_CHECK_TIME, asking).await.ok()?.ok()?;
    Some(layout.into_inner().cluster_id)
}
