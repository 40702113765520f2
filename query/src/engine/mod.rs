//! Starting a node that runs joins and SQL.

mod settings;

use std::sync::Arc;
use std::time::Duration;

use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use futures::FutureExt;
use withy_model::{Error, Result};
use withy_node::handle::{Door, Mounted, NodeHandle};
use withy_node::{Config, Node};

use crate::context::{FileReader, QueryContext, cores};
use crate::exec::tasks::Executor;
use crate::running::{self, Running};
use crate::server;
use crate::server::sessions::Sessions;
use crate::sql::Statements;

/// How a node runs queries. Give every node of a cluster the same functions, since any of them may
/// have to run one.
#[derive(Clone, Debug)]
pub struct Engine {
    max_tasks: usize,
    slow_query: Option<Duration>,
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
            slow_query: Some(Duration::from_secs(1)),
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

    /// A statement that takes this long is logged; a second by default. With `None`, none is.
    pub fn slow_query(self, slow_query: Option<Duration>) -> Self {
        Self { slow_query, ..self }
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
            slow_query,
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
        let running = Running::new(slow_query);
        let statements = Statements::new(executor, running.clone());
        let cached = watched.clone();
        let listed = watched.clone();
        let queries = move |requester| {
            let (executor, running) = (listed.upgrade(), running.clone());
            let listing =
                async move { running::list(&running, &*executor?, &requester).await.ok() };
            listing.map(Option::unwrap_or_default).boxed()
        };
        Ok(Mounted {
            queries: Arc::new(queries),
            forget_columns: Box::new(move || {
                cached
                    .upgrade()
                    .iter()
                    .for_each(|it| it.context.cache.clear())
            }),
            door: door.map(|door| door(Sessions::new(statements.clone()))),
            routes: server::routes(statements),
            gauges: Box::new(move || server::gauges(&watched)),
        })
    }
}
