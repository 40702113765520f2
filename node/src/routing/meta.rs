//! Reading and changing the cluster's state, from any node.
//!
//! A change is optimistic: it edits a copy of the latest state, and the meta group applies the
//! difference only if its state still has that version. Otherwise the edit runs again.

use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::timeout_at;
use withy_model::{GroupId, Result};
use withy_proto::peer::{call, reply};
use withy_proto::store::ClusterState;
use withy_store::{GroupError, cluster_state};

use super::{AttemptError, RetryState, Router, retry};
use crate::cluster::{RequestKey, View, ViewCache};

pub(crate) struct MetaClient {
    view: Arc<ViewCache>,
    router: Arc<Router>,
    /// Held during a change, so that this node's own changes do not make each other start again.
    changing: Mutex<()>,
}

impl MetaClient {
    pub fn new(view: Arc<ViewCache>, router: Arc<Router>) -> Self {
        Self {
            view,
            router,
            changing: Mutex::default(),
        }
    }

    /// The state as this node last heard it, which may be stale.
    pub fn view(&self) -> Arc<View> {
        self.view.get()
    }

    /// A linearizable read: the state with every change that was acknowledged before the call, or as long
    /// before it as the request allows.
    pub async fn fresh_view(&self, retry: &mut RetryState) -> Result<Arc<View>> {
        let deadline = retry.deadline;
        let staleness = retry.staleness;
        let failed = |error| AttemptError::Group(GroupId::META, error);
        retry!(retry, async {
            let barrier = self
                .router
                .local()
                .map_err(failed)?
                .catch_up(GroupId::META, staleness);
            let passed = timeout_at(deadline, barrier).await;
            passed.unwrap_or(Err(GroupError::Unknown)).map_err(failed)
        })?;
        Ok(self.view())
    }

    /// Applies `edit` to the latest state, and returns a state that holds the change.
    ///
    /// With a `request` it takes effect once. Without one, `edit` may run again on a state that
    /// already has its change, so it must be idempotent.
    pub async fn change(
        &self,
        request: Option<RequestKey>,
        retry: &mut RetryState,
        mut edit: impl FnMut(&mut ClusterState) -> Result<()> + Send,
    ) -> Result<Arc<View>> {
        let turn = timeout_at(retry.deadline, self.changing.lock()).await;
        let _turn = turn.map_err(|_| retry.timed_out(GroupId::META))?;
        retry!(retry, self.try_change(request, retry, &mut edit))
    }

    async fn try_change(
        &self,
        request: Option<RequestKey>,
        retry: &mut RetryState,
        edit: &mut (dyn FnMut(&mut ClusterState) -> Result<()> + Send),
    ) -> Result<Arc<View>, AttemptError> {
        let view = self.fresh_view(retry).await?;
        if let Some(request) = request
            && request.is_among(&view.state.recent_requests)?
        {
            return Ok(view);
        }
        let mut state = ClusterState::clone(&view.state);
        edit(&mut state)?;
        if state == *view.state {
            return Ok(view);
        }
        let record = request
            .map(|it| it.to_record(view.level))
            .unwrap_or_default();
        let change = call::Kind::ChangeMeta(cluster_state::diff(&view.state, &state, record));
        let error = match self
            .router
            .call_leader(GroupId::META, change, retry.deadline)
            .await
        {
            Ok(reply::Kind::Accepted(true)) => {
                retry.maybe_applied = true;
                let is_newer = |next: &View| next.state.version > view.state.version;
                return Ok(self.wait_for(retry, is_newer).await?);
            }
            // Another change came first. As with keys that have moved, the caller's state was
            // stale.
            Ok(_) => GroupError::NotOwner,
            Err(error) => error,
        };
        retry.note_failed_write(&error);
        Err(AttemptError::Group(GroupId::META, error))
    }

    /// Waits until this node has a state that passes `test`.
    pub async fn wait_for(
        &self,
        retry: &RetryState,
        test: impl Fn(&View) -> bool,
    ) -> Result<Arc<View>> {
        let mut changes = self.view.changes();
        loop {
            let view = self.view();
            if test(&view) {
                return Ok(view);
            }
            if timeout_at(retry.deadline, changes.changed()).await.is_err() {
                return Err(retry.timed_out(GroupId::META));
            }
        }
    }
}
