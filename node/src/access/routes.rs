//! Every route, and what a caller needs for it. A path that is not here reaches no service.

use std::collections::HashMap;
use std::sync::LazyLock;

use withy_model::Role::{self, Admin, Read, Write};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    Role(Role),
    Node,
}

pub(crate) struct Route {
    path: String,
    pub need: Need,
}

/// What paths start with, what they need, and how they end. `Sql` and Flight SQL check each statement that writes.
const ROUTES: &[(&str, Need, &[&str])] = &[
    ("/withy.v1.Kv/", Need::Role(Read), &["Get", "BatchGet", "Scan", "StreamScan", "Find"]),
    ("/withy.v1.Kv/", Need::Role(Read), &["OpenSnapshot", "RenewSnapshot", "CloseSnapshot"]),
    ("/withy.v1.Kv/", Need::Role(Write), &["Put", "Delete", "Update", "BatchWrite", "Txn"]),
    ("/withy.v1.Catalog/", Need::Role(Read), &["GetTable", "ListTables", "GetIndex", "ListIndexes"]),
    ("/withy.v1.Catalog/", Need::Role(Admin), &["CreateTable", "AddColumn", "CacheTable", "DropTable"]),
    ("/withy.v1.Catalog/", Need::Role(Admin), &["CreateIndex", "DropIndex", "PublishTables"]),
    ("/withy.v1.Cluster/", Need::Role(Read), &["GetStatus", "GetLayout", "ListPartitions"]),
    ("/withy.v1.Cluster/", Need::Role(Read), &["GetRebalance", "GetHotSpots"]),
    ("/withy.v1.Cluster/", Need::Role(Admin), &["PlanRebalance", "ApplyRebalance", "PauseRebalance"]),
    ("/withy.v1.Cluster/", Need::Role(Admin), &["ResumeRebalance", "CancelRebalance", "UpdateCluster", "UpdateNode"]),
    ("/withy.v1.Cluster/", Need::Role(Admin), &["DrainNode", "MovePartition", "ReleasePartition", "SplitPartition"]),
    ("/withy.v1.Cluster/", Need::Role(Admin), &["RecoverCluster", "Verify"]),
    ("/withy.v1.Cluster/", Need::Role(Admin), &["CreateToken", "ListTokens", "RevokeToken"]),
    (QUERY, Need::Role(Read), &["Join", "Sql", "Explain", "GetActivity"]),
    (FLIGHT, Need::Role(Read), &["Handshake", "ListFlights", "GetFlightInfo", "PollFlightInfo", "GetSchema"]),
    (FLIGHT, Need::Role(Read), &["DoGet", "DoPut", "DoExchange", "DoAction", "ListActions"]),
    ("/grpc.health.v1.Health/", Need::Role(Read), &["Check", "Watch"]),
    ("/grpc.reflection.v1.ServerReflection/", Need::Role(Read), &["ServerReflectionInfo"]),
    ("/grpc.reflection.v1alpha.ServerReflection/", Need::Role(Read), &["ServerReflectionInfo"]),
    ("/", Need::Role(Read), &["", "page.css", "page.js", "page.json", "metrics", "livez", "readyz"]),
    (PEER, Need::Node, &["Exchange", "Snapshot", "Join", "Greet"]),
    ("/withy.peer.v1.Tasks/", Need::Node, &["Run"]),
    ("/worker.WorkerService/", Need::Node, &["CoordinatorChannel", "ExecuteTask", "GetWorkerInfo"]),
];
const QUERY: &str = "/withy.v1.Query/";
const FLIGHT: &str = "/arrow.flight.protocol.FlightService/";
const PEER: &str = "/withy.peer.v1.Peer/";

static BY_PATH: LazyLock<HashMap<String, Route>> = LazyLock::new(|| {
    let paths =
        ROUTES.iter().flat_map(|&(start, need, ends)| ends.iter().map(move |end| ([start, end].concat(), need)));
    paths.map(|(path, need)| (path.clone(), Route { path, need })).collect()
});

impl Route {
    pub fn find(path: &str) -> Option<&'static Self> {
        BY_PATH.get(path)
    }

    /// Any route of the gRPC service with this full name, such as `withy.v1.Kv`.
    pub fn of_service(service: &str) -> Option<&'static Self> {
        BY_PATH.values().find(|route| route.service() == Some(service))
    }

    /// `None` for a page of `--http`.
    fn service(&self) -> Option<&str> {
        self.path.strip_prefix('/')?.split_once('/').map(|(service, _)| service)
    }

    /// Whether only a node that runs queries has its service.
    pub fn is_for_queries(&self) -> bool {
        self.is_mounted_for_nodes() || self.path.starts_with(QUERY) || self.path.starts_with(FLIGHT)
    }

    /// Such as `Kv/Get`, or `/metrics`.
    pub fn name(&self) -> &str {
        let in_package = self.path.rsplit_once('.').map(|(_, name)| name);
        in_package.filter(|name| name.contains('/')).unwrap_or(&self.path)
    }

    /// A node makes these calls to an address of `--join`, which may be either of another node's.
    pub fn is_introduction(&self) -> bool {
        matches!(self.name(), "Peer/Join" | "Peer/Greet" | "Cluster/GetLayout")
    }

    /// Whether it is for nodes, and its service leaves the headers of the handshake to the guard.
    pub fn is_mounted_for_nodes(&self) -> bool {
        self.need == Need::Node && !self.path.starts_with(PEER)
    }

    /// Whether it is a client's work on the data or the cluster, which takes memory from the budget.
    pub fn is_work(&self) -> bool {
        self.path.starts_with("/withy.v1.") || self.path.starts_with(FLIGHT)
    }

    pub fn returns_page(&self) -> bool {
        matches!(self.name(), "Kv/Scan" | "Kv/BatchGet" | "Kv/Find")
    }

    /// `Sql` may write, but then has no rows to return. Flight SQL's answer to a write repeats the statement.
    pub fn large_reply_wrote_nothing(&self) -> bool {
        self.need == Need::Role(Read) && !matches!(self.name(), "FlightService/GetFlightInfo" | "FlightService/DoPut")
    }

    /// Whether it has no bound in time, so that it must be ended if its token is revoked.
    pub fn may_run_long(&self) -> bool {
        self.runs_long_and_writes()
            || matches!(self.name(), "Kv/StreamScan" | "Query/Join" | "FlightService/DoGet" | "Health/Watch")
    }

    pub fn runs_long_and_writes(&self) -> bool {
        matches!(self.name(), "Query/Sql" | "FlightService/GetFlightInfo" | "FlightService/DoPut" | "Cluster/Verify")
    }
}
