//! Authorization of every gRPC method for every kind of caller. The methods come from the protobuf
//! descriptors, so a new one is tested too.

use std::fs;

use prost::Message;
use prost_types::FileDescriptorSet;
use rcgen::{CertificateParams, Issuer, KeyPair};
use reqwest::{Certificate, StatusCode};
use tonic::transport::{self, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use withy_client::{Role, Tls, distrust, open_channel};
use withy_proto::error_of;

use super::call;
use crate::harness::{Cluster, Setup};

/// These two libraries ship no descriptors.
const FLIGHT: &str = "Handshake ListFlights GetFlightInfo PollFlightInfo GetSchema DoGet DoPut DoExchange DoAction ListActions";
const WORKER: &str = "CoordinatorChannel ExecuteTask GetWorkerInfo";
const PAGES: [&str; 7] = [
    "/",
    "/page.css",
    "/page.js",
    "/page.json",
    "/metrics",
    "/livez",
    "/readyz",
];

const READS: &str = "Get BatchGet Scan StreamScan Find OpenSnapshot RenewSnapshot CloseSnapshot GetTable ListTables \
                     GetIndex ListIndexes GetStatus GetLayout ListPartitions GetRebalance GetHotSpots Join Sql Explain \
                     Session GetActivity Watch ListHistories ListViews GetTableJob ListFunctions Call \
                     ListQueries CancelQuery";
const WRITES: &str = "Put Delete Update BatchWrite LoadBlock Txn Lock Unlock";

fn paths() -> Vec<String> {
    use tonic_reflection::pb::{v1, v1alpha};
    let sets = [
        withy_proto::ALL_FILES,
        tonic_health::pb::FILE_DESCRIPTOR_SET,
        v1::FILE_DESCRIPTOR_SET,
        v1alpha::FILE_DESCRIPTOR_SET,
    ];
    let mut paths = Vec::new();
    for file in sets
        .into_iter()
        .flat_map(|set| FileDescriptorSet::decode(set).unwrap().file)
    {
        for service in &file.service {
            paths.extend(
                service
                    .method
                    .iter()
                    .map(|it| format!("/{}.{}/{}", file.package(), service.name(), it.name())),
            );
        }
    }
    paths.extend(
        FLIGHT
            .split(' ')
            .map(|method| format!("/arrow.flight.protocol.FlightService/{method}")),
    );
    paths.extend(
        WORKER
            .split(' ')
            .map(|method| format!("/worker.WorkerService/{method}")),
    );
    assert!(
        ["/withy.v1.Kv/Get", "/withy.peer.v1.Tasks/Run"]
            .iter()
            .all(|it| paths.contains(&it.to_string()))
    );
    paths
}

/// `None` if no token may open it. A method that is not named here is for admins.
fn least_role(path: &str) -> Option<Role> {
    let is_in = |methods: &str| {
        methods
            .split(' ')
            .any(|method| path.ends_with(&format!("/{method}")))
    };
    match path {
        _ if path.starts_with("/withy.peer.") || path.starts_with("/worker.") => None,
        _ if !path.starts_with("/withy.") || is_in(READS) => Some(Role::Read),
        _ if is_in(WRITES) => Some(Role::Write),
        _ => Some(Role::Admin),
    }
}

/// What the guard refused with, if it did. The service's own refusal of an empty message counts as
/// being let in.
fn refusal(outcome: Result<(), Status>) -> Option<Code> {
    let status = outcome.err()?;
    assert!(
        !status.message().contains("no such route"),
        "the guard does not know the route"
    );
    assert!(
        error_of(&status).is_some() || status.code() != Code::Unavailable,
        "{status:?}"
    );
    Some(status.code())
        .filter(|code| matches!(code, Code::Unauthenticated | Code::PermissionDenied))
}

/// A connection that trusts the cluster, and shows a certificate.
fn showing(cluster: &Cluster, certificate: String, key: String) -> Channel {
    let ca = transport::Certificate::from_pem(fs::read(cluster.ca_cert()).unwrap());
    let tls = ClientTlsConfig::new()
        .ca_certificate(ca)
        .identity(Identity::from_pem(certificate, key));
    let endpoint = Endpoint::from_shared(format!("https://{}", cluster.nodes[0].address)).unwrap();
    endpoint.tls_config(tls).unwrap().connect_lazy()
}

async fn revoked_token(cluster: &Cluster) -> String {
    let client = cluster.client().await;
    let token = client.create_token("gone", Role::Admin).await.unwrap();
    client.revoke_token("gone").await.unwrap();
    token
}

#[tokio::test]
async fn each_grpc_route_opens_only_to_its_role() {
    let cluster = Setup::nodes(1).secure().start().await;
    cluster.create_certs("foreign").await;
    let read = |file: &str| fs::read_to_string(cluster.path(file)).unwrap();
    let open = |tls: Option<Tls>| open_channel(&cluster.nodes[0].address, tls.as_ref()).unwrap();
    let plain = open(None);
    let client = open(Tls::trusting(cluster.ca_cert()).ok());
    let node = open(Tls::of_node(cluster.path("certs")).ok());
    let trusts_another = open(Tls::trusting(cluster.path("foreign/ca.crt")).ok());
    let foreign_node = showing(&cluster, read("foreign/node.crt"), read("foreign/node.key"));
    let issuer = Issuer::from_ca_cert_pem(
        &read("certs/ca.crt"),
        KeyPair::from_pem(&read("certs/ca.key")).unwrap(),
    );
    let key = KeyPair::generate().unwrap();
    let other_use = CertificateParams::default()
        .signed_by(&key, &issuer.unwrap())
        .unwrap();
    let no_node = showing(&cluster, other_use.pem(), key.serialize_pem());

    let mut tokens = Vec::new();
    for role in [Role::Read, Role::Write, Role::Admin] {
        tokens.push((role, format!("Bearer {}", cluster.token(role).await)));
    }
    let revoked = format!("Bearer {}", revoked_token(&cluster).await);
    let admin = [("authorization", tokens[2].1.as_str())];
    for path in paths() {
        for (who, channel, headers) in [
            ("no token", &client, &[][..]),
            (
                "a revoked token",
                &client,
                &[("authorization", revoked.as_str())],
            ),
            (
                "an invented token",
                &client,
                &[("authorization", "Bearer withy1_x")],
            ),
            ("plain text", &plain, &admin),
            ("a certificate that is no node's", &no_node, &[]),
        ] {
            assert_eq!(
                refusal(call(channel, &path, headers).await),
                Some(Code::Unauthenticated),
                "{path}, {who}"
            );
        }
        for (role, token) in &tokens {
            let expected = least_role(&path)
                .is_none_or(|least| *role < least)
                .then_some(Code::PermissionDenied);
            assert_eq!(
                refusal(call(&client, &path, &[("authorization", token)]).await),
                expected,
                "{path}, {role}"
            );
        }
        assert_eq!(
            refusal(call(&node, &path, &[]).await),
            None,
            "{path}, a node"
        );
        assert!(
            distrust(&call(&trusts_another, &path, &admin).await.unwrap_err()).is_some(),
            "{path}"
        );
        // The handshake fails, so the call has a cause in the transport and no answer from the
        // node.
        let status = call(&foreign_node, &path, &admin).await.unwrap_err();
        assert!(
            std::error::Error::source(&status).is_some(),
            "{path}, a foreign node: {status:?}"
        );
    }
    assert_eq!(
        call(&client, "/withy.v1.Kv/Unheard", &[])
            .await
            .unwrap_err()
            .code(),
        Code::Unauthenticated
    );
    assert_eq!(
        call(&node, "/withy.v1.Kv/Unheard", &[])
            .await
            .unwrap_err()
            .code(),
        Code::Unimplemented
    );
}

#[tokio::test]
async fn each_http_route_needs_tls_and_a_token() {
    let cluster = Setup::nodes(1)
        .secure()
        .flag("--http", "HOST:0")
        .start()
        .await;
    cluster.create_certs("foreign").await;
    let trusting = |file: &str| {
        let ca = Certificate::from_pem(&fs::read(cluster.path(file)).unwrap()).unwrap();
        reqwest::Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(false)
            .add_root_certificate(ca)
            .build()
            .unwrap()
    };
    let web = trusting("certs/ca.crt");
    let foreign = trusting("foreign/ca.crt");
    let reader = cluster.token(Role::Read).await;
    let revoked = revoked_token(&cluster).await;
    for page in PAGES {
        let [plain, url] =
            ["http", "https"].map(|scheme| format!("{scheme}://{}{page}", cluster.nodes[0].http));
        for request in [
            web.get(&url),
            web.get(&url).bearer_auth(&revoked),
            web.get(plain).bearer_auth(&reader),
        ] {
            assert_eq!(
                request.send().await.unwrap().status(),
                StatusCode::UNAUTHORIZED,
                "{page}"
            );
        }
        assert!(
            foreign
                .get(&url)
                .bearer_auth(&reader)
                .send()
                .await
                .unwrap_err()
                .is_connect(),
            "{page}"
        );
        for request in [
            web.get(&url).bearer_auth(&reader),
            web.get(&url).basic_auth("anyone", Some(&reader)),
        ] {
            assert_eq!(
                request.send().await.unwrap().status(),
                StatusCode::OK,
                "{page}"
            );
        }
        assert_eq!(
            web.post(&url)
                .bearer_auth(&reader)
                .send()
                .await
                .unwrap()
                .status(),
            StatusCode::METHOD_NOT_ALLOWED
        );
    }
}

#[tokio::test]
async fn traffic_between_nodes_moves_to_its_own_address_by_a_restart() {
    let mut cluster = Setup::nodes(2)
        .secure()
        .flag("--partitions", "6")
        .start()
        .await;
    let client = cluster.client().await;
    let wanted = format!("{}:0", cluster.host);
    cluster.kill_all();
    for node in &mut cluster.nodes {
        node.start(&["--peer-listen", &wanted]).await.unwrap();
    }
    cluster.add_node(&["--peer-listen", &wanted]).await;
    cluster.healthy().await;
    client.put("greeting", "hello").await.unwrap();
    #[cfg(feature = "sql")]
    assert_eq!(
        cluster.report("sql 'select count(*) as n from kv'").await["n"],
        1
    );

    let identity: serde_json::Value =
        serde_json::from_slice(&fs::read(cluster.path("n0/node.json")).unwrap()).unwrap();
    let as_node = Tls::of_node(cluster.path("certs")).ok();
    let as_client = Tls::trusting(cluster.ca_cert()).ok();
    let main = open_channel(&cluster.nodes[0].address, as_node.as_ref()).unwrap();
    let [peer, stray] = [as_node, as_client]
        .map(|tls| open_channel(identity["peer_listen"].as_str().unwrap(), tls.as_ref()).unwrap());
    let denied = Some(Code::PermissionDenied);
    let admin = format!("Bearer {}", cluster.admin_token().unwrap());
    for path in paths() {
        assert_eq!(
            refusal(call(&stray, &path, &[("authorization", &admin)]).await),
            denied,
            "{path}"
        );
        if !["Peer/Join", "Peer/Greet", "Cluster/GetLayout"]
            .iter()
            .any(|name| path.ends_with(name))
        {
            let wrong_door = if least_role(&path).is_none() {
                &main
            } else {
                &peer
            };
            assert_eq!(
                refusal(call(wrong_door, &path, &[]).await),
                denied,
                "{path}"
            );
        }
    }

    cluster.nodes[1].stop().await;
    cluster.nodes[1]
        .start(&["--peer-listen", "off"])
        .await
        .unwrap();
    cluster.healthy().await;
}

#[tokio::test]
async fn a_node_refuses_a_protocol_that_it_cannot_speak() {
    let cluster = Setup::nodes(1).start().await;
    let node = cluster.nodes[0].channel().await;
    let id = cluster.nodes[0].cluster_id.as_str();
    let speaking = |protocol| {
        [
            ("withy-cluster", id),
            ("withy-from", "1"),
            ("withy-protocol", protocol),
        ]
    };
    for path in paths()
        .into_iter()
        .filter(|path| least_role(path).is_none())
    {
        let refusal = call(&node, &path, &speaking("2")).await.unwrap_err();
        assert!(
            refusal
                .message()
                .contains("only protocol 1, and the caller 2"),
            "{path}: {refusal:?}"
        );
    }
    call(&node, "/withy.peer.v1.Peer/Greet", &speaking("1"))
        .await
        .unwrap();
}
