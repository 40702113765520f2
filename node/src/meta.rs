//! Reading and changing the meta group's state, from any node.

use std::sync::Arc;

use tokio::time::timeout_at;
use withy_model::{GroupId, Result};
use withy_proto::peer::{call, detour, reply};
use withy_proto::store::ClusterState;
use withy_store::meta;

use crate::gateway::Attempts;
use crate::host::Host;
use crate::request_key::RequestKey;
use crate::view::View;

impl Host {
    /// The state with every change that was made before.
    pub async fn fresh_view(&self, attempts: &mut Attempts) -> Result<Arc<View>> {
        loop {
            let passed = match self.replica(GroupId::META) {
                Some(meta) => timeout_at(attempts.deadline, meta.barrier()).await,
                None => Ok(Err(detour::Kind::NotLeader.into())),
            };
            match passed.unwrap_or_else(|_| Err(detour::Kind::Unknown.into())) {
                Ok(()) => return Ok(self.view()),
                Err(detour) => attempts.retry(GroupId::META, detour).await?,
            }
        }
    }

    /// Applies `edit` to the latest state, again if another change came first. Returns a state that holds the change.
    ///
    /// With a request id it takes effect once. Without one, `edit` may run again on a state that has its change.
    pub async fn change_meta(
        self: &Arc<Self>,
        request: Option<RequestKey>,
        attempts: &mut Attempts,
        mut edit: impl FnMut(&mut ClusterState) -> Result<()>,
    ) -> Result<Arc<View>> {
        let _turn = timeout_at(attempts.deadline, self.changing_meta.lock())
            .await
            .map_err(|_| attempts.give_up(GroupId::META))?;
        loop {
            let view = self.fresh_view(attempts).await?;
            if request.map_or(Ok(false), |it| it.is_among(&view.state.recent_requests))? {
                return Ok(view);
            }
            let mut state = ClusterState::clone(&view.state);
            edit(&mut state)?;
            if state == *view.state {
                return Ok(view);
            }
            let record = request.map(|it| it.to_record(view.level)).unwrap_or_default();
            let change = call::Kind::ChangeMeta(meta::diff(&view.state, &state, record));
            match self.ask_leader(GroupId::META, change, attempts.deadline).await {
                Ok(reply::Kind::Accepted(true)) => {
                    attempts.maybe_applied = true;
                    return self.view_where(attempts, |next| next.state.version > view.state.version).await;
                }
                Ok(_) => attempts.retry(GroupId::META, detour::Kind::NotOwner.into()).await?,
                Err(detour) => {
                    attempts.note_write(&detour);
                    attempts.retry(GroupId::META, detour).await?;
                }
            }
        }
    }

    /// Waits for a state that passes `test`.
    pub async fn view_where(&self, attempts: &Attempts, test: impl Fn(&View) -> bool) -> Result<Arc<View>> {
        let mut changes = self.meta.watch_shape();
        loop {
            let view = self.view();
            if test(&view) {
                return Ok(view);
            }
            timeout_at(attempts.deadline, changes.changed()).await.map_err(|_| attempts.give_up(GroupId::META))?.ok();
        }
    }
}
