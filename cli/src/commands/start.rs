//! `withy start`: runs a node until a signal, a fault or its removal ends it.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde_json::json;
use tokio::signal::unix::SignalKind;
use tokio::sync::mpsc;
use tracing_subscriber::EnvFilter;
use withy_model::Reason;
use withy_node::{Config, EngineKind, Node};

use crate::exit::{Failure, Signals};
use crate::flags::{Context, parse_duration};
use crate::output::{self, Output, progress};

const DEFAULT_LOG: &str = "off,withy=info";

#[derive(clap::Args)]
pub struct Args {
    /// The node's folder, made if it is missing. It remembers the node's addresses, name, engine,
    /// certificates and cluster
    #[arg(long, value_name = "DIR", default_value = "withy-data")]
    data_dir: PathBuf,

    /// The address to serve on; port 0 takes a free port [default: 127.0.0.1:7440]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,

    /// The address at which clients and other nodes reach this one [default: that of --listen]
    #[arg(long, value_name = "ADDR")]
    advertise: Option<String>,

    /// Nodes of the cluster to join, tried until one answers. A restart does not need it
    #[arg(long, value_name = "ADDR,..", value_delimiter = ',')]
    join: Vec<String>,

    /// The node's name, distinct within the cluster
    #[arg(long)]
    name: Option<String>,

    /// The copies of each partition, set by the node that founds the cluster [default: 3]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,

    /// The hash partitions, fixed by the node that founds the cluster [default: 256]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,

    /// The Raft groups that hold partitions when the cluster is founded. They split as load and size
    /// need [default: 1]
    #[arg(long, value_name = "N")]
    groups: Option<u32>,

    /// The storage engine, fixed when the folder is made [default: fjall]
    #[arg(long, value_name = "fjall|sled")]
    engine: Option<EngineKind>,

    /// The memory for caches, queries and requests under way
    #[arg(long, value_name = "SIZE", default_value = "2GiB")]
    memory: ByteSize,

    /// The folder from `withy certs create`, or `off`. The node then takes only TLS, and clients
    /// need tokens
    #[arg(long, value_name = "DIR")]
    certs_dir: Option<PathBuf>,

    /// An address apart for traffic between nodes, or `off`
    #[arg(long, value_name = "ADDR")]
    peer_listen: Option<String>,

    /// The address for metrics, probes and the status page, or `off`
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,

    /// A TOML file whose keys are these flags, as in `data-dir = "/var/lib/withy"`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Without --certs-dir: allow an address other than loopback, with neither encryption nor
    /// tokens
    #[arg(long)]
    insecure: bool,

    /// The node's rack or site, set when it first joins. Copies of a partition are spread over
    /// zones
    #[arg(long)]
    zone: Option<String>,

    /// The node's share of the data is in proportion to this, set when it first joins [default: 1]
    #[arg(long)]
    weight: Option<f64>,

    /// Join as a spare, which holds no partitions until another node is lost
    #[arg(long)]
    standby: bool,

    /// How long another node may be down before its replicas are rebuilt elsewhere [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    repair_after: Option<Duration>,

    /// The size past which a range partition is cut in two [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    range_size: Option<ByteSize>,

    /// The most tasks of joins and SQL that run on this node at once; the rest queue [default:
    /// twice the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tasks: Option<u32>,

    /// Log each statement that takes this long, without its parameters' values, or off [default: 1s]
    #[arg(long, value_name = "TIME", value_parser = parse_slow_query)]
    slow_query: Option<Duration>,

    /// A folder or s3://BUCKET/PREFIX whose files external tables may read; repeat it for more
    /// [default: none]
    #[arg(long, value_name = "PLACE", value_delimiter = ',')]
    files: Vec<String>,

    /// Stop when stdin closes, so that the node never outlives the program that started it
    #[arg(long, hide = true)]
    tethered: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    start_logging()?;
    let mut stop = stop_requests(args.tethered)?;
    let node = tokio::select! {
        biased;
        node = start_node(args) => node?,
        _ = stop.recv() => return Ok(()),
    };
    let name = node.name();
    let address = node.address();
    let http = node.http_address();
    let announcement = match context.output {
        Output::Json => {
            let cluster_id = node.cluster_id().to_string();
            let object = json!({
                "name": name,
                "address": address,
                "cluster_id": cluster_id,
                "http": http,
            });
            object.to_string()
        }
        _ => format!("{name} is serving on {address}"),
    };
    if let Some(http) = http {
        progress::notice(format_args!("the status page and /metrics are on {http}"));
    }
    if cfg!(feature = "sql") {
        progress::notice(format_args!(
            "PostgreSQL's clients connect to postgres://{address}/withy"
        ));
    }
    // A node serves whether or not anything reads its stdout.
    output::line(announcement).ok();
    tokio::select! {
        error = node.failed() => {
            if error.reason != Reason::NodeRemoved {
                return Err(Failure::Fault(error));
            }
            progress::notice(format_args!("{name} was removed from the cluster, so it stops"));
        }
        _ = stop.recv() => {}
    }
    node.stop().await;
    Ok(())
}

/// `off` is a time that no statement takes.
fn parse_slow_query(text: &str) -> Result<Duration, humantime::DurationError> {
    if text == "off" {
        Ok(Duration::MAX)
    } else {
        humantime::parse_duration(text)
    }
}

impl Args {
    fn into_config(self) -> Config {
        let mut config = Config::new(self.data_dir);
        config.listen = self.listen;
        config.advertise = self.advertise;
        config.join = self.join;
        config.name = self.name;
        config.replicas = self.replicas;
        config.partitions = self.partitions;
        config.groups = self.groups;
        config.engine = self.engine;
        config.memory_bytes = self.memory.0;
        config.insecure = self.insecure;
        config.certs_dir = self.certs_dir;
        config.peer_listen = self.peer_listen;
        config.http = self.http;
        config.zone = self.zone;
        config.weight = self.weight;
        config.standby = self.standby;
        config.repair_after = self.repair_after;
        config.range_bytes = self.range_size.map(|size| size.0);
        config
    }
}

#[cfg(feature = "sql")]
async fn start_node(args: Args) -> withy_model::Result<Node> {
    let files = super::files::Reader(withy_transfer::Files::new(&args.files)?);
    let mut engine = withy_postgres::with_protocol(withy_query::Engine::new()).files(files);
    if let Some(tasks) = args.max_tasks {
        engine = engine.max_tasks(tasks as usize);
    }
    if let Some(time) = args.slow_query {
        engine = engine.slow_query(Some(time).filter(|&it| it != Duration::MAX));
    }
    engine.start(args.into_config()).await
}

#[cfg(not(feature = "sql"))]
async fn start_node(args: Args) -> withy_model::Result<Node> {
    if args.max_tasks.is_some() || args.slow_query.is_some() || !args.files.is_empty() {
        return Err(withy_model::Error::invalid(
            "this build runs no joins or SQL; leave --max-tasks, --slow-query and --files out",
        ));
    }
    Node::start(args.into_config()).await
}

fn start_logging() -> Result<(), Failure> {
    let wanted = std::env::var("WITHY_LOG")
        .ok()
        .filter(|filter| !filter.trim().is_empty());
    let filter = EnvFilter::try_new(wanted.as_deref().unwrap_or(DEFAULT_LOG)).map_err(|cause| {
        Failure::usage(format!(
            "WITHY_LOG is not a filter such as withy=debug: {cause}"
        ))
    })?;
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .log_internal_errors(false)
        .with_env_filter(filter)
        .init();
    Ok(())
}

/// A channel that gets a message at the first SIGINT or SIGTERM, or when stdin closes if
/// `tethered`. A second signal ends the process at once, whatever the node is busy with.
fn stop_requests(tethered: bool) -> io::Result<mpsc::Receiver<()>> {
    let (request, requests) = mpsc::channel(1);
    if tethered {
        let request = request.clone();
        std::thread::spawn(move || {
            io::copy(&mut io::stdin(), &mut io::sink()).ok();
            request.try_send(()).ok();
        });
    }
    let mut signals = Signals::listen(&[SignalKind::interrupt(), SignalKind::terminate()])?;
    tokio::spawn(async move {
        signals.next().await;
        request.try_send(()).ok();
        let signal = signals.next().await;
        std::process::exit(Failure::Interrupted(signal).status().into());
    });
    Ok(requests)
}
