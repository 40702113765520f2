//! A node's metrics, for Prometheus.
//!
//! Requests are counted as they pass. All else is read at each scrape, so a group or a node that is
//! gone leaves no stale series.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;
use withy_model::ClusterId;
use withy_store::Disk;

use crate::cluster::{ClusterReport, View, ViewCache};
use crate::context::Context;
use crate::control::status::health;
use crate::control::status::rebalance::describe_job;
use crate::replica::report::lags;
use crate::replica::{LockKind, Replica};
use crate::server::access::Route;
use crate::{handle, replica};

type Label = (&'static str, &'static str);
type Labels = Vec<(&'static str, String)>;

/// The names of gRPC's status codes, by number.
const CODES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

/// Clients' calls: how each ended, and how long its answer took to start.
pub(crate) struct RequestMetrics {
    counts: Family<[Label; 2], Counter>,
    seconds: Family<[Label; 1], Histogram>,
}

impl Default for RequestMetrics {
    fn default() -> Self {
        let buckets = || Histogram::new(exponential_buckets(0.000_125, 2.0, 18));
        Self {
            counts: Family::default(),
            seconds: Family::new_with_constructor(buckets),
        }
    }
}

impl RequestMetrics {
    pub fn count(&self, route: &'static Route, code: Code) {
        let code = CODES.get(code as usize).copied().unwrap_or("UNKNOWN");
        self.counts
            .get_or_create(&[("method", route.name()), ("code", code)])
            .inc();
    }

    pub fn time(&self, route: &'static Route, time: Duration) {
        self.seconds
            .get_or_create(&[("method", route.name())])
            .observe(time.as_secs_f64());
    }
}

/// The metrics of one scrape, in the order in which they are added.
struct Scrape(Registry);

impl Scrape {
    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family
                .get_or_create(&labels)
                .set(i64::try_from(value).unwrap_or(i64::MAX));
        }
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        let gauge = Gauge::<i64>::default();
        gauge.set(i64::try_from(value.into()).unwrap_or(i64::MAX));
        self.0.register(name, help, gauge);
    }

    fn add_node(&mut self, source: &Metrics) {
        let view = source.view.get();
        let info = vec![
            ("version", env!("CARGO_PKG_VERSION").to_owned()),
            ("node", view.name(source.context.id)),
        ];
        self.gauges("node_info", "Always 1", [(info, 1)]);
        self.add_replicas(&view, &source.registry.all());
        self.gauge(
            "disk_spare_bytes",
            "What the disk can take before writes stop",
            source.disk.spare_bytes(),
        );
        if let Some(certs) = &source.context.settings.certs {
            self.gauge(
                "certificate_expiry_timestamp_seconds",
                "When node.crt expires",
                certs.expiry.unsigned_abs(),
            );
        }
        self.add_watches(source, &view);
        self.add_tables(&view, &source.registry.all());
        if let Some(read_gauges) = &source.mounted {
            for gauge in read_gauges() {
                self.gauge(gauge.name, gauge.help, gauge.value);
            }
        }
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let family = Family::<Labels, Counter<f64, std::sync::atomic::AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn add_tables(&mut self, view: &View, replicas: &[Arc<Replica>]) {
        let counts = Vec::from_iter(replicas.iter().map(|it| it.load.counts()));
        let sizes = Vec::from_iter(replicas.iter().flat_map(|it| it.group.table_sizes()));
        let labelled = || {
            view.tables
                .values()
                .map(|it| (vec![("table", it.name().to_owned())], it.id()))
        };
        let size = |id: withy_model::TableId| sizes.iter().filter(move |it| it.table == id.0);
        let rows = labelled().map(|(label, id)| (label, size(id).map(|it| it.rows).sum()));
        self.gauges("table_rows", "The table's rows on this node", rows);
        let bytes = labelled().map(|(label, id)| (label, size(id).map(|it| it.bytes).sum()));
        self.gauges(
            "table_bytes",
            "Their encoded size, before compression",
            bytes,
        );
        let served = [
            (
                "table_reads",
                "The rows that this node was asked for by key",
            ),
            ("table_writes", "The writes of rows that this node has led"),
        ];
        for (place, (name, help)) in served.into_iter().enumerate() {
            let total = |id| {
                counts
                    .iter()
                    .filter_map(|it| it.rows.get(&id))
                    .map(|it| it[place])
                    .sum::<u64>()
            };
            self.counters(
                name,
                help,
                labelled().map(|(label, id)| (label, total(id) as f64)),
            );
        }
        let waits = |measure: fn((u64, Duration)) -> f64| {
            [(LockKind::Intent, "intent"), (LockKind::Row, "row")].map(|(kind, name)| {
                (
                    vec![("kind", name.to_owned())],
                    counts
                        .iter()
                        .map(|it| measure(it.waits[kind as usize]))
                        .sum(),
                )
            })
        };
        self.counters(
            "lock_waits",
            "How often a request has waited here for another transaction",
            waits(|it| it.0 as f64),
        );
        self.counters(
            "lock_wait_seconds",
            "The time of those waits",
            waits(|it| it.1.as_secs_f64()),
        );
    }

    fn add_watches(&mut self, source: &Metrics, view: &View) {
        let replicas = source.registry.all();
        let mut open = source.context.watches.report();
        let mut sizes = Vec::new();
        let mut counts = Vec::new();
        let mut lags = Vec::new();
        for table in view
            .tables
            .values()
            .filter(|it| it.spec().history.keep().is_some())
        {
            let label = ("table", table.name().to_owned());
            let states = replicas
                .iter()
                .flat_map(|it| it.group.history_state(table.id()));
            let bytes = states.map(|it| it.written_bytes - it.dropped_bytes).sum();
            sizes.push((vec![label.clone()], bytes));
            let open = open.remove(&table.id().0).unwrap_or_default();
            counts.push((vec![label.clone()], open.watch_count));
            for watch in open.watches {
                let labels = vec![label.clone(), ("watch", watch.id.to_string())];
                lags.push((labels, watch.lag_ms));
            }
        }
        self.gauges(
            "history_bytes",
            "The size of this node's histories of the table, before compression",
            sizes,
        );
        self.gauges("watches", "The watches that this node serves", counts);
        self.gauges(
            "watch_lag_milliseconds",
            "The age of the first change that a watch has yet to be sent",
            lags,
        );
    }

    fn add_replicas(&mut self, view: &View, replicas: &[Arc<Replica>]) {
        let mut leads = Vec::new();
        let mut terms = Vec::new();
        let mut apply_lags = Vec::new();
        let mut follower_lags = Vec::new();
        for replica in replicas {
            let group = ("group", replica.group.id.to_string());
            let lags = lags(replica);
            leads.push((vec![group.clone()], u64::from(replica.leads())));
            terms.push((vec![group.clone()], replica.term()));
            apply_lags.push((vec![group.clone()], lags.unapplied));
            let descriptor = view.lookup.group(replica.group.id);
            for member in descriptor.into_iter().flat_map(|it| &it.members) {
                if let Some(&(_, lag)) = lags.followers.iter().find(|(id, _)| *id == member.replica)
                {
                    let follower = ("follower", view.name(member.node));
                    follower_lags.push((vec![group.clone(), follower], lag));
                }
            }
        }
        self.gauges("raft_leader", "Whether this node leads the group", leads);
        self.gauges("raft_term", "Rises with each election in the group", terms);
        self.gauges(
            "raft_apply_lag_entries",
            "Entries in this node's log that it has yet to apply",
            apply_lags,
        );
        self.gauges(
            "raft_follower_lag_entries",
            "Entries that a follower of this node lacks",
            follower_lags,
        );
        let log_bytes: u64 = replicas.iter().map(|it| it.log.bytes()).sum();
        let row_bytes: u64 = replicas.iter().map(|it| it.group.bytes()).sum();
        self.gauge(
            "raft_log_bytes",
            "The size of this node's Raft logs",
            log_bytes,
        );
        self.gauge(
            "row_bytes",
            "The encoded size of this node's rows, before compression",
            row_bytes,
        );
    }

    fn add_health(&mut self, cluster: ClusterId, report: &ClusterReport) {
        let status = health::status(report, cluster);
        self.gauge(
            "cluster_healthy",
            "Whether every group has a leader and all its voters",
            status.healthy,
        );
        self.gauge(
            "cluster_can_lose_nodes",
            "How many more nodes may fail",
            status.can_lose,
        );
        self.gauge(
            "cluster_unavailable_groups",
            "Groups that take no reads or writes",
            status.unavailable_groups,
        );
        let nodes = ["up", "down", "draining", "standby"].map(|state| {
            let in_state = status.nodes.iter().filter(|node| node.state == state);
            (state_label(state), in_state.count() as u64)
        });
        self.gauges("cluster_nodes", "Nodes by state", nodes);
    }

    fn add_jobs(&mut self, report: &ClusterReport) {
        let job = describe_job(&report.view.state, report);
        let states = ["idle", "running", "paused", "failed"];
        let states = states.map(|state| (state_label(state), u64::from(job.state == state)));
        self.gauges(
            "rebalance_state",
            "1 for the state that the rebalance job is in",
            states,
        );
        self.gauge(
            "rebalance_moves_left",
            "Moves of replicas that are not done",
            job.moves_total - job.moves_done,
        );
        self.gauge(
            "rebalance_left_bytes",
            "What those moves have yet to copy",
            job.bytes_left,
        );
        let builds = report.view.state.builds.values();
        let running = builds.filter(|build| build.failure.is_none()).count();
        self.gauge(
            "index_jobs",
            "Indexes that are being built or dropped",
            running as u64,
        );
    }
}

fn state_label(state: &str) -> Labels {
    vec![("state", state.to_owned())]
}

/// Where a scrape reads its figures.
pub(crate) struct Metrics {
    pub context: Arc<Context>,
    pub view: Arc<ViewCache>,
    pub disk: Arc<Disk>,
    pub registry: Arc<replica::Registry>,
    pub requests: Arc<RequestMetrics>,
    pub peer_calls: Counter,
    /// Reads the gauges of the mounted service.
    pub mounted: Option<Box<dyn Fn() -> Vec<handle::Gauge> + Send + Sync>>,
}

impl Metrics {
    /// All metrics, as OpenMetrics text.
    pub(super) fn encode(&self, report: &ClusterReport) -> Result<String, fmt::Error> {
        let mut registry = Registry::with_prefix("withy");
        registry.register("requests", "Clients' calls", self.requests.counts.clone());
        registry.register(
            "request_duration_seconds",
            "The time until an answer starts",
            self.requests.seconds.clone(),
        );
        registry.register(
            "peer_calls",
            "Calls to other nodes",
            self.peer_calls.clone(),
        );
        let mut scrape = Scrape(registry);
        scrape.add_node(self);
        scrape.add_health(self.context.cluster, report);
        scrape.add_jobs(report);
        let mut out = String::new();
        text::encode(&mut out, &scrape.0)?;
        Ok(out)
    }
}
