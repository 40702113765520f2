//! The operators that are withy's own. Each is one [`Step`] message, which is also how it travels to other nodes.

mod join;
mod lookup;
mod reader;
mod replay;
mod route;
mod scan;
mod spill;
mod wanted;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use prost::Message;
use tokio::task::coop::consume_budget;
use withy_proto::peer::step::Kind;
use withy_proto::peer::{ScanStep, Step};

pub(crate) use self::lookup::can_convert;
pub(crate) use self::wanted::{Wanted, span_of};
use crate::tasks::Task;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;
type Batches = BoxStream<'static, Result<datafusion::arrow::array::RecordBatch>>;

fn one_partition(schema: SchemaRef) -> Arc<PlanProperties> {
    let no_order = EquivalenceProperties::new(schema);
    let partitions = Partitioning::UnknownPartitioning(1);
    Arc::new(PlanProperties::new(no_order, partitions, EmissionType::Incremental, Boundedness::Bounded))
}

/// Yields to Tokio now and then, by spending a unit of the task's budget on each batch once it is made.
///
/// DataFusion's `make_cooperative` spends the unit before it polls its input. The budget is 128, so under that many
/// nested streams the lowest would never be polled.
fn cooperative(schema: SchemaRef, batches: Batches) -> SendableRecordBatchStream {
    let paced = batches.then(|batch| consume_budget().map(move |()| batch));
    Box::pin(RecordBatchStreamAdapter::new(schema, paced.boxed()))
}

/// It has one partition, and promises no order. With no kind, it only hands its input to the task.
#[derive(Debug)]
pub(crate) struct StepExec {
    pub step: Step,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl StepExec {
    pub fn plan(kind: Option<Kind>, words: String, inputs: Vec<Plan>) -> Result<Plan> {
        let schema: SchemaRef = match (&kind, &inputs[..]) {
            (Some(Kind::Scan(scan)), []) => scan::schema(scan)?,
            (Some(Kind::Route(route)), [input]) => route::schema(route, input.schema()),
            (Some(Kind::Join(_)) | None, [input]) => input.schema(),
            _ => return internal_err!("a step has the wrong number of inputs"),
        };
        Ok(Arc::new(Self { step: Step { kind, words }, inputs, properties: one_partition(schema) }))
    }

    /// The scan that `plan` is, and its description.
    pub fn as_scan(plan: &Plan) -> Option<(&ScanStep, &str)> {
        match &plan.downcast_ref::<Self>()?.step {
            Step { kind: Some(Kind::Scan(scan)), words } => Some((scan, words)),
            _ => None,
        }
    }
}

impl DisplayAs for StepExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name(), self.step.words)
    }
}

impl ExecutionPlan for StepExec {
    fn name(&self) -> &str {
        match self.step.kind {
            Some(Kind::Scan(_)) => "Scan",
            Some(Kind::Route(_)) => "Route",
            Some(Kind::Join(_)) => "Join",
            None => "Result",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Self::plan(self.step.kind.clone(), self.step.words.clone(), inputs)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (task, schema) = (Task::of(context.session_config())?, self.schema());
        let batches = match &self.step.kind {
            Some(Kind::Scan(scan)) => scan::run(scan, schema.clone(), task, context.session_config().batch_size())?,
            Some(Kind::Route(route)) => route::run(route, schema.clone(), &task, self.inputs[0].execute(0, context)?)?,
            Some(Kind::Join(join)) => join::run(join, &self.inputs[0], task, context)?,
            None => {
                task.hold(self.inputs[0].clone());
                return self.inputs[0].execute(0, context);
            }
        };
        // A join can make rows for ever without waiting for any, and must still notice a cancellation.
        Ok(cooperative(schema, batches))
    }
}

#[derive(Debug)]
pub(crate) struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        match Step::decode(bytes) {
            Ok(Step { kind: kind @ Some(_), words }) => StepExec::plan(kind, words, inputs.to_vec()),
            _ => internal_err!("a node sent a step that this release does not know"),
        }
    }

    fn try_encode(&self, plan: Plan, out: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let unknown = || internal_datafusion_err!("{} cannot be sent to another node", plan.name());
        out.extend(plan.downcast_ref::<StepExec>().ok_or_else(unknown)?.step.encode_to_vec());
        Ok(())
    }
}
