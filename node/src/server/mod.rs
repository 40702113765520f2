//! The node's listeners, and thin handlers for what they serve.
//!
//! Every request passes the `guard`, which asks `access` who may call what. A handler then turns
//! the request's message into plain Rust values, calls `gateway`, `control` or `dispatch`, and
//! turns the result back. `public` has the clients' gRPC services, `peer` the one for other nodes,
//! and `web` HTTP.

mod access;
mod connections;
mod guard;
mod peer;
mod public;
mod readiness;
mod web;

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::net::TcpListener;
use tonic::service::Routes;
use withy_model::limits;
use withy_proto::FILE_DESCRIPTOR_SET;
use withy_proto::peer::peer_server::PeerServer;
use withy_proto::v1::{
    catalog_server::CatalogServer, cluster_server::ClusterServer, kv_server::KvServer,
};

pub(crate) use self::access::{Access, Port};
pub(crate) use self::guard::Guard;
pub(crate) use self::peer::PeerService;
pub(crate) use self::public::{CatalogService, ClusterService, HealthService, KvService};
pub(crate) use self::readiness::Readiness;
pub(crate) use self::web::{Metrics, RequestMetrics, Web};
use crate::context::Context;
use crate::handle::Door;

/// All that a node serves.
pub(crate) struct Server {
    pub context: Arc<Context>,
    pub guard: Guard,
    pub kv: KvService,
    pub catalog: CatalogService,
    pub cluster: ClusterService,
    pub health: HealthService,
    pub peer: PeerService,
    pub web: Web,
    /// Those of the mounted service.
    pub mounted: Routes,
    pub door: Option<Door>,
}

impl Server {
    /// Serves until the node stops.
    pub async fn run(
        self,
        listeners: Vec<(Port, TcpListener)>,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let most_bytes = limits::REQUEST_BYTES;
        let grpc = self
            .mounted
            .add_service(KvServer::new(self.kv).max_decoding_message_size(most_bytes))
            .add_service(CatalogServer::new(self.catalog).max_decoding_message_size(most_bytes))
            .add_service(ClusterServer::new(self.cluster).max_decoding_message_size(most_bytes))
            .add_service(PeerServer::new(self.peer).max_decoding_message_size(usize::MAX))
            .add_service(tonic_health::pb::health_server::HealthServer::new(
                self.health,
            ))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let http = self.web.into_routes();
        let mut servers = Vec::new();
        for (port, listener) in listeners {
            let routes = if port == Port::Http { &http } else { &grpc };
            let door = self.door.clone().filter(|_| port == Port::Main);
            let connections =
                connections::accept(&self.context, listener, port, self.guard.clone(), door);
            let server = tonic::transport::Server::builder()
                // Never for gRPC, or any web page could have its visitor's browser call loopback.
                .accept_http1(port == Port::Http)
                .initial_stream_window_size(4 << 20)
                .initial_connection_window_size(16 << 20)
                .max_frame_size(1 << 20)
                .http2_keepalive_interval(Some(Duration::from_secs(10)))
                .http2_keepalive_timeout(Some(Duration::from_secs(20)))
                // Clients that time out under load reset many streams, which is no reason to drop
                // others.
                .http2_max_pending_accept_reset_streams(Some(4_096))
                .layer(self.guard.clone())
                .add_routes(routes.clone())
                .serve_with_incoming_shutdown(connections, self.context.stop.cancelled());
            servers.push(server);
        }
        try_join_all(servers).await?;
        Ok(())
    }
}
