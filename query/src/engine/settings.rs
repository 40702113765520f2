//! DataFusion's settings, rules and functions. They must be the same on every node, since a plan
//! that is made on one runs on the others.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedConfig, DistributedExt, SessionStateBuilderExt};

use crate::context::Pool;
use crate::exec::Codec;
use crate::plan::{CATALOG, PlacedPlanner, SCHEMA, optimizer_rules, own_functions};
use crate::types::UTC;
use crate::values;

/// The state that every query starts from. The embedding program's functions are registered last,
/// so they replace any of the same name.
pub(super) fn base_state(
    resources: Arc<RuntimeEnv>,
    pool: &Pool,
    scalar_functions: Vec<ScalarUDF>,
    aggregate_functions: Vec<AggregateUDF>,
) -> Result<SessionState> {
    let mut config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, SCHEMA)
        .with_create_default_catalog_and_schema(false)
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
    options.execution.time_zone = Some(UTC.to_owned());
    let mut state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(resources)
        .with_default_features()
        .with_type_planner(Arc::new(values::TypeNames))
        .with_optimizer_rules(optimizer_rules())
        // DataFusion's physical rules assume that one process sees every row, and would drop sorts
        // and push filters accordingly.
        .with_physical_optimizer_rules(Vec::new())
        .with_query_planner(Arc::new(PlacedPlanner))
        .with_distributed_planner()
        .build();
    for planner in values::planners() {
        state.register_expr_planner(planner)?;
    }
    for function in own_functions()
        .chain(values::functions())
        .chain(scalar_functions)
    {
        state.register_udf(Arc::new(function))?;
    }
    for function in values::aggregates().into_iter().chain(aggregate_functions) {
        state.register_udaf(Arc::new(function))?;
    }
    for function in values::windows() {
        state.register_udwf(Arc::new(function))?;
    }
    Ok(state)
}
