//! withy's own operators as a node of a DataFusion plan.
//!
//! Each operator is described wholly by one [`Step`] message, which is also how it travels to other
//! nodes.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use prost::Message;
use withy_proto::peer::step::Kind;
use withy_proto::peer::{FileStep, ScanStep, Step};

use super::stream::{Plan, cooperative, one_partition};
use super::tasks::{Task, with_checkpoints};
use super::{files, join, route, scan, window};

/// A scan, a route, a join or a window. It has one partition, and promises no order.
///
/// With no kind it is the root of the coordinator's plan: it passes its input's rows on, and has
/// the task hold that input.
#[derive(Debug)]
pub(crate) struct StepExec {
    pub step: Step,
    inputs: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

impl StepExec {
    /// `words` is the operator's description in EXPLAIN.
    pub fn plan(kind: Option<Kind>, words: String, inputs: Vec<Plan>) -> Result<Plan> {
        let schema: SchemaRef = match (&kind, &inputs[..]) {
            (Some(Kind::Scan(scan)), []) => scan::schema(scan)?,
            (Some(Kind::Files(step)), []) => files::schema(step)?,
            (Some(Kind::Route(route)), [input]) => route::schema(route, input.schema()),
            (Some(Kind::Join(_) | Kind::Window(_)) | None, [input]) => input.schema(),
            _ => return internal_err!("a step has the wrong number of inputs"),
        };
        Ok(Arc::new(Self {
            step: Step { kind, words },
            inputs,
            properties: one_partition(schema),
        }))
    }

    /// Whether `plan` is a step whose input is an operator of DataFusion's that only describes the
    /// step's work.
    pub(super) fn replaces_its_input(plan: &Plan) -> bool {
        plan.downcast_ref::<Self>()
            .is_some_and(|it| matches!(it.step.kind, Some(Kind::Join(_) | Kind::Window(_))))
    }

    /// The scan that `plan` is, and its description.
    pub fn as_scan(plan: &Plan) -> Option<(&ScanStep, &str)> {
        match &plan.downcast_ref::<Self>()?.step {
            Step {
                kind: Some(Kind::Scan(scan)),
                words,
            } => Some((scan, words)),
            _ => None,
        }
    }

    /// The same for a scan of files.
    pub fn as_files(plan: &Plan) -> Option<(&FileStep, &str)> {
        let step = &plan.downcast_ref::<Self>()?.step;
        match &step.kind {
            Some(Kind::Files(files)) => Some((files, &step.words)),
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
            Some(Kind::Scan(_) | Kind::Files(_)) => "Scan",
            Some(Kind::Route(_)) => "Route",
            Some(Kind::Join(_)) => "Join",
            Some(Kind::Window(_)) => "Window",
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
        let task = Task::of(context.session_config())?;
        let schema = self.schema();
        let batches = match &self.step.kind {
            Some(Kind::Scan(scan)) => scan::run(
                scan,
                schema.clone(),
                task,
                context.session_config().batch_size(),
            )?,
            Some(Kind::Files(step)) => files::run(
                step,
                schema.clone(),
                task,
                context.session_config().batch_size(),
            )?,
            Some(Kind::Route(route)) => route::run(
                route,
                schema.clone(),
                &task,
                self.inputs[0].execute(0, context)?,
            )?,
            Some(Kind::Join(join)) => join::run(join, &self.inputs[0], task, context)?,
            Some(Kind::Window(_)) => window::run(&self.inputs[0], task, context)?,
            None => {
                let plan = with_checkpoints(&self.inputs[0])?;
                task.hold(plan.clone());
                return plan.execute(0, context);
            }
        };
        // A join can make rows for ever without waiting for any, and must still notice a
        // cancellation.
        Ok(cooperative(schema, batches))
    }
}

/// Encodes and decodes [`StepExec`] in the stages that are sent to other nodes.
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
            Ok(Step {
                kind: kind @ Some(_),
                words,
            }) => StepExec::plan(kind, words, inputs.to_vec()),
            _ => internal_err!("a node sent a step that this release does not know"),
        }
    }

    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let unknown = || internal_datafusion_err!("{} cannot be sent to another node", plan.name());
        let operator = plan.downcast_ref::<StepExec>().ok_or_else(unknown)?;
        out.extend(operator.step.encode_to_vec());
        Ok(())
    }
}
