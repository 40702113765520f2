//! How a folder comes to belong to a cluster: by founding one, or by joining one.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use uuid::Uuid;
use withy_client::{Tls, describe, distrust, open_channel};
use withy_model::{
    Descriptor, Error, GroupId, Member, NodeId, PartitionId, Reason, ReplicaId, Result, Table, TableId, levels,
};
use withy_proto::peer::peer_client::PeerClient;
use withy_proto::peer::{JoinRequest, JoinResponse};
use withy_proto::store::{self, ClusterState, Settings};
use withy_proto::v1::{GetLayoutRequest, cluster_client::ClusterClient};
use withy_proto::{encode_all, error_of};
use withy_store::Store;

use crate::folder::{Folder, Membership, local_fault};
use crate::host::random_uuid;
use crate::peer::in_protocol;
use crate::{Config, refounding};

/// Few groups batch best, and a rebalance splits them when it must.
const FIRST_GROUPS: u32 = 6;

/// The state of a cluster that has only its founder.
pub(crate) fn first_state(config: &Config, mut founder: store::Node) -> ClusterState {
    let hash_partitions = config.partitions.unwrap_or(256);
    let count = FIRST_GROUPS.min(hash_partitions);
    let block = |place: u32| {
        (place * hash_partitions / count..(place + 1) * hash_partitions / count).map(PartitionId).collect()
    };
    let members = vec![Member { replica: ReplicaId(1), node: NodeId(1), voter: true }];
    let groups = [Vec::new(), Vec::new()].into_iter().chain((0..count).map(block)).zip(GroupId::META.0..).map(
        |(buckets, id)| {
            let descriptor =
                Descriptor { group: GroupId(id), epoch: 1, members: members.clone(), buckets, ..Descriptor::default() };
            (
                id,
                store::Group {
                    descriptor: Some(descriptor.into()),
                    wanted: encode_all(members.clone()),
                    preferred_leader: 1,
                    ..store::Group::default()
                },
            )
        },
    );
    if founder.name.is_empty() {
        founder.name = "node1".to_owned();
    }
    (founder.weight, founder.standby) = (config.weight.unwrap_or(1.0), false);
    ClusterState {
        version: 1,
        settings: Some(Settings {
            cluster_id: Bytes::copy_from_slice(random_uuid().as_bytes()),
            hash_partitions,
            replicas: config.replicas.unwrap_or(3),
            last_node: 1,
            last_group: GroupId::FIRST_DATA.0 + u64::from(count) - 1,
            last_replica: 1,
            last_table: TableId::KV.0,
            last_range: PartitionId::FIRST_RANGE.0,
            level: crate::level::own(&config.data_dir),
            ..Settings::default()
        }),
        nodes: [(1, founder)].into(),
        groups: groups.collect(),
        tables: [(TableId::KV.0, (&Table::kv()).into())].into(),
        ..ClusterState::default()
    }
}

fn cluster_name(id: &[u8]) -> String {
    Uuid::from_slice(id).unwrap_or_default().to_string()
}

/// Makes the folder a member of a cluster, unless it is one.
pub(crate) async fn settle(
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
    let founded = || store.group(GroupId::META).and_then(|meta| meta.shape().cluster.clone());
    let member = if folder.identity.joins {
        let joined = join(config, me, tls).await?;
        store.place(GroupId::META, ReplicaId(joined.meta_replica)).map_err(fault)?;
        Membership { cluster_id: cluster_name(&joined.cluster_id), node_id: joined.node, name: joined.name }
    } else {
        refounding::note_founding(&folder.path, &me.address).map_err(fault)?;
        if founded().is_none() {
            store.found(&first_state(config, me)).map_err(fault)?;
        }
        let state = founded().unwrap_or_default();
        let cluster_id = cluster_name(state.settings.as_ref().map_or(&[][..], |settings| &settings.cluster_id));
        let name = state.nodes.get(&1).map(|founder| founder.name.clone()).unwrap_or_default();
        tracing::info!("founded cluster {cluster_id}");
        Membership { cluster_id, node_id: 1, name }
    };
    folder.identity.member = Some(member.clone());
    folder.save().map(|()| member)
}

/// Asks the `--join` nodes in turn, for as long as it takes.
async fn join(config: &Config, me: store::Node, tls: Option<&Tls>) -> Result<JoinResponse> {
    let seeds: Vec<_> = config
        .join
        .iter()
        .filter(|seed| ![&me.address, &me.peer_address].iter().any(|own| *own == seed.trim()))
        .collect();
    if seeds.is_empty() {
        return Err(Error::invalid("this node is to join a cluster; give --join the address of another node"));
    }
    let (hash_partitions, replicas) = (config.partitions.unwrap_or(0), config.replicas.unwrap_or(0));
    let request =
        JoinRequest { oldest_level: levels::OLDEST, level: levels::OWN, node: Some(me), hash_partitions, replicas };
    let mut round = 0u64;
    loop {
        for seed in &seeds {
            let status = match PeerClient::new(open_channel(seed, tls)?).join(in_protocol(request.clone())).await {
                Ok(joined) => return Ok(joined.into_inner()),
                Err(status) => status,
            };
            match error_of(&status).or_else(|| distrust(&status)) {
                Some(error) if error.reason.code() != "UNAVAILABLE" => {
                    return Err(error.context(format_args!("cannot join through {seed}")));
                }
                _ if round % 50 == 2 => {
                    let cause = describe(&status);
                    tracing::warn!(
                        "waiting to join through {seed}: {cause}. A new cluster needs one node without --join"
                    );
                }
                _ => {}
            }
        }
        round += 1;
        sleep(Duration::from_millis(200)).await;
    }
}

/// A member needs no `--join`, but one that leads only to another cluster is a mistake.
async fn check_seeds(config: &Config, member: &Membership, tls: Option<&Tls>) -> Result<()> {
    let ask = async |seed: &String| {
        let mut service = ClusterClient::new(open_channel(seed, tls).ok()?).max_decoding_message_size(usize::MAX);
        let layout = timeout(Duration::from_millis(500), service.get_layout(GetLayoutRequest {})).await.ok()?.ok()?;
        Some((seed.clone(), layout.into_inner().cluster_id))
    };
    let found: Vec<_> = futures::future::join_all(config.join.iter().map(ask)).await.into_iter().flatten().collect();
    match found.first() {
        Some((seed, theirs)) if found.iter().all(|(_, id)| *id != member.cluster_id) => {
            let (folder, ours) = (config.data_dir.display(), &member.cluster_id);
            let message = format!(
                "the folder {folder} belongs to cluster {ours}, but {seed} is in cluster {theirs}; join with an empty folder, or leave --join out"
            );
            Err(Error::new(Reason::WrongCluster, message))
        }
        _ => Ok(()),
    }
}
