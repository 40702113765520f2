//! The plans and streams of batches that withy's operators give to DataFusion.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use tokio::task::coop::consume_budget;

/// A physical operator, with all of its inputs.
pub(crate) type Plan = Arc<dyn ExecutionPlan>;
pub(super) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The properties of an operator that gives one stream of rows, in no known order.
pub(super) fn one_partition(schema: SchemaRef) -> Arc<PlanProperties> {
    let no_order = EquivalenceProperties::new(schema);
    let partitions = Partitioning::UnknownPartitioning(1);
    Arc::new(PlanProperties::new(
        no_order,
        partitions,
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}

/// Yields to Tokio now and then, by spending a unit of the task's budget on each batch once it is
/// made.
///
/// DataFusion's `make_cooperative` spends the unit before it polls its input. The budget is 128, so
/// under that many nested streams the lowest would never be polled.
pub(super) fn cooperative(schema: SchemaRef, batches: Batches) -> SendableRecordBatchStream {
    let paced = batches.then(|batch| consume_budget().map(move |()| batch));
    Box::pin(RecordBatchStreamAdapter::new(schema, paced.boxed()))
}
