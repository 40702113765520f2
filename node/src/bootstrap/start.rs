//! The first half of a start: from a [`Config`] to an open folder that is a member of a cluster.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use withy_model::{ClusterId, Error, GroupId, NodeId, Result};
use withy_proto::store;
use withy_store::{Options, Store};

use super::addresses::Addresses;
use super::founding;
use crate::cluster::{View, ViewCache};
use crate::context::folder::{Folder, Identity, local_fault};
use crate::context::{Config, Context, Settings, blocking};
use crate::control::placement::join::check_settings;
use crate::server::Port;

const DEFAULT_REPAIR_AFTER: Duration = Duration::from_secs(300);
const DEFAULT_RANGE_BYTES: u64 = 64 << 20;

/// A node that runs nothing yet.
pub(super) struct Opened {
    pub name: String,
    pub folder: Folder,
    pub store: Arc<Store>,
    pub context: Arc<Context>,
    pub view: Arc<ViewCache>,
    pub listeners: Vec<(Port, TcpListener)>,
    pub http_address: Option<SocketAddr>,
}

pub(super) async fn open(config: &Config) -> Result<Opened> {
    config.check()?;
    let mut folder = Folder::open(&config.data_dir, config.engine)?;
    check_name(config, &folder.identity)?;
    let mut addresses = Addresses::take(config, &mut folder.identity).await?;
    if folder.identity.member.is_none() {
        folder.identity.joins |= !config.join.is_empty();
        folder.save()?;
    }

    let options = Options {
        engine: folder.identity.engine.parse()?,
        memory_bytes: config.memory_bytes / 2,
    };
    folder.migrate(options).await?;
    let path = folder.path.clone();
    let store = blocking(move || Store::open(&path, options)).await;
    let store = store.map_err(|cause| local_fault(&config.data_dir, cause))?;

    let me = describe_node(config, &folder.identity, &addresses);
    let tls = addresses.certs.as_ref().map(|certs| &certs.tls);
    let member = founding::found_or_join(config, &mut folder, &store, me, tls).await?;
    let damaged = |what: &str| {
        let cause = io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged: {what}"));
        local_fault(&config.data_dir, cause)
    };
    let cluster = member
        .cluster_id
        .parse()
        .map_err(|_| damaged("its cluster id is malformed"))?;
    let meta_group = store
        .group(GroupId::META)
        .ok_or_else(|| damaged("its rows are missing"))?;
    let view = Arc::new(ViewCache::new(meta_group));
    let id = NodeId(member.node_id);
    check_against_cluster(config, &view.get(), id)?;

    let listeners = std::mem::take(&mut addresses.listeners);
    let http_address = addresses.http;
    let settings = remember_settings(config, &mut folder.identity, addresses);
    folder.save()?;
    let context = Context::new(ClusterId(cluster), id, settings, folder.path.clone());
    Ok(Opened {
        name: member.name,
        folder,
        store,
        context: Arc::new(context),
        view,
        listeners,
        http_address,
    })
}

fn check_name(config: &Config, identity: &Identity) -> Result<()> {
    match (&identity.member, &config.name) {
        (Some(member), Some(name)) if member.name != *name => Err(Error::invalid(format!(
            "the folder belongs to the node {}, not to {name}; leave --name out",
            member.name
        ))),
        _ => Ok(()),
    }
}

/// The node's entry in the cluster's state, if it founds or joins now.
fn describe_node(config: &Config, identity: &Identity, addresses: &Addresses) -> store::Node {
    store::Node {
        name: config.name.clone().unwrap_or_default(),
        address: addresses.advertised.clone(),
        peer_address: addresses.peer.clone().unwrap_or_default(),
        folder_id: identity.folder_id.clone().into(),
        zone: config.zone.clone().unwrap_or_default(),
        weight: config.weight.unwrap_or(0.0),
        standby: config.standby,
        ..store::Node::default()
    }
}

/// Refuses a flag that can never hold in this cluster, and warns of those that a command has to
/// change.
fn check_against_cluster(config: &Config, view: &View, id: NodeId) -> Result<()> {
    // A node that has just joined has no state yet, and its flags were checked when it asked.
    let Some(settings) = &view.state.settings else {
        return Ok(());
    };
    check_settings(settings, config.partitions, config.groups, None)?;
    if let Some(known) = view.state.nodes.get(&id.0)
        && (config.zone.as_ref().is_some_and(|zone| *zone != known.zone)
            || config.weight.is_some_and(|weight| weight != known.weight)
            || config.standby && !known.standby)
    {
        tracing::warn!(
            "--zone, --weight and --standby count only when a node joins; change them with `withy node set`"
        );
    }
    if config
        .replicas
        .is_some_and(|replicas| replicas != settings.replicas)
    {
        tracing::warn!(
            "--replicas counts only when a cluster is founded; change it with `withy cluster set`"
        );
    }
    Ok(())
}

/// The folder remembers what was given, so that a restart needs no flags.
fn remember_settings(config: &Config, identity: &mut Identity, addresses: Addresses) -> Settings {
    let given_ms = config
        .repair_after
        .map(|time| u64::try_from(time.as_millis()).unwrap_or(u64::MAX));
    identity.repair_after_ms = given_ms.or(identity.repair_after_ms);
    identity.range_bytes = config.range_bytes.or(identity.range_bytes);
    Settings {
        address: addresses.advertised,
        peer_address: addresses.peer,
        certs: addresses.certs,
        http_is_local: addresses.http.is_some_and(|it| it.ip().is_loopback()),
        seeds: config.join.clone(),
        repair_after: identity
            .repair_after_ms
            .map_or(DEFAULT_REPAIR_AFTER, Duration::from_millis),
        range_bytes: identity.range_bytes.unwrap_or(DEFAULT_RANGE_BYTES),
    }
}
