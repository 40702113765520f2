//! What a plain gRPC client, such as grpcurl, can do with any node.

use tokio::time::timeout;
use tonic::transport::Channel;
use tonic::{Code, Streaming};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use withy_client::Reason;
use withy_proto::{DIRECT_HEADER, error_of, v1};

use crate::harness::{PATIENCE, Setup, ensure, eventually};

#[tokio::test]
async fn any_node_takes_any_request() {
    let cluster = Setup::nodes(3).start().await;
    let get = v1::GetRequest {
        key: "town".into(),
        ..Default::default()
    };
    let mut last_version = 0;
    for (index, node) in cluster.nodes.iter().enumerate() {
        let mut kv = node.kv().await;
        let mut next = cluster.nodes[(index + 1) % 3].kv().await;
        let value = vec![0, 0xff, index as u8];
        let put = v1::PutRequest {
            key: "town".into(),
            value: value.clone(),
            ..Default::default()
        };
        let version = kv.put(put).await.unwrap().into_inner().version;
        assert!(version > last_version);
        last_version = version;
        assert_eq!(
            next.get(get.clone()).await.unwrap().into_inner(),
            v1::GetResponse {
                value,
                version,
                ..Default::default()
            }
        );

        let batch = v1::BatchGetRequest {
            keys: vec!["nowhere".into(), "town".into()],
            ..Default::default()
        };
        let results = kv.batch_get(batch).await.unwrap().into_inner().results;
        assert_eq!(
            results
                .iter()
                .map(|result| result.version)
                .collect::<Vec<_>>(),
            [0, version]
        );

        let delete = v1::DeleteRequest {
            key: "town".into(),
            ..Default::default()
        };
        assert!(next.delete(delete).await.unwrap().into_inner().deleted);
        let missing = kv.get(get.clone()).await.unwrap_err();
        assert_eq!(
            (missing.code(), error_of(&missing).unwrap().reason),
            (Code::NotFound, Reason::RowNotFound)
        );

        let not_utf8 = v1::PutRequest {
            key: vec![0xff],
            ..Default::default()
        };
        assert_eq!(
            kv.put(not_utf8).await.unwrap_err().code(),
            Code::InvalidArgument
        );
    }

    let table = cluster.client().await.table("kv").await.unwrap();
    eventually(
        "a follower tells a client that routes to go elsewhere",
        async || {
            let follower = (cluster.leader_of(&table, "town".into()).await + 1) % 3;
            let mut request = tonic::Request::new(get.clone());
            request
                .metadata_mut()
                .insert(DIRECT_HEADER, "1".parse().unwrap());
            let status = cluster.nodes[follower]
                .kv()
                .await
                .get(request)
                .await
                .unwrap_err();
            ensure(
                error_of(&status).is_some_and(|error| error.reason == Reason::StaleRoute),
                &status,
            )
        },
    )
    .await;
}

#[tokio::test]
async fn a_node_describes_itself() {
    let cluster = Setup::nodes(1).start().await;
    let channel = cluster.nodes[0].channel().await;

    let health = HealthClient::new(channel.clone())
        .check(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(health.status(), ServingStatus::Serving);

    let listed = reflect(&channel, MessageRequest::ListServices(String::new())).await;
    let MessageResponse::ListServicesResponse(list) = listed else {
        panic!("got {listed:?}")
    };
    let names: Vec<_> = list
        .service
        .iter()
        .map(|service| service.name.as_str())
        .collect();
    for name in ["withy.v1.Kv", "withy.v1.Catalog", "withy.v1.Cluster"] {
        assert!(names.contains(&name), "{name} is not among {names:?}");
    }
    assert!(
        !names.iter().any(|name| name.starts_with("withy.peer")),
        "{names:?}"
    );

    let found = reflect(
        &channel,
        MessageRequest::FileContainingSymbol("withy.v1.Kv".to_owned()),
    )
    .await;
    let MessageResponse::FileDescriptorResponse(files) = found else {
        panic!("got {found:?}")
    };
    assert!(String::from_utf8_lossy(&files.file_descriptor_proto[0]).contains("StreamScan"));
}

async fn reflect(channel: &Channel, question: MessageRequest) -> MessageResponse {
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(question),
    };
    let mut service = ServerReflectionClient::new(channel.clone());
    let mut answers = service
        .server_reflection_info(tokio_stream::once(request))
        .await
        .unwrap()
        .into_inner();
    answers
        .message()
        .await
        .unwrap()
        .unwrap()
        .message_response
        .unwrap()
}

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest {
        service: service.to_owned(),
    }
}

/// Reads a watch up to the message with this status.
async fn hear(watch: &mut Streaming<HealthCheckResponse>, wanted: ServingStatus) {
    let hearing = async { while watch.message().await.unwrap().unwrap().status() != wanted {} };
    timeout(PATIENCE, hearing)
        .await
        .unwrap_or_else(|_| panic!("the watch never said {wanted:?}"));
}

#[tokio::test]
async fn the_health_of_a_named_service_is_readiness_and_that_of_the_empty_name_is_liveness() {
    let mut cluster = Setup::nodes(3).start().await;
    let mut health = HealthClient::new(cluster.nodes[0].channel().await);
    let mut services = vec!["withy.v1.Kv", "withy.v1.Catalog", "withy.v1.Cluster"];
    let mut unknown = vec!["withy.v1.Nothing", "withy.v1", "metrics"];
    let for_queries = ["withy.v1.Query", "arrow.flight.protocol.FlightService"];
    if cfg!(feature = "sql") {
        services.extend(for_queries);
    } else {
        unknown.extend(for_queries);
    }
    for service in unknown {
        assert_eq!(
            health.check(about(service)).await.unwrap_err().code(),
            Code::NotFound,
            "{service}"
        );
        hear(
            &mut health.watch(about(service)).await.unwrap().into_inner(),
            ServingStatus::ServiceUnknown,
        )
        .await;
    }
    for service in &services {
        eventually("the service is ready", async || {
            let status = health.check(about(service)).await?.into_inner().status();
            ensure(status == ServingStatus::Serving, (service, status))
        })
        .await;
    }
    let mut watch = health
        .watch(about("withy.v1.Kv"))
        .await
        .unwrap()
        .into_inner();
    hear(&mut watch, ServingStatus::Serving).await;

    cluster.nodes[1].kill();
    cluster.nodes[2].kill();
    hear(&mut watch, ServingStatus::NotServing).await;
    for service in &services {
        let status = health
            .check(about(service))
            .await
            .unwrap()
            .into_inner()
            .status();
        assert_eq!(status, ServingStatus::NotServing, "{service}");
    }
    assert_eq!(
        health.check(about("")).await.unwrap().into_inner().status(),
        ServingStatus::Serving
    );

    cluster.restart(&[1, 2]).await;
    hear(&mut watch, ServingStatus::Serving).await;
    tokio::join!(
        cluster.nodes[0].stop(),
        hear(&mut watch, ServingStatus::NotServing)
    );
}
