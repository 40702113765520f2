//! An operator's requests about nodes, placement and tokens. Each commits one edit of the cluster's
//! state.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;
use withy_model::{Error, GroupId, NodeId, Reason, ReplicaId, RequestId, Result, Role, levels};
use withy_proto::peer::JoinRequest;
use withy_proto::store::ClusterState;
use withy_proto::v1;

use super::placement::{self, join, plans, rebalance};
use super::status::rebalance::{describe_job, describe_plan};
use crate::cluster::{ClusterReport, Detail, RequestKey, members, tokens};
use crate::context::now_micros;
use crate::routing::{MetaClient, Reports, RetryState};

#[derive(Clone)]
pub(crate) struct Operator {
    meta: Arc<MetaClient>,
    reports: Reports,
}

/// What a new node needs to start.
pub(crate) struct Joined {
    pub node: NodeId,
    pub name: String,
    pub meta_replica: ReplicaId,
}

impl Operator {
    pub fn new(meta: Arc<MetaClient>, reports: Reports) -> Self {
        Self { meta, reports }
    }

    /// Commits an edit from `placement`, together with what the controller would do next, so that
    /// the answer shows the effect.
    pub async fn change_placement(
        &self,
        key: RequestKey,
        retry: &mut RetryState,
        edit: impl Fn(&mut ClusterState, &ClusterReport) -> Result<()> + Sync,
    ) -> Result<v1::Rebalance> {
        let report = self.report_for_planning(retry).await?;
        let edit = |state: &mut ClusterState| {
            edit(state, &report)?;
            placement::reconcile(state, &report);
            Ok(())
        };
        let view = self.meta.change(Some(key), retry, edit).await?;
        Ok(describe_job(&view.state, &report))
    }

    pub async fn rebalance_progress(&self, retry: &mut RetryState) -> Result<v1::Rebalance> {
        self.meta.fresh_view(retry).await?;
        let report = self.reports.gather(retry.deadline, Detail::Brief).await;
        Ok(describe_job(&report.view.state, &report))
    }

    /// Makes a plan and stores it, so that exactly this one can be applied later.
    pub async fn plan_rebalance(&self, retry: &mut RetryState) -> Result<v1::Plan> {
        let report = self.report_for_planning(retry).await?;
        let mut described = v1::Plan::default();
        let make = |state: &mut ClusterState| {
            let plan = plans::make(state, &report);
            described = describe_plan(state, &report, &plan);
            described.id = plans::remember(state, &plan);
            Ok(())
        };
        self.meta.change(None, retry, make).await?;
        Ok(described)
    }

    /// A report of the latest state. It waits a little for splits to end, since they move
    /// partitions between groups.
    async fn report_for_planning(&self, retry: &mut RetryState) -> Result<ClusterReport> {
        self.meta.fresh_view(retry).await?;
        let briefly = RetryState::new(retry.deadline.saturating_duration_since(Instant::now()) / 8);
        self.meta
            .wait_for(&briefly, |view| !rebalance::is_splitting(&view.state))
            .await
            .ok();
        Ok(self.reports.gather(retry.deadline, Detail::Usage).await)
    }

    /// Adds a node to the cluster. Asking again with the same folder adds no second one.
    pub async fn join(&self, request: &JoinRequest) -> Result<Joined> {
        let mut retry = RetryState::default();
        let report = self.reports.gather(retry.deadline, Detail::Usage).await;
        let mut node = NodeId::default();
        let admit = |state: &mut ClusterState| {
            node = NodeId(join::add_node(state, &report, request)?);
            Ok(())
        };
        let view = self.meta.change(None, &mut retry, admit).await?;
        let member = view
            .group(GroupId::META)
            .and_then(|group| members::on(&group.wanted, node.0));
        let member = member
            .ok_or_else(|| Error::new(Reason::Unreachable, "the node was removed as it joined"))?;
        let name = view.name(node);
        tracing::info!("{name} joined the cluster");
        Ok(Joined {
            node,
            name,
            meta_replica: ReplicaId(member.replica),
        })
    }

    /// Returns the token's secret, which is stored nowhere.
    pub async fn create_token(
        &self,
        id: RequestId,
        name: &str,
        role: Role,
        tables: &[String],
        retry: &mut RetryState,
    ) -> Result<String> {
        let secret = tokens::new_secret();
        let mut token = tokens::new_token(&secret, role, id, now_micros());
        if !tables.is_empty() {
            if role == Role::Admin {
                return Err(Error::invalid(
                    "an admin can make any token, so only one with the role read or write can be for some tables",
                ));
            }
            self.reports
                .require(Some(levels::TABLE_TOKENS), retry.deadline)
                .await?;
            let view = self.meta.fresh_view(retry).await?;
            let origins = tables.iter().map(|name| Ok(view.table(name)?.origin().0));
            token.tables = Vec::from_iter(origins.collect::<Result<BTreeSet<_>>>()?);
        }
        let edit = |state: &mut ClusterState| {
            // If the oldest node is down for good, a token made with a node certificate is the
            // first.
            state.settings.get_or_insert_default().has_first_token = true;
            tokens::add(state, name, token.clone())
        };
        self.meta.change(None, retry, edit).await?;
        tracing::info!("made the token {name} with the role {role}");
        Ok(secret)
    }

    pub async fn revoke_token(
        &self,
        key: RequestKey,
        name: &str,
        retry: &mut RetryState,
    ) -> Result<()> {
        self.meta
            .change(Some(key), retry, |state| tokens::revoke(state, name))
            .await?;
        tracing::info!("revoked the token {name}");
        Ok(())
    }
}
