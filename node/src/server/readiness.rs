//! Whether a node can serve, for `/readyz` and gRPC's health service.

use std::sync::Arc;
use std::time::Duration;

use withy_store::Store;

use crate::context::Context;
use crate::replica::Registry;
use crate::routing::{MetaClient, RetryState};

/// Under the second that probes wait by default.
const ASKING_TIME: Duration = Duration::from_millis(800);

pub(crate) struct Readiness {
    pub context: Arc<Context>,
    pub store: Arc<Store>,
    pub registry: Arc<Registry>,
    pub meta: Arc<MetaClient>,
}

impl Readiness {
    /// A node is ready if it runs its replicas, and a majority of the meta group has just answered
    /// it.
    pub async fn why_not(&self) -> Option<&'static str> {
        if self.context.is_leaving() || self.context.stop.is_cancelled() {
            Some("stopping")
        } else if self.registry.all().len() < self.store.groups().len() {
            Some("starting")
        } else if self
            .meta
            .fresh_view(&mut RetryState::new(ASKING_TIME))
            .await
            .is_err()
        {
            Some("no majority of the meta group answers")
        } else {
            None
        }
    }
}
