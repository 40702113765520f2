//! Starting a node that runs joins and SQL.

mod settings;

use std::sync::Arc;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use withy_model::{Error, Result};
use withy_node::handle::{Door, Mounted, NodeHandle};
use withy_node::{Config, Node};

use crate::context::{FileReader, QueryContext, cores};
use crate::exec::tasks::Executor;
use crate::server;
use crate::server::sessions::Sessions;
use crate::sql::Statements;

/// How a node runs queries. Give every node of a cluster the same functions, since any of them may
/// have to run one.
#[derive(Clone, Debug)]
pub struct Engine {
    max_tasks: usize,
    scalar_functions: Vec<ScalarUDF>,
    aggregate_functions: Vec<AggregateUDF>,
    door: Option<fn(Sessions) -> Door>,
    files: Option<Arc<dyn FileReader>>,
}

impl Default for Engine {
    fn default() -> Self {
        Self::new()
    }
}

impl Engine {
    pub fn new() -> Self {
        Self {
            max_tasks: 2 * cores(),
            scalar_functions: Vec::new(),
            aggregate_functions: Vec::new(),
            door: None,
            files: None,
        }
    }

    /// How many queries the node works on at once; twice its cores by default. The others wait
    /// their turn.
    pub fn max_tasks(self, max_tasks: usize) -> Self {
        Self { max_tasks, ..self }
    }

    /// Makes a function callable from SQL. It runs where the rows are.
    pub fn scalar_function(mut self, function: ScalarUDF) -> Self {
        self.scalar_functions.push(function);
        self
    }

    /// Makes an aggregate callable from SQL. Each node folds its own rows, and only the states
    /// move.
    pub fn aggregate_function(mut self, function: AggregateUDF) -> Self {
        self.aggregate_functions.push(function);
        self
    }

    /// For `withy_postgres::with_protocol`.
    #[doc(hidden)]
    pub fn postgres_door(self, door: fn(Sessions) -> Door) -> Self {
        Self {
            door: Some(door),
            ..self
        }
    }

    /// For `withy start --files`.
    #[doc(hidden)]
    pub fn files(self, reader: impl FileReader + 'static) -> Self {
        Self {
            files: Some(Arc::new(reader)),
            ..self
        }
    }

    /// As [`Node::start`], with the services `Query` and Arrow Flight SQL.
    pub async fn start(self, config: Config) -> Result<Node> {
        if !(1..=u16::MAX.into()).contains(&self.max_tasks) {
            return Err(Error::invalid(format!(
                "--max-tasks must be from 1 to {}",
                u16::MAX
            )));
        }
        let memory_bytes = usize::try_from(config.memory_bytes / 4).unwrap_or(usize::MAX);
        let mount = move |node: NodeHandle| self.mount(node, memory_bytes);
        Node::start_with(config, Box::new(mount)).await
    }

    fn mount(self, node: NodeHandle, memory_bytes: usize) -> Result<Mounted> {
        let Self {
            max_tasks,
            scalar_functions,
            aggregate_functions,
            door,
            files,
        } = self;
        let context = QueryContext::new(node, memory_bytes, files, |resources, pool| {
            settings::base_state(resources, pool, scalar_functions, aggregate_functions)
        })?;
        let executor = Arc::new(Executor::new(context, max_tasks));
        // Weak, because the node keeps the gauges, and the executor keeps the node's handle.
        let watched = Arc::downgrade(&executor);
        let statements = Statements::new(executor);
        Ok(Mounted {
            door: door.map(|door| door(Sessions::new(statements.clone()))),
            routes: server::routes(statements),
            gauges: Box::new(move || server::gauges(&watched)),
        })
    }
}
