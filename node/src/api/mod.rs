//! The servers: the public services, the one for peers, HTTP, and the guard in front of all of them.

mod budget;
mod catalog;
mod cluster;
mod connections;
mod guard;
mod health;
mod kv;
mod outbox;
mod partitions;
pub(crate) mod rebalance;
mod tally;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use prost::Message;
use tokio::net::TcpListener;
use tonic::Request;
use tonic::service::Routes;
use tonic::transport::Server;
use withy_model::{Error, Result, limits};
use withy_proto::peer::Position;
use withy_proto::v1::{catalog_server::CatalogServer, cluster_server::ClusterServer, kv_server::KvServer};
use withy_proto::{DIRECT_HEADER, FILE_DESCRIPTOR_SET};

use self::guard::Admitted;
pub(crate) use self::guard::Guard;
use self::kv::KvApi;
use crate::access::Door;
use crate::gateway::{Attempts, open_token, seal_token};
use crate::host::Host;
use crate::{peer, web};

#[derive(Clone)]
pub(crate) struct Api(pub Arc<Host>);

/// Serves until the node stops.
pub(crate) async fn serve(
    host: Arc<Host>,
    guard: Guard,
    listeners: Vec<(Door, TcpListener)>,
    mounted: Routes,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let reflection = || {
        let builder =
            tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET);
        let builder = builder.register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (api, kv) = (Api(host.clone()), KvApi(host.clone(), guard.budget()));
    let services = mounted
        .add_service(KvServer::new(kv).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(CatalogServer::new(api.clone()).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(ClusterServer::new(api).max_decoding_message_size(limits::REQUEST_BYTES))
        .add_service(peer::server(&host))
        .add_service(health::server(&host))
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let serve_at = |(door, listener)| {
        Server::builder()
            // Never for gRPC, or any web page could have its visitor's browser post a call to loopback.
            .accept_http1(door == Door::Http)
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20)
            .max_frame_size(1 << 20)
            .http2_keepalive_interval(Some(Duration::from_secs(10)))
            .http2_keepalive_timeout(Some(Duration::from_secs(20)))
            // Clients that time out under load reset many streams, which is no reason to drop the others.
            .http2_max_pending_accept_reset_streams(Some(4_096))
            .layer(guard.clone())
            .add_routes(if door == Door::Http { web::routes(&host) } else { services.clone() })
            .serve_with_incoming_shutdown(connections::accept(&host, listener, door), host.stop.cancelled())
    };
    try_join_all(listeners.into_iter().map(serve_at).collect::<Vec<_>>()).await?;
    Ok(())
}

/// Reads the `grpc-timeout` header.
fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanos: u64 = match unit {
        "n" => 1,
        "u" => 1_000,
        "m" => 1_000_000,
        "S" => 1_000_000_000,
        "M" => 60_000_000_000,
        "H" => 3_600_000_000_000,
        _ => return None,
    };
    Some(Duration::from_nanos(number.parse::<u64>().ok()?.saturating_mul(nanos)))
}

/// Ends a little before the caller's deadline, so that it hears why.
fn attempts_of<T>(request: &Request<T>) -> Attempts {
    let given = request.metadata().get("grpc-timeout").and_then(|value| parse_timeout(value.to_str().ok()?));
    let time = given.map(|time| (time - (time / 8).min(Duration::from_millis(250))).min(limits::CALL_TIME));
    let mut attempts = time.map_or_else(Attempts::default, Attempts::new);
    if let Some(Admitted(at)) = request.extensions().get() {
        attempts.deadline -= at.elapsed();
    }
    attempts.direct = request.metadata().contains_key(DIRECT_HEADER);
    attempts
}

/// One page of a list whose items come in the order of their cursors. `list` names it in tokens.
fn page_of<M: Message>(
    items: impl Iterator<Item = (Vec<u8>, M)>,
    list: u64,
    page_size: i32,
    token: &str,
) -> Result<(Vec<M>, String)> {
    let most = usize::try_from(page_size).map_err(|_| Error::invalid("page_size is negative"))?;
    let start = open_token(list, token)?.and_then(|position| position.cut).unwrap_or_default();
    let (mut page, mut bytes) = (Vec::new(), 0);
    for (cursor, item) in items.filter(|(cursor, _)| **cursor >= *start) {
        bytes += item.encoded_len() + 5;
        if !page.is_empty() && (page.len() == most || bytes > 3 << 20) {
            return Ok((page, seal_token(list, Position { bucket: 0, cut: Some(cursor.into()) })));
        }
        page.push(item);
    }
    Ok((page, String::new()))
}
