//! Fetching the cluster's layout, and the background task that keeps the routing cache fresh.

use std::sync::Weak;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tonic::Status;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::handle::Shared;
use crate::routing::{Destination, Target};
use crate::transport::Bearer;

/// How often the layout is fetched unasked. Requests that any node may take never learn that it is
/// stale.
const REFRESH_PERIOD: Duration = Duration::from_secs(30);
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
/// The least time between two refreshes.
const REFRESH_PAUSE: Duration = Duration::from_millis(100);

/// Asks one node, once.
pub(super) async fn fetch(target: &Target, bearer: &Bearer) -> Result<v1::Layout, Status> {
    let mut service =
        ClusterClient::new(target.channel.clone()).max_decoding_message_size(usize::MAX);
    let request = bearer.request(v1::GetLayoutRequest {});
    Ok(service.get_layout(request).await?.into_inner())
}

/// Refreshes the layout on request and periodically, until the last handle on the connection is
/// dropped.
pub(super) async fn keep_fresh(shared: Weak<Shared>, mut requests: mpsc::Receiver<()>) {
    loop {
        timeout(REFRESH_PERIOD, requests.recv()).await.ok();
        let Some(shared) = shared.upgrade() else {
            return;
        };
        let target = shared.routes.pick(Destination::AnyNode).target;
        match timeout(FETCH_TIMEOUT, fetch(&target, &shared.bearer)).await {
            Ok(Ok(layout)) if shared.cluster_id == layout.cluster_id => {
                shared.routes.update(layout)
            }
            _ => shared.routes.mark_failed(&target),
        }
        drop(shared);
        sleep(REFRESH_PAUSE).await;
    }
}
