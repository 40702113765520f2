//! A stream that is already running, as the input of one of DataFusion's joins.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::resources_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PhysicalExpr, PlanProperties,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;

use crate::exec::stream::{Batches, Plan, cooperative, one_partition};

/// A plan whose rows are `batches`. It can be run once.
///
/// DataFusion's `StreamingTableExec` cannot be nested deeply, for the reason given at
/// [`cooperative`].
pub(super) fn replay(schema: SchemaRef, batches: Batches) -> Plan {
    Arc::new(Replay {
        properties: one_partition(schema),
        batches: Mutex::new(Some(batches)),
    })
}

struct Replay {
    properties: Arc<PlanProperties>,
    batches: Mutex<Option<Batches>>,
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Replay {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Replay {
    fn name(&self) -> &str {
        "Replay"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // A nested loop join that runs out of memory executes its input again. That must fail,
        // since rows from other nodes come only once.
        let spent = || {
            stream::iter([resources_err!(
                "a join without equal columns must hold one side in memory"
            )])
            .boxed()
        };
        Ok(cooperative(
            self.schema(),
            self.batches.lock().take().unwrap_or_else(spent),
        ))
    }
}
