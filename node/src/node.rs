//! Starting and stopping a node.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::future::join_all;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tonic::service::Routes;
use withy_client::Client;
use withy_model::{ClusterId, Error, GroupId, NodeId, Result};
use withy_proto::store;
use withy_store::{Options, Store};

use crate::access::{Door, first_token};
use crate::addresses::Addresses;
use crate::api::{self, Guard};
use crate::folder::{Folder, local_fault};
use crate::host::{Host, Tuning, blocking};
use crate::site::Site;
use crate::{Config, admission, founding, indexes, roster, steward};

/// A running node. Dropping it stops it in the background, and hands over nothing.
pub struct Node {
    address: String,
    http_address: Option<SocketAddr>,
    name: String,
    running: Running,
}

/// Ends the node's work when it is dropped, whether or not the start was finished.
struct Running {
    host: Arc<Host>,
    guard: Guard,
    /// Ends once the folder is free again.
    supervisor: Option<JoinHandle<()>>,
}

type Mount = Box<dyn FnOnce(Site) -> Result<Routes> + Send>;

impl Node {
    /// Founds a cluster, joins one or starts again in one, and returns once the node serves.
    ///
    /// A new node with `join` addresses waits until one of them answers.
    pub async fn start(config: Config) -> Result<Self> {
        Self::start_with(config, Box::new(|_| Ok(Routes::default()))).await
    }

    /// Also serves what `mount` makes, on the same port and behind the same guard.
    // As an `async fn` it would be compiled in each crate that calls it, and all of the node with it.
    #[doc(hidden)]
    #[inline(never)]
    pub fn start_with(config: Config, mount: Mount) -> BoxFuture<'static, Result<Self>> {
        Box::pin(Self::launch(config, mount))
    }

    async fn launch(config: Config, mount: Mount) -> Result<Self> {
        config.check()?;
        let fault = |cause| local_fault(&config.data_dir, cause);
        let mut folder = Folder::open(&config.data_dir, config.engine)?;
        if let Some((member, name)) =
            folder.identity.member.as_ref().zip(config.name.as_ref()).filter(|(it, name)| it.name != **name)
        {
            return Err(Error::invalid(format!(
                "the folder belongs to the node {}, not to {name}; leave --name out",
                member.name
            )));
        }
        let mut addresses = Addresses::take(&config, &mut folder.identity).await?;
        let (listeners, address, http_address) =
            (std::mem::take(&mut addresses.listeners), addresses.advertised.clone(), addresses.http);
        folder.identity.joins |= folder.identity.member.is_none() && !config.join.is_empty();
        if folder.identity.member.is_none() {
            folder.save()?;
        }
        let options = Options { engine: folder.identity.engine.parse()?, memory_bytes: config.memory_bytes / 2 };
        folder.migrate(options).await?;
        let path = folder.path.clone();
        let store = blocking(move || Store::open(&path, options)).await.map_err(fault)?;
        let folder_id = folder.identity.folder_id.clone().into();
        let me = store::Node {
            name: config.name.clone().unwrap_or_default(),
            address: address.clone(),
            peer_address: addresses.peer.clone().unwrap_or_default(),
            folder_id,
            zone: config.zone.clone().unwrap_or_default(),
            weight: config.weight.unwrap_or(0.0),
            standby: config.standby,
            ..store::Node::default()
        };
        let tls = addresses.certs.as_ref().map(|certs| &certs.tls);
        let member = founding::settle(&config, &mut folder, &store, me, tls).await?;

        let damaged =
            |what: &str| fault(std::io::Error::new(std::io::ErrorKind::InvalidData, format!("it is damaged: {what}")));
        let cluster = ClusterId(member.cluster_id.parse().map_err(|_| damaged("its cluster id is malformed"))?);
        let meta = store.group(GroupId::META).ok_or_else(|| damaged("its rows are missing"))?;
        let tuning = tune(&config, &mut folder, addresses);
        let host = Host::new(cluster, NodeId(member.node_id), tuning, folder.path.clone(), store, meta);
        if let Some(settings) = &host.view().state.settings {
            admission::check_settings(settings, config.partitions.unwrap_or(0), 0)?;
        }
        if let Some(known) = host.view().state.nodes.get(&host.id.0)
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
            .is_some_and(|replicas| host.view().state.version > 0 && replicas != host.view().settings.replicas)
        {
            tracing::warn!("--replicas counts only when a cluster is founded; change it with `withy cluster set`");
        }
        folder.save()?;
        let guard = Guard::new(host.clone(), config.memory_bytes);
        let mounted = mount(Site(host.clone()))?;
        first_token::begin(&host).map_err(fault)?;
        let supervisor = Some(tokio::spawn(supervise(host.clone(), guard.clone(), listeners, mounted, folder)));
        let node = Self { address, http_address, name: member.name, running: Running { host, guard, supervisor } };
        tokio::select! {
            biased;
            error = node.failed() => {
                node.stop().await;
                Err(error)
            }
            () = node.running.ready() => Ok(node),
        }
    }

    /// Where clients reach it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Where it serves metrics, probes and the status page.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.running.host.cluster
    }

    /// A client of the node's cluster. It shows the node's certificate, if there is one, and so needs no token.
    pub async fn client(&self) -> Result<Client> {
        let options = withy_client::Options::default();
        let options = self.running.host.tuning.tls().cloned().into_iter().fold(options, withy_client::Options::tls);
        Client::connect_with([&self.address], options).await
    }

    /// Returns if the node has stopped by itself, such as after a fault of its disk.
    pub async fn failed(&self) -> Error {
        let mut failure = self.running.host.failure.subscribe();
        let first = failure.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        first.unwrap_or_else(|| Error::internal("the node has stopped"))
    }

    /// Hands over the groups that it leads, finishes the requests that run, and closes its folder.
    pub async fn stop(mut self) {
        let host = self.running.host.clone();
        host.leaving.store(true, Ordering::Relaxed);
        let hand_over = host.running().into_iter().map(|replica| {
            let host = &host;
            async move {
                replica.raft.runtime_config().elect(false);
                replica.hand_over(host, replica.heirs()).await;
            }
        });
        host.stop.run_until_cancelled(join_all(hand_over.collect::<Vec<_>>())).await;
        self.running.guard.close().await;
        let supervisor = self.running.supervisor.take();
        drop((host, self));
        if let Some(supervisor) = supervisor {
            supervisor.await.ok();
        }
    }
}

impl Running {
    /// Returns once the replicas run and the node knows its cluster.
    async fn ready(&self) {
        self.host.replicas.subscribe().wait_for(|running| running.len() >= self.host.store.groups().len()).await.ok();
        self.host.meta.watch_shape().wait_for(|shape| shape.cluster.is_some()).await.ok();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.host.stop.cancel();
    }
}

/// The folder remembers what was given, so that a restart needs no flags.
fn tune(config: &Config, folder: &mut Folder, addresses: Addresses) -> Tuning {
    let identity = &mut folder.identity;
    let given_ms = config.repair_after.map(|time| u64::try_from(time.as_millis()).unwrap_or(u64::MAX));
    identity.repair_after_ms = given_ms.or(identity.repair_after_ms);
    identity.range_bytes = config.range_bytes.or(identity.range_bytes);
    Tuning {
        address: addresses.advertised,
        peer_address: addresses.peer,
        certs: addresses.certs,
        http_is_local: addresses.http.is_some_and(|it| it.ip().is_loopback()),
        seeds: config.join.clone(),
        repair_after: identity.repair_after_ms.map_or(Duration::from_secs(300), Duration::from_millis),
        range_bytes: identity.range_bytes.unwrap_or(64 << 20),
    }
}

/// Runs the node until it stops or fails, and then closes everything in order.
async fn supervise(
    host: Arc<Host>,
    guard: Guard,
    listeners: Vec<(Door, TcpListener)>,
    mounted: Routes,
    folder: Folder,
) {
    let serving = host.clone();
    let server = tokio::spawn(async move {
        if let Err(cause) = api::serve(serving.clone(), guard, listeners, mounted).await {
            serving.fail(Error::internal(format!("the server stopped: {cause}")));
        }
    });
    let stalls = host.stalls.clone();
    host.spawn(async move { stalls.keep_pulse().await });
    // A node that was removed must hear so before its replicas vote.
    host.stop.run_until_cancelled(host.greet_all()).await;
    host.spawn(host.clone().keep_in_touch());
    host.spawn(steward::run(host.clone()));
    host.spawn(indexes::builder::run(host.clone()));
    roster::run(&host).await;
    join_all(host.running().iter().map(|replica| host.stop_replica(replica.group.id)).collect::<Vec<_>>()).await;
    host.tasks.close();
    host.tasks.wait().await;
    let abort = server.abort_handle();
    timeout(Duration::from_secs(1), server).await.ok();
    abort.abort();
    // Connections end in tasks of their own, and each holds the store until then.
    let (store, patience) = (host.store.clone(), Instant::now() + Duration::from_secs(2));
    drop(host);
    while Arc::strong_count(&store) > 1 && Instant::now() < patience {
        sleep(Duration::from_millis(5)).await;
    }
    blocking(move || store.sync()).await.ok();
    drop(folder);
}
