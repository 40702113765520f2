//! Connecting, and keeping the picture of the cluster fresh.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use withy_model::{Error, Reason, Result};
use withy_proto::error_of;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use crate::credentials::Bearer;
use crate::definitions::Definitions;
use crate::lanes::Lanes;
use crate::merged::Change;
use crate::topology::{Target, Topology};
use crate::{Tls, describe, distrust};

/// How long `connect` waits for other endpoints after one answered, to compare their clusters.
const STRAGGLERS: Duration = Duration::from_millis(200);

/// How a [`Client`] behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The most time for one request or page, retries included. 10 seconds by default.
    pub timeout: Duration,
    tls: Option<Tls>,
    bearer: Result<Bearer>,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), tls: None, bearer: Ok(Bearer::default()) }
    }
}

impl Options {
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For a cluster whose nodes have certificates.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// The secret of a token. It is sent only over [`tls`](Self::tls).
    pub fn token(self, token: &str) -> Self {
        Self { bearer: Bearer::new(token), ..self }
    }
}

/// A connection to a cluster. Clones share it.
#[derive(Clone)]
pub struct Client {
    pub(crate) shared: Arc<Shared>,
    pub(crate) timeout: Duration,
}

pub(crate) struct Shared {
    pub cluster: AsciiMetadataValue,
    pub bearer: Bearer,
    pub topology: RwLock<Topology>,
    pub definitions: Definitions,
    pub gets: Lanes<v1::GetRequest>,
    pub changes: Lanes<Change>,
    /// Where the connections run.
    pub runtime: Handle,
    /// Holds one wish for a fresh layout, so that many stale requests cause one refresh.
    refresh: mpsc::Sender<()>,
}

impl Client {
    /// Connects through any of `endpoints` (`host:port`), and learns the other nodes from it.
    ///
    /// Dead endpoints are skipped. Endpoints of different clusters are refused.
    pub async fn connect(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::connect_with(endpoints, Options::default()).await
    }

    pub async fn connect_with(endpoints: impl IntoIterator<Item = impl AsRef<str>>, options: Options) -> Result<Self> {
        let targets = endpoints
            .into_iter()
            .map(|it| Target::open(it.as_ref(), options.tls.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        if targets.is_empty() {
            return Err(Error::invalid("no endpoint was given"));
        }
        // Far enough to mean never, near enough to add to the clock.
        let request_time = options.timeout.min(Duration::from_secs(1 << 30));
        let bearer = if options.tls.is_some() { options.bearer? } else { Bearer::default() };
        let (layout, answered) = first_layout(&targets, &bearer, request_time).await?;
        let cluster = layout.cluster_id.parse().map_err(|_| Error::internal("a node sent a malformed cluster id"))?;
        let mut topology = Topology::new(targets.clone(), options.tls);
        targets.iter().filter(|it| !answered.contains(&it.address)).for_each(|silent| topology.shun(silent));
        topology.learn(layout);
        let (refresh, wishes) = mpsc::channel(1);
        let (topology, (gets, changes), runtime) = (RwLock::new(topology), Default::default(), Handle::current());
        let definitions = Definitions::default();
        let shared = Arc::new(Shared { cluster, bearer, topology, definitions, gets, changes, runtime, refresh });
        tokio::spawn(refresh_layout(Arc::downgrade(&shared), wishes));
        Ok(Self { shared, timeout: request_time })
    }
}

impl Shared {
    pub fn want_refresh(&self) {
        // A full channel means that a refresh is on its way.
        self.refresh.try_send(()).ok();
    }
}

async fn fetch_layout(target: &Target, bearer: &Bearer) -> Result<v1::Layout, tonic::Status> {
    let mut service = ClusterClient::new(target.channel.clone()).max_decoding_message_size(usize::MAX);
    service.get_layout(bearer.sign(v1::GetLayoutRequest {})).await.map(tonic::Response::into_inner)
}

/// Asks every endpoint until one answers, or turns the caller away. Returns the layout, and the endpoints that answered.
async fn first_layout(targets: &[Target], bearer: &Bearer, patience: Duration) -> Result<(v1::Layout, Vec<Arc<str>>)> {
    let mut deadline = Instant::now() + patience;
    let ask = async |index: usize, pause| {
        sleep(pause).await;
        (index, fetch_layout(&targets[index], bearer).await)
    };
    let mut asking: FuturesUnordered<_> = (0..targets.len()).map(|index| ask(index, Duration::ZERO)).collect();
    let mut causes = vec![None; targets.len()];
    let mut found: Option<v1::Layout> = None;
    let mut refusal: Option<Error> = None;
    let mut answered: Vec<Arc<str>> = Vec::new();
    while let Ok(Some((index, reply))) = timeout_at(deadline, asking.next()).await {
        let address = &targets[index].address;
        match (reply, &found) {
            (Ok(layout), Some(first)) if layout.cluster_id != first.cluster_id => {
                let (other, theirs, ours) = (&answered[0], &layout.cluster_id, &first.cluster_id);
                let message = format!("{address} is in cluster {theirs} but {other} is in cluster {ours}; use one");
                return Err(Error::new(Reason::WrongCluster, message));
            }
            (Ok(layout), _) => {
                deadline = deadline.min(Instant::now() + STRAGGLERS);
                found.get_or_insert(layout);
                answered.push(address.clone());
            }
            (Err(status), _) => {
                let said = error_of(&status).or_else(|| distrust(&status));
                let is_final = |it: &Error| matches!(it.reason, Reason::Unauthenticated | Reason::PermissionDenied);
                refusal = refusal.or(said.filter(is_final).map(|error| error.context(address)));
                causes[index] = Some(describe(&status));
                asking.push(ask(index, Duration::from_millis(50)));
            }
        }
        let all_heard =
            targets.iter().zip(&causes).all(|(it, cause)| cause.is_some() || answered.contains(&it.address));
        if (found.is_some() || refusal.is_some()) && all_heard {
            break;
        }
    }
    if let (None, Some(error)) = (&found, refusal) {
        return Err(error);
    }
    found.map(|layout| (layout, answered)).ok_or_else(|| {
        let line = |(target, cause): (&Target, Option<String>)| {
            format!("{}: {}", target.address, cause.as_deref().unwrap_or("no answer"))
        };
        let lines: Vec<_> = targets.iter().zip(causes).map(line).collect();
        Error::new(Reason::Unreachable, format!("no node answered within {patience:?} ({})", lines.join("; ")))
    })
}

/// Ends when the last clone of the client is dropped.
async fn refresh_layout(shared: std::sync::Weak<Shared>, mut wishes: mpsc::Receiver<()>) {
    loop {
        // Requests that any node may take never learn that the layout is stale, so it is also fetched unasked.
        timeout(Duration::from_secs(30), wishes.recv()).await.ok();
        let Some(shared) = shared.upgrade() else { return };
        let target = shared.topology.read().any();
        match timeout(Duration::from_secs(3), fetch_layout(&target, &shared.bearer)).await {
            Ok(Ok(layout)) if shared.cluster == layout.cluster_id => shared.topology.write().learn(layout),
            _ => shared.topology.write().shun(&target),
        }
        drop(shared);
        sleep(Duration::from_millis(100)).await;
    }
}
