//! A running node, and the order in which its parts start and stop.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::DropGuard;
use withy_client::Client;
use withy_model::{ClusterId, Error, Result, levels};
use withy_store::{Store, cluster_state};

use super::parts::Parts;
use super::{first_token, start};
use crate::cluster::ViewCache;
use crate::context::folder::{Folder, local_fault};
use crate::context::{Config, Context, blocking};
use crate::handle::{Mounted, NodeHandle};
use crate::replica::Registry;
use crate::replica::leader::hand_over_all;
use crate::routing::Reports;
use crate::server::{Guard, Port, Server};

/// How long a stop waits for the server to end, and then for its connections.
const SERVER_TIME: Duration = Duration::from_secs(1);
const CONNECTIONS_TIME: Duration = Duration::from_secs(2);

/// A running node. Dropping it stops it in the background, and hands over nothing.
pub struct Node {
    name: String,
    http_address: Option<SocketAddr>,
    context: Arc<Context>,
    reports: Reports,
    registry: Arc<Registry>,
    guard: Guard,
    /// Ends once the folder is free again.
    supervisor: JoinHandle<()>,
    _stop_on_drop: DropGuard,
}

type Mount = Box<dyn FnOnce(NodeHandle) -> Result<Mounted> + Send>;

impl Node {
    /// Founds a cluster, joins one or starts again in one, and returns once the node serves.
    ///
    /// A new node with `join` addresses waits until one of them answers.
    pub async fn start(config: Config) -> Result<Self> {
        Self::launch(config, None).await
    }

    /// As [`start`](Self::start), and also serves what `mount` makes.
    #[doc(hidden)]
    pub async fn start_with(config: Config, mount: Mount) -> Result<Self> {
        Self::launch(config, Some(mount)).await
    }

    // As an `async fn` it would be compiled in each crate that calls it, and all of the node with
    // it.
    #[inline(never)]
    fn launch(config: Config, mount: Option<Mount>) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let start::Opened {
                name,
                folder,
                store,
                context,
                view,
                listeners,
                http_address,
            } = start::open(&config).await?;
            let stop_on_drop = context.stop.clone().drop_guard();
            let parts = Parts::new(context.clone(), store.clone(), view.clone());
            let mounted = mount.map(|mount| mount(parts.handle())).transpose()?;
            let server = parts.server(mounted, config.memory_bytes);
            first_token::begin(&context, &parts.meta)
                .map_err(|cause| local_fault(&folder.path, cause))?;
            let node = Self {
                name,
                http_address,
                context,
                reports: parts.reports.clone(),
                registry: parts.registry.clone(),
                guard: server.guard.clone(),
                supervisor: tokio::spawn({
                    let store = store.clone();
                    let view = view.clone();
                    async move {
                        let context = parts.context.clone();
                        run(parts, server, listeners).await;
                        // Below level 2 a recovery does not note which nodes it has removed.
                        let is_emptied = context.is_superseded()
                            && cluster_state::level(&view.get().state) >= levels::PURGE.level;
                        close(folder, store, view, is_emptied).await;
                    }
                }),
                _stop_on_drop: stop_on_drop,
            };
            let error = tokio::select! {
                biased;
                error = node.failed() => error,
                () = wait_until_serving(&node.registry, store, view) => return Ok(node),
            };
            node.stop().await;
            Err(error)
        })
    }

    /// Where clients reach it.
    pub fn address(&self) -> &str {
        &self.context.settings.address
    }

    /// Where it serves metrics, probes and the status page.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn cluster_id(&self) -> ClusterId {
        self.context.cluster
    }

    /// A client of the node's cluster. It shows the node's certificate, if there is one, and so
    /// needs no token.
    pub async fn client(&self) -> Result<Client> {
        let mut options = withy_client::Options::default();
        if let Some(tls) = self.context.settings.tls() {
            options = options.tls(tls.clone());
        }
        Client::connect_with([&self.context.settings.address], options).await
    }

    /// Returns if the node has stopped by itself, such as after a fault of its disk.
    pub async fn failed(&self) -> Error {
        self.context.failure().await
    }

    /// Hands over the groups that it leads, finishes the requests that run, and closes its folder.
    pub async fn stop(self) {
        let Self {
            context,
            reports,
            registry,
            guard,
            supervisor,
            _stop_on_drop: _stopping,
            ..
        } = self;
        context.begin_leaving();
        let replicas = registry.all();
        let handing_over = hand_over_all(context.id, &reports, &replicas);
        context.stop.run_until_cancelled(handing_over).await;
        guard.close().await;
        // These hold the folder's files open.
        drop((replicas, reports, registry, guard));
        context.stop.cancel();
        supervisor.await.ok();
    }
}

/// Returns once every replica runs and the node knows its cluster.
async fn wait_until_serving(registry: &Registry, store: Arc<Store>, view: Arc<ViewCache>) {
    registry
        .wait_for_count(|count| count >= store.groups().len())
        .await;
    view.changes()
        .wait_for(|meta| meta.cluster.is_some())
        .await
        .ok();
}

/// Runs the node until it stops or fails, and returns once its tasks have ended.
async fn run(parts: Parts, server: Server, listeners: Vec<(Port, TcpListener)>) {
    let context = parts.context.clone();
    let mut serving = tokio::spawn({
        let context = context.clone();
        async move {
            if let Err(cause) = server.run(listeners).await {
                context.fail(Error::internal(format!("the server stopped: {cause}")));
            }
        }
    });
    context.spawn({
        let context = context.clone();
        async move { context.stalls.run().await }
    });
    let greeter = parts.greeter();
    // A node that was removed must hear so before its replicas vote.
    context.stop.run_until_cancelled(greeter.greet_all()).await;
    context.spawn(greeter.run());
    context.spawn(parts.expirer.clocks.clone().run());
    parts.launcher().run().await;

    context.tasks.close();
    context.tasks.wait().await;
    timeout(SERVER_TIME, &mut serving).await.ok();
    serving.abort();
}

/// Syncs the store, and frees the folder for another node.
async fn close(folder: Folder, store: Arc<Store>, view: Arc<ViewCache>, is_emptied: bool) {
    // Connections end in tasks of their own, and until then each keeps the store's files open.
    let deadline = Instant::now() + CONNECTIONS_TIME;
    let is_in_use = || Arc::strong_count(&store) > 1 || Arc::strong_count(&view) > 1;
    while is_in_use() && Instant::now() < deadline {
        sleep(Duration::from_millis(5)).await;
    }
    drop(view);
    blocking(move || store.sync()).await.ok();
    if is_emptied && let Err(cause) = blocking(move || folder.empty()).await {
        tracing::error!("cannot remove the rows of this node, which was removed: {cause}");
    }
}
