//! DataFusion's settings, which are the same on every node, and the tables that one query sees.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableProvider,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedConfig, DistributedExt, SessionStateBuilderExt};
use withy_model::{Error, Result, Table};
use withy_node::site::Chart;
use withy_proto::v1::Strategy;

use crate::memory::Pool;
use crate::plan::{Placed, Provider, analyzer_rules, own_functions};
use crate::station::Station;
use crate::steps::Codec;
use crate::{Engine, values};

pub(crate) const CATALOG: &str = "withy";
pub(crate) const SCHEMA: &str = "public";

pub(crate) fn base(engine: Engine, resources: Arc<RuntimeEnv>, pool: &Pool) -> datafusion::error::Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, SCHEMA)
        .with_create_default_catalog_and_schema(false)
        .with_information_schema(true)
        .with_target_partitions(1)
        .with_sort_spill_reservation_bytes(2 * pool.batch_bytes())
        .with_sort_in_place_threshold_bytes(pool.batch_bytes())
        .with_option_extension(DistributedConfig::default())
        .with_distributed_user_codec(Codec)
        .with_distributed_compression(None)?
        .with_distributed_metrics_collection(false)?
        .with_distributed_worker_connection_buffer_budget_bytes(pool.batch_bytes() / 2)?;
    let options = config.options_mut();
    // One type for text, so that comparing a column with a literal or another column needs no cast.
    options.sql_parser.map_string_types_to_utf8view = false;
    options.sql_parser.parse_float_as_decimal = true;
    options.execution.skip_physical_aggregate_schema_check = true;
    options.execution.time_zone = Some(crate::types::UTC.to_owned());
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources)
        .with_default_features()
        .with_type_planner(Arc::new(values::TypeNames))
        .with_analyzer_rules(analyzer_rules())
        // They would drop sorts and push filters on the belief that one process sees every row.
        .with_physical_optimizer_rules(Vec::new())
        .with_query_planner(Arc::new(Placed))
        .with_distributed_planner()
        .build();
    state.register_expr_planner(Arc::new(values::Arithmetic))?;
    for function in own_functions().chain(values::functions()).chain(engine.scalar_functions) {
        state.register_udf(Arc::new(function))?;
    }
    for function in values::aggregates().into_iter().chain(engine.aggregate_functions) {
        state.register_udaf(Arc::new(function))?;
    }
    Ok(state)
}

/// One query's view of the catalog. DataFusion sees every name in lower case, so any spelling finds it.
#[derive(Clone)]
pub(crate) struct Scope {
    pub station: Arc<Station>,
    pub chart: Arc<Chart>,
    pub strategy: Strategy,
    /// The names in the statement as it spells them.
    pub spellings: Arc<HashMap<String, String>>,
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Scope")
    }
}

impl Scope {
    pub async fn new(station: &Arc<Station>, strategy: i32) -> Result<Self> {
        let strategy = Strategy::try_from(strategy).map_err(|_| Error::invalid("this release lacks that strategy"))?;
        let chart = Arc::new(station.site.chart().await?);
        Ok(Self { station: station.clone(), chart, strategy, spellings: Arc::default() })
    }

    pub fn find(&self, name: &str) -> Option<Arc<Table>> {
        let lower = name.to_lowercase();
        self.chart.tables().find(|table| table.name().to_lowercase() == lower).cloned()
    }

    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.find(name).map_or_else(|| self.chart.table(name), Ok)
    }

    pub fn state(&self) -> datafusion::error::Result<SessionState> {
        let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
        catalog.register_schema(SCHEMA, Arc::new(self.clone()))?;
        catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
        let mut state = self.station.state.clone();
        state.register_catalog_list(Arc::new(catalogs));
        state.mark_start_execution();
        Ok(state)
    }
}

#[async_trait]
impl SchemaProvider for Scope {
    fn table_names(&self) -> Vec<String> {
        self.chart.tables().map(|table| table.name().to_owned()).collect()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let shows_id = self.spellings.contains_key(withy_model::ID_COLUMN);
        Ok(self.find(name).map(|table| Arc::new(Provider::new(self.clone(), table, shows_id)) as _))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.find(name).is_some()
    }
}
