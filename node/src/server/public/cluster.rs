//! The service `Cluster`: status, placement, tokens, verification and recovery.

use std::sync::Arc;

use prost::{Message, Name};
use tonic::{Request, Response, Status};
use withy_model::{Error, GroupId, Reason, Result};
use withy_proto::store::{ClusterState, Token};
use withy_proto::v1::{self, cluster_server::Cluster};
use withy_proto::{decode_all, status_of};

use super::metadata::{open, request_key};
use super::{Reply, partitions, reply};
use crate::cluster::{ClusterReport, Detail, moves};
use crate::context::Context;
use crate::context::config::check_replicas;
use crate::control::placement::{nodes, pins, plans, rebalance};
use crate::control::purge::Purger;
use crate::control::status::histories::histories;
use crate::control::status::{health, hot_spots};
use crate::control::{Operator, Recovery, Verifier, split};
use crate::routing::{MetaClient, Reports, Router};

pub(crate) struct ClusterService {
    pub context: Arc<Context>,
    pub router: Arc<Router>,
    pub meta: Arc<MetaClient>,
    pub reports: Reports,
    pub operator: Operator,
    pub verifier: Verifier,
    pub purger: Purger,
    pub recovery: Recovery,
}

impl ClusterService {
    /// A request's message, and a report with every partition's size and load in the caller's tables.
    async fn with_usage<M>(&self, request: Request<M>) -> (M, ClusterReport) {
        let (message, retry) = open(request);
        let mut report = self.reports.gather(retry.deadline, Detail::Usage).await;
        report.view = report.view.limited_to(&retry.rights);
        (message, report)
    }

    /// Commits `edit` once for the request, whose id `id_of` gives.
    async fn change_placement<M: Message + Name>(
        &self,
        request: Request<M>,
        id_of: fn(&M) -> &str,
        edit: fn(&M, &mut ClusterState, &ClusterReport) -> Result<()>,
    ) -> Result<v1::Rebalance, Status> {
        let (message, mut retry) = open(request);
        let key = request_key(id_of(&message), &message)?;
        let edit = |state: &mut ClusterState, report: &ClusterReport| edit(&message, state, report);
        self.operator
            .change_placement(key, &mut retry, edit)
            .await
            .map_err(status_of)
    }
}

#[tonic::async_trait]
impl Cluster for ClusterService {
    async fn get_status(&self, request: Request<v1::GetStatusRequest>) -> Reply<v1::Status> {
        let (_, retry) = open(request);
        let report = self.reports.gather(retry.deadline, Detail::Usage).await;
        Ok(Response::new(health::status(&report, self.context.cluster)))
    }

    async fn list_histories(
        &self,
        request: Request<v1::ListHistoriesRequest>,
    ) -> Reply<v1::ListHistoriesResponse> {
        let (_, report) = self.with_usage(request).await;
        let histories = histories(&report);
        Ok(Response::new(v1::ListHistoriesResponse { histories }))
    }

    async fn get_layout(&self, request: Request<v1::GetLayoutRequest>) -> Reply<v1::Layout> {
        let (_, retry) = open(request);
        let view = self.meta.view().limited_to(&retry.rights);
        // The bounds of a range are keys of its table.
        let shown = |mut group: v1::Descriptor| {
            let is_own = |it: &v1::RangePartition| view.table_with_id(it.table.into()).is_some();
            group
                .ranges
                .retain(|it| !retry.rights.is_limited() || is_own(it));
            group
        };
        let state = &view.state;
        let leader = |&group: &u64| Some((group, self.router.leader_of(GroupId(group))?.0));
        let zoned = state.nodes.iter().filter(|it| !it.1.zone.is_empty());
        Ok(Response::new(v1::Layout {
            cluster_id: self.context.cluster.to_string(),
            version: state.version,
            hash_partitions: view.settings.hash_partitions,
            addresses: state
                .nodes
                .iter()
                .map(|(&id, node)| (id, node.address.clone()))
                .collect(),
            groups: state
                .groups
                .values()
                .filter_map(|group| group.descriptor.clone())
                .map(shown)
                .collect(),
            leaders: state.groups.keys().filter_map(leader).collect(),
            zones: zoned.map(|(&id, node)| (id, node.zone.clone())).collect(),
        }))
    }

    async fn list_partitions(
        &self,
        request: Request<v1::ListPartitionsRequest>,
    ) -> Reply<v1::ListPartitionsResponse> {
        let (request, report) = self.with_usage(request).await;
        reply(partitions::list(&report, request))
    }

    async fn get_hot_spots(&self, request: Request<v1::GetHotSpotsRequest>) -> Reply<v1::HotSpots> {
        let (_, report) = self.with_usage(request).await;
        Ok(Response::new(hot_spots::spots(&report)))
    }

    async fn plan_rebalance(&self, request: Request<v1::PlanRebalanceRequest>) -> Reply<v1::Plan> {
        let (_, mut retry) = open(request);
        reply(self.operator.plan_rebalance(&mut retry).await)
    }

    async fn get_rebalance(
        &self,
        request: Request<v1::GetRebalanceRequest>,
    ) -> Reply<v1::Rebalance> {
        let (_, mut retry) = open(request);
        reply(self.operator.rebalance_progress(&mut retry).await)
    }

    async fn apply_rebalance(
        &self,
        request: Request<v1::ApplyRebalanceRequest>,
    ) -> Reply<v1::Rebalance> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |it, state, report| {
                let rate_bytes = it.rate_bytes.unwrap_or(moves::DEFAULT_RATE_BYTES);
                plans::apply(state, report, &it.plan_id, rate_bytes)
            },
        );
        Ok(Response::new(changed.await?))
    }

    async fn pause_rebalance(
        &self,
        request: Request<v1::PauseRebalanceRequest>,
    ) -> Reply<v1::Rebalance> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |_, state, _| rebalance::pause(state),
        );
        Ok(Response::new(changed.await?))
    }

    async fn resume_rebalance(
        &self,
        request: Request<v1::ResumeRebalanceRequest>,
    ) -> Reply<v1::Rebalance> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |it, state, _| rebalance::resume(state, it.rate_bytes),
        );
        Ok(Response::new(changed.await?))
    }

    async fn cancel_rebalance(
        &self,
        request: Request<v1::CancelRebalanceRequest>,
    ) -> Reply<v1::Rebalance> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |_, state, _| {
                rebalance::cancel(state);
                Ok(())
            },
        );
        Ok(Response::new(changed.await?))
    }

    async fn update_cluster(
        &self,
        request: Request<v1::UpdateClusterRequest>,
    ) -> Reply<v1::UpdateClusterResponse> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |it, state, _| {
                let settings = state.settings.get_or_insert_default();
                settings.replicas = check_replicas(it.replicas.unwrap_or(settings.replicas))?;
                settings.auto_rebalance = it.auto_rebalance.unwrap_or(settings.auto_rebalance);
                Ok(())
            },
        );
        changed.await?;
        Ok(Response::new(v1::UpdateClusterResponse {}))
    }

    async fn update_node(
        &self,
        request: Request<v1::UpdateNodeRequest>,
    ) -> Reply<v1::UpdateNodeResponse> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |it, state, _| nodes::update(state, it),
        );
        changed.await?;
        Ok(Response::new(v1::UpdateNodeResponse {}))
    }

    async fn drain_node(&self, request: Request<v1::DrainNodeRequest>) -> Reply<v1::Rebalance> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |it, state, report| nodes::drain(state, report, &it.name, it.remove),
        );
        Ok(Response::new(changed.await?))
    }

    async fn move_partition(
        &self,
        request: Request<v1::MovePartitionRequest>,
    ) -> Reply<v1::Rebalance> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |it, state, report| pins::move_partition(state, report, it.id, &it.from, &it.to),
        );
        Ok(Response::new(changed.await?))
    }

    async fn release_partition(
        &self,
        request: Request<v1::ReleasePartitionRequest>,
    ) -> Reply<v1::ReleasePartitionResponse> {
        let changed = self.change_placement(
            request,
            |it| &it.request_id,
            |it, state, _| pins::release(state, it.id),
        );
        changed.await?;
        Ok(Response::new(v1::ReleasePartitionResponse {}))
    }

    async fn split_partition(
        &self,
        request: Request<v1::SplitPartitionRequest>,
    ) -> Reply<v1::SplitPartitionResponse> {
        let (request, mut retry) = open(request);
        let subject = partitions::subject(&request.table, &request.index).map_err(status_of)?;
        let at = decode_all(request.at).map_err(status_of)?;
        let done = split::split(&self.meta, subject, &at, &mut retry).await;
        reply(done.map(|()| v1::SplitPartitionResponse {}))
    }

    async fn create_token(
        &self,
        request: Request<v1::CreateTokenRequest>,
    ) -> Reply<v1::CreateTokenResponse> {
        if self.context.settings.certs.is_none() {
            let message =
                "a node without TLS checks no tokens; start every node with --certs-dir first";
            return reply(Err(Error::new(Reason::Refused, message)));
        }
        let (request, mut retry) = open(request);
        let role = request.role.parse().map_err(status_of)?;
        let id = request_key(&request.request_id, &request)?.id;
        let secret = self
            .operator
            .create_token(id, &request.name, role, &request.tables, &mut retry)
            .await;
        reply(secret.map(|secret| v1::CreateTokenResponse { secret }))
    }

    async fn list_tokens(
        &self,
        request: Request<v1::ListTokensRequest>,
    ) -> Reply<v1::ListTokensResponse> {
        let (_, mut retry) = open(request);
        let view = self.meta.fresh_view(&mut retry).await.map_err(status_of)?;
        let describe = |(name, token): (&String, &Token)| v1::Token {
            name: name.clone(),
            role: token.role.clone(),
            create_micros: token.create_micros,
            is_limited: !token.tables.is_empty(),
            tables: Vec::from_iter(
                view.tables
                    .values()
                    .filter(|it| token.tables.contains(&it.origin().0))
                    .map(|it| it.name().to_owned()),
            ),
        };
        let tokens = view.state.tokens.iter().map(describe).collect();
        Ok(Response::new(v1::ListTokensResponse { tokens }))
    }

    async fn revoke_token(
        &self,
        request: Request<v1::RevokeTokenRequest>,
    ) -> Reply<v1::RevokeTokenResponse> {
        let (request, mut retry) = open(request);
        let key = request_key(&request.request_id, &request)?;
        let revoked = self
            .operator
            .revoke_token(key, &request.name, &mut retry)
            .await;
        reply(revoked.map(|()| v1::RevokeTokenResponse {}))
    }

    async fn verify(&self, request: Request<v1::VerifyRequest>) -> Reply<v1::Verification> {
        reply(self.verifier.verify(request.get_ref()).await)
    }

    async fn purge(&self, request: Request<v1::PurgeRequest>) -> Reply<v1::PurgeResponse> {
        let (request, mut retry) = open(request);
        reply(self.purger.step(request, &mut retry).await)
    }

    async fn recover_cluster(
        &self,
        request: Request<v1::RecoverClusterRequest>,
    ) -> Reply<v1::Recovery> {
        reply(self.recovery.recover(request.into_inner()).await)
    }
}
