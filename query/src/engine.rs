//! Starting a node that runs joins and SQL.

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use withy_model::{Error, Result};
use withy_node::site::Site;
use withy_node::{Config, Node};

use crate::api;
use crate::station::Station;

/// How a node runs queries. Give every node of a cluster the same functions, since any of them may have to run one.
#[derive(Clone, Debug)]
pub struct Engine {
    pub(crate) max_tasks: usize,
    pub(crate) scalar_functions: Vec<ScalarUDF>,
    pub(crate) aggregate_functions: Vec<AggregateUDF>,
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}

impl Engine {
    pub fn new() -> Self {
        Self { max_tasks: 2 * cores(), scalar_functions: Vec::new(), aggregate_functions: Vec::new() }
    }

    /// How many queries the node works on at once; twice its cores by default. The others wait their turn.
    pub fn max_tasks(self, max_tasks: usize) -> Self {
        Self { max_tasks, ..self }
    }

    /// Makes a function callable from SQL. It runs where the rows are.
    pub fn scalar_function(mut self, function: ScalarUDF) -> Self {
        self.scalar_functions.push(function);
        self
    }

    /// Makes an aggregate callable from SQL. Each node folds its own rows, and only the states move.
    pub fn aggregate_function(mut self, function: AggregateUDF) -> Self {
        self.aggregate_functions.push(function);
        self
    }

    /// As [`Node::start`], with the services `Query` and Arrow Flight SQL.
    pub async fn start(self, config: Config) -> Result<Node> {
        if !(1..=u16::MAX.into()).contains(&self.max_tasks) {
            return Err(Error::invalid(format!("--max-tasks must be from 1 to {}", u16::MAX)));
        }
        let memory_bytes = usize::try_from(config.memory_bytes / 4).unwrap_or(usize::MAX);
        let mount = move |site: Site| {
            let station = Station::new(site.clone(), self, memory_bytes)?;
            let watched = Arc::downgrade(&station);
            site.report_activity(move || watched.upgrade().map(|it| it.activity()).unwrap_or_default());
            Ok(api::routes(station))
        };
        Node::start_with(config, Box::new(mount)).await
    }
}
