//! A node's metrics. Requests are counted as they pass; all else is read when it is scraped.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tonic::Code;

use crate::access::Route;
use crate::api::rebalance::describe_job;
use crate::host::Host;
use crate::survey::Survey;

type Label = (&'static str, &'static str);
type Labels = Vec<(&'static str, String)>;

/// By their numbers.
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
pub(crate) struct Requests {
    counts: Family<[Label; 2], Counter>,
    seconds: Family<[Label; 1], Histogram>,
}

impl Default for Requests {
    fn default() -> Self {
        let buckets = || Histogram::new(exponential_buckets(0.000_125, 2.0, 18));
        Self { counts: Family::default(), seconds: Family::new_with_constructor(buckets) }
    }
}

impl Requests {
    pub fn count(&self, route: &'static Route, code: Code) {
        let code = CODES.get(code as usize).copied().unwrap_or("UNKNOWN");
        self.counts.get_or_create(&[("method", route.name()), ("code", code)]).inc();
    }

    pub fn time(&self, route: &'static Route, time: Duration) {
        self.seconds.get_or_create(&[("method", route.name())]).observe(time.as_secs_f64());
    }
}

struct Scrape(Registry);

impl Scrape {
    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(i64::try_from(value).unwrap_or(i64::MAX));
        }
        self.0.register(name, help, family);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Into<u64>) {
        let gauge = Gauge::<i64>::default();
        gauge.set(i64::try_from(value.into()).unwrap_or(i64::MAX));
        self.0.register(name, help, gauge);
    }

    fn node(&mut self, host: &Host) {
        let (view, replicas) = (host.view(), host.running());
        let info = vec![("version", env!("CARGO_PKG_VERSION").to_owned()), ("node", view.name(host.id))];
        self.gauges("node_info", "Always 1", [(info, 1)]);
        let (mut leads, mut unapplied, mut lacking) = (Vec::new(), Vec::new(), Vec::new());
        for replica in &replicas {
            let (group, (own, others)) = (("group", replica.group.id.to_string()), replica.lags());
            leads.push((vec![group.clone()], replica.leads().into()));
            unapplied.push((vec![group.clone()], own));
            for member in view.lookup.group(replica.group.id).iter().flat_map(|it| &it.members) {
                let lag = others.iter().find(|(id, _)| *id == member.replica);
                lacking.extend(lag.map(|lag| (vec![group.clone(), ("follower", view.name(member.node))], lag.1)));
            }
        }
        self.gauges("raft_leader", "Whether this node leads the group", leads);
        let terms = replicas.iter().map(|it| (vec![("group", it.group.id.to_string())], it.term()));
        self.gauges("raft_term", "Rises with each election in the group", terms);
        self.gauges("raft_apply_lag_entries", "Entries in this node's log that it has yet to apply", unapplied);
        self.gauges("raft_follower_lag_entries", "Entries that a follower of this node lacks", lacking);
        let (log, rows) = replicas.iter().fold((0, 0), |sum, it| (sum.0 + it.log.bytes(), sum.1 + it.group.bytes()));
        self.gauge("raft_log_bytes", "The size of this node's Raft logs", log);
        self.gauge("row_bytes", "The encoded size of this node's rows, before compression", rows);
        self.gauge("disk_spare_bytes", "What the disk can take before writes stop", host.store.disk.spare_bytes());
        if let Some(certs) = &host.tuning.certs {
            self.gauge("certificate_expiry_timestamp_seconds", "When node.crt expires", certs.expiry.unsigned_abs());
        }
        if let Some(it) = host.activity.get().map(|activity| activity()) {
            self.gauge("queries", "Joins and SQL statements that this node coordinates", it.queries);
            self.gauge("query_tasks_running", "Tasks of queries that run on this node", it.running_tasks);
            self.gauge("query_tasks_queued", "Tasks of queries that wait their turn", it.queued_tasks);
            self.gauge("query_memory_bytes", "The memory that queries hold", it.memory_bytes);
            self.gauge("query_spill_bytes", "What queries have spilled to disk", it.spill_bytes);
            self.gauge("query_cache_bytes", "The columns of tables that are kept in memory", it.cache_bytes);
        }
    }

    fn cluster(&mut self, host: &Host, survey: &Survey) {
        let (status, job) = (survey.status(host.cluster), describe_job(&survey.view.state, survey));
        self.gauge("cluster_healthy", "Whether every group has a leader and all its voters", status.healthy);
        self.gauge("cluster_can_lose_nodes", "How many more nodes may fail", status.can_lose);
        self.gauge("cluster_unavailable_groups", "Groups that take no reads or writes", status.unavailable_groups);
        let in_state = |state: &str| status.nodes.iter().filter(|node| node.state == state).count() as u64;
        let nodes = ["up", "down", "draining", "standby"].map(|it| (vec![("state", it.to_owned())], in_state(it)));
        self.gauges("cluster_nodes", "Nodes by state", nodes);
        let states = ["idle", "running", "paused", "failed"];
        let states = states.map(|it| (vec![("state", it.to_owned())], (job.state == it).into()));
        self.gauges("rebalance_state", "1 for the state that the rebalance job is in", states);
        self.gauge("rebalance_moves_left", "Moves of replicas that are not done", job.moves_total - job.moves_done);
        self.gauge("rebalance_left_bytes", "What those moves have yet to copy", job.bytes_left);
        let builds = survey.view.state.builds.values().filter(|build| build.failure.is_none());
        self.gauge("index_jobs", "Indexes that are being built or dropped", builds.count() as u64);
    }
}

pub(super) fn encode(host: &Host, survey: &Survey) -> Result<String, fmt::Error> {
    let (mut scrape, mut out) = (Scrape(Registry::with_prefix("withy")), String::new());
    scrape.0.register("requests", "Clients' calls", host.requests.counts.clone());
    scrape.0.register("request_duration_seconds", "The time until an answer starts", host.requests.seconds.clone());
    scrape.0.register("peer_calls", "Calls to other nodes", host.peers.calls.clone());
    scrape.node(host);
    scrape.cluster(host, survey);
    text::encode(&mut out, &scrape.0).map(|()| out)
}
