//! Every route, and what a caller needs for it. It is an allow-list: a path that is not here
//! reaches no service.

use std::collections::HashMap;
use std::sync::LazyLock;

use withy_model::Role::{self, Admin, Read, Write};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Need {
    /// This role or a higher one.
    Role(Role),
    /// To be another node. No token is enough.
    Node,
}

pub(crate) struct Route {
    path: String,
    pub need: Need,
}

/// The routes whose paths have one prefix, and that need the same.
struct Routes {
    prefix: &'static str,
    need: Need,
    names: &'static [&'static str],
}

const QUERY: &str = "/withy.v1.Query/";
const FLIGHT: &str = "/arrow.flight.protocol.FlightService/";
const PEER: &str = "/withy.peer.v1.Peer/";

const ROUTES: &[Routes] = &[
    Routes {
        prefix: "/withy.v1.Kv/",
        need: Need::Role(Read),
        names: &[
            "Get",
            "BatchGet",
            "Scan",
            "StreamScan",
            "Find",
            "OpenSnapshot",
            "RenewSnapshot",
            "CloseSnapshot",
            "Watch",
        ],
    },
    Routes {
        prefix: "/withy.v1.Kv/",
        need: Need::Role(Write),
        names: &[
            "Put",
            "Delete",
            "Update",
            "BatchWrite",
            "LoadBlock",
            "Txn",
            "Lock",
            "Unlock",
        ],
    },
    Routes {
        prefix: "/withy.v1.Catalog/",
        need: Need::Role(Read),
        names: &[
            "GetTable",
            "ListTables",
            "GetIndex",
            "ListIndexes",
            "GetTableJob",
            "ListViews",
            "ListFunctions",
        ],
    },
    Routes {
        prefix: "/withy.v1.Catalog/",
        need: Need::Role(Admin),
        names: &[
            "CreateTable",
            "AddColumn",
            "AlterTable",
            "ControlTableJob",
            "RestoreView",
            "DropFunction",
            "CacheTable",
            "SetTable",
            "DropTable",
            "CreateIndex",
            "DropIndex",
            "PublishTables",
            "CreateStandIn",
            "SwapTable",
        ],
    },
    Routes {
        prefix: "/withy.v1.Cluster/",
        need: Need::Role(Read),
        names: &[
            "GetStatus",
            "GetLayout",
            "ListPartitions",
            "GetRebalance",
            "GetHotSpots",
            "ListHistories",
        ],
    },
    Routes {
        prefix: "/withy.v1.Cluster/",
        need: Need::Role(Admin),
        names: &[
            "PlanRebalance",
            "ApplyRebalance",
            "PauseRebalance",
            "ResumeRebalance",
            "CancelRebalance",
            "UpdateCluster",
            "UpdateNode",
            "DrainNode",
            "MovePartition",
            "ReleasePartition",
            "SplitPartition",
            "RecoverCluster",
            "Verify",
            "Purge",
            "CreateToken",
            "ListTokens",
            "RevokeToken",
        ],
    },
    // `Sql`, `Session` and Flight SQL check the role again for each statement that writes.
    Routes {
        prefix: QUERY,
        need: Need::Role(Read),
        names: &[
            "Join",
            "Sql",
            "Session",
            "Explain",
            "GetActivity",
            "ListQueries",
            "CancelQuery",
            "Call",
        ],
    },
    Routes {
        prefix: QUERY,
        need: Need::Role(Admin),
        names: &["CreateFunction"],
    },
    Routes {
        prefix: FLIGHT,
        need: Need::Role(Read),
        names: &[
            "Handshake",
            "ListFlights",
            "GetFlightInfo",
            "PollFlightInfo",
            "GetSchema",
            "DoGet",
            "DoPut",
            "DoExchange",
            "DoAction",
            "ListActions",
        ],
    },
    Routes {
        prefix: "/grpc.health.v1.Health/",
        need: Need::Role(Read),
        names: &["Check", "Watch"],
    },
    Routes {
        prefix: "/grpc.reflection.v1.ServerReflection/",
        need: Need::Role(Read),
        names: &["ServerReflectionInfo"],
    },
    Routes {
        prefix: "/grpc.reflection.v1alpha.ServerReflection/",
        need: Need::Role(Read),
        names: &["ServerReflectionInfo"],
    },
    Routes {
        prefix: "/",
        need: Need::Role(Read),
        names: &[
            "",
            "page.css",
            "page.js",
            "page.json",
            "metrics",
            "livez",
            "readyz",
        ],
    },
    Routes {
        prefix: PEER,
        need: Need::Node,
        names: &["Exchange", "Snapshot", "Join", "Greet"],
    },
    Routes {
        prefix: "/withy.peer.v1.Tasks/",
        need: Need::Node,
        names: &["Run", "Statements", "Coordinate"],
    },
    Routes {
        prefix: "/worker.WorkerService/",
        need: Need::Node,
        names: &["CoordinatorChannel", "ExecuteTask", "GetWorkerInfo"],
    },
];

static BY_PATH: LazyLock<HashMap<String, Route>> = LazyLock::new(|| {
    let mut by_path = HashMap::new();
    for routes in ROUTES {
        for &name in routes.names {
            let path = [routes.prefix, name].concat();
            let need = routes.need;
            by_path.insert(path.clone(), Route { path, need });
        }
    }
    by_path
});

impl Route {
    pub fn find(path: &str) -> Option<&'static Self> {
        BY_PATH.get(path)
    }

    /// Any route of the gRPC service with this full name, such as `withy.v1.Kv`.
    pub fn of_service(service: &str) -> Option<&'static Self> {
        BY_PATH
            .values()
            .find(|route| route.service() == Some(service))
    }

    /// `None` for a page of `--http`.
    fn service(&self) -> Option<&str> {
        let (service, _method) = self.path.strip_prefix('/')?.split_once('/')?;
        Some(service)
    }

    /// Whether only a node that runs queries has its service.
    pub fn is_for_queries(&self) -> bool {
        self.is_mounted_for_nodes() || self.path.starts_with(QUERY) || self.path.starts_with(FLIGHT)
    }

    /// Whether its handler is told who calls.
    pub fn names_requester(&self) -> bool {
        self.path.starts_with(QUERY) || self.path.starts_with(FLIGHT) || self.path == "/page.json"
    }

    /// Such as `Kv/Get`, or `/metrics`.
    pub fn name(&self) -> &str {
        match self.path.rsplit_once('.') {
            Some((_package, name)) if name.contains('/') => name,
            _ => &self.path,
        }
    }

    /// Whether a node makes this call to an address of `--join`. That may be another node's
    /// `--listen` or its `--peer-listen`, so both serve it.
    pub fn is_introduction(&self) -> bool {
        matches!(
            self.name(),
            "Peer/Join" | "Peer/Greet" | "Cluster/GetLayout"
        )
    }

    /// Whether its answer is about the whole cluster, and cannot leave out the tables that a token is not for.
    pub fn shows_all_tables(&self) -> bool {
        matches!(
            self.name(),
            "Cluster/GetRebalance" | "/page.json" | "/metrics"
        )
    }

    /// Whether it is a mounted service's route for other nodes. Such a service leaves it to the
    /// guard to check the headers that name the caller and its cluster.
    pub fn is_mounted_for_nodes(&self) -> bool {
        self.need == Need::Node && !self.path.starts_with(PEER)
    }

    /// Whether it is a client's work on the data or the cluster, which needs admission to memory.
    pub fn is_work(&self) -> bool {
        self.path.starts_with("/withy.v1.") || self.path.starts_with(FLIGHT)
    }

    /// Whether its client may wait for the reply's headers before it sends a message.
    pub fn may_start_silent(&self) -> bool {
        self.name() == "Query/Session"
    }

    /// Whether its reply is a page of rows, for which memory is set aside.
    pub fn returns_page(&self) -> bool {
        matches!(self.name(), "Kv/Scan" | "Kv/BatchGet" | "Kv/Find")
    }

    /// Whether a large reply shows that the call wrote nothing. A statement that writes may
    /// return rows, and Flight SQL's answer to one repeats the statement.
    pub fn large_reply_wrote_nothing(&self) -> bool {
        self.need == Need::Role(Read)
            && !matches!(
                self.name(),
                "Query/Sql"
                    | "Query/Session"
                    | "FlightService/GetFlightInfo"
                    | "FlightService/DoPut"
            )
    }

    /// Whether it has no bound in time, so that it must be ended if its token is revoked.
    pub fn may_run_long(&self) -> bool {
        self.runs_long_and_writes()
            || matches!(
                self.name(),
                "Kv/StreamScan"
                    | "Kv/Watch"
                    | "Query/Join"
                    | "FlightService/DoGet"
                    | "Health/Watch"
            )
    }

    /// Whether ending such a call early leaves its outcome unknown.
    pub fn runs_long_and_writes(&self) -> bool {
        matches!(
            self.name(),
            "Query/Sql"
                | "Query/Session"
                | "FlightService/GetFlightInfo"
                | "FlightService/DoPut"
                | "FlightService/DoAction"
                | "Cluster/Verify"
        )
    }
}
