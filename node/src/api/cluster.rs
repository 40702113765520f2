//! The service `Cluster`.

use tonic::{Request, Response, Status};
use withy_model::{GroupId, Result};
use withy_proto::status_of;
use withy_proto::v1::{self, cluster_server::Cluster};

use super::{Api, attempts_of, partitions};
use crate::config::check_replicas;
use crate::hot;
use crate::request_key::RequestKey;
use crate::steward::{job, nodes, plans};
use crate::survey::Detail;

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(result: Result<T>) -> Reply<T> {
    result.map(Response::new).map_err(status_of)
}

#[tonic::async_trait]
impl Cluster for Api {
    async fn get_status(&self, request: Request<v1::GetStatusRequest>) -> Reply<v1::Status> {
        Ok(Response::new(self.0.survey(attempts_of(&request).deadline, Detail::Usage).await.status(self.0.cluster)))
    }

    async fn get_layout(&self, _: Request<v1::GetLayoutRequest>) -> Reply<v1::Layout> {
        let view = self.0.view();
        Ok(Response::new(v1::Layout {
            cluster_id: self.0.cluster.to_string(),
            version: view.state.version,
            hash_partitions: view.settings.hash_partitions,
            addresses: view.state.nodes.iter().map(|(&id, node)| (id, node.address.clone())).collect(),
            groups: view.state.groups.values().filter_map(|group| group.descriptor.clone()).collect(),
            leaders: view.state.groups.keys().filter_map(|&id| Some((id, self.0.leader_of(GroupId(id))?.0))).collect(),
        }))
    }

    async fn list_partitions(&self, request: Request<v1::ListPartitionsRequest>) -> Reply<v1::ListPartitionsResponse> {
        let survey = self.0.survey(attempts_of(&request).deadline, Detail::Usage).await;
        reply(partitions::list(&survey, request.into_inner()))
    }

    async fn plan_rebalance(&self, request: Request<v1::PlanRebalanceRequest>) -> Reply<v1::Plan> {
        reply(self.plan(attempts_of(&request)).await)
    }

    async fn apply_rebalance(&self, request: Request<v1::ApplyRebalanceRequest>) -> Reply<v1::Rebalance> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        let rate_bytes = it.rate_bytes.unwrap_or(job::DEFAULT_RATE_BYTES);
        reply(
            self.steer(RequestKey::new(&it.request_id, it), attempts, |state, survey| {
                plans::apply(state, survey, &it.plan_id, rate_bytes)
            })
            .await,
        )
    }

    async fn get_rebalance(&self, request: Request<v1::GetRebalanceRequest>) -> Reply<v1::Rebalance> {
        reply(self.progress(attempts_of(&request)).await)
    }

    async fn pause_rebalance(&self, request: Request<v1::PauseRebalanceRequest>) -> Reply<v1::Rebalance> {
        let it = request.get_ref();
        reply(
            self.steer(RequestKey::new(&it.request_id, it), attempts_of(&request), |state, _| job::pause(state)).await,
        )
    }

    async fn resume_rebalance(&self, request: Request<v1::ResumeRebalanceRequest>) -> Reply<v1::Rebalance> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        reply(
            self.steer(RequestKey::new(&it.request_id, it), attempts, |state, _| job::resume(state, it.rate_bytes))
                .await,
        )
    }

    async fn cancel_rebalance(&self, request: Request<v1::CancelRebalanceRequest>) -> Reply<v1::Rebalance> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        let cancelled = self.steer(RequestKey::new(&it.request_id, it), attempts, |state, _| {
            job::cancel(state);
            Ok(())
        });
        reply(cancelled.await)
    }

    async fn update_cluster(&self, request: Request<v1::UpdateClusterRequest>) -> Reply<v1::UpdateClusterResponse> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        let updated = self.steer(RequestKey::new(&it.request_id, it), attempts, |state, _| {
            let settings = state.settings.get_or_insert_default();
            settings.replicas = check_replicas(it.replicas.unwrap_or(settings.replicas))?;
            settings.auto_rebalance = it.auto_rebalance.unwrap_or(settings.auto_rebalance);
            Ok(())
        });
        reply(updated.await.map(|_| v1::UpdateClusterResponse {}))
    }

    async fn update_node(&self, request: Request<v1::UpdateNodeRequest>) -> Reply<v1::UpdateNodeResponse> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        let updated = self.steer(RequestKey::new(&it.request_id, it), attempts, |state, _| nodes::update(state, it));
        reply(updated.await.map(|_| v1::UpdateNodeResponse {}))
    }

    async fn drain_node(&self, request: Request<v1::DrainNodeRequest>) -> Reply<v1::Rebalance> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        reply(
            self.steer(RequestKey::new(&it.request_id, it), attempts, |state, survey| {
                nodes::drain(state, survey, &it.name, it.remove)
            })
            .await,
        )
    }

    async fn move_partition(&self, request: Request<v1::MovePartitionRequest>) -> Reply<v1::Rebalance> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        let moved = self.steer(RequestKey::new(&it.request_id, it), attempts, |state, survey| {
            plans::move_partition(state, survey, it.id, &it.from, &it.to)
        });
        reply(moved.await)
    }

    async fn release_partition(
        &self,
        request: Request<v1::ReleasePartitionRequest>,
    ) -> Reply<v1::ReleasePartitionResponse> {
        let (attempts, it) = (attempts_of(&request), request.get_ref());
        let released =
            self.steer(RequestKey::new(&it.request_id, it), attempts, |state, _| plans::release(state, it.id));
        reply(released.await.map(|_| v1::ReleasePartitionResponse {}))
    }

    async fn split_partition(&self, request: Request<v1::SplitPartitionRequest>) -> Reply<v1::SplitPartitionResponse> {
        let attempts = attempts_of(&request);
        reply(partitions::split(&self.0, request.into_inner(), attempts).await.map(|()| v1::SplitPartitionResponse {}))
    }

    async fn get_hot_spots(&self, request: Request<v1::GetHotSpotsRequest>) -> Reply<v1::HotSpots> {
        Ok(Response::new(hot::spots(&self.0.survey(attempts_of(&request).deadline, Detail::Usage).await)))
    }

    async fn verify(&self, request: Request<v1::VerifyRequest>) -> Reply<v1::Verification> {
        reply(self.0.verify(request.get_ref()).await)
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> Reply<v1::CreateTokenResponse> {
        let minted = self.mint(request.get_ref(), attempts_of(&request)).await;
        reply(minted.map(|secret| v1::CreateTokenResponse { secret }))
    }

    async fn list_tokens(&self, request: Request<v1::ListTokensRequest>) -> Reply<v1::ListTokensResponse> {
        reply(self.tokens(attempts_of(&request)).await.map(|tokens| v1::ListTokensResponse { tokens }))
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> Reply<v1::RevokeTokenResponse> {
        reply(self.revoke(request.get_ref(), attempts_of(&request)).await.map(|()| v1::RevokeTokenResponse {}))
    }

    async fn recover_cluster(&self, request: Request<v1::RecoverClusterRequest>) -> Reply<v1::Recovery> {
        reply(self.0.recover(request.into_inner()).await)
    }
}
