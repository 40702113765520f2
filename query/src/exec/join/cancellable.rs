//! Makes DataFusion's joins notice a cancellation.
//!
//! They try pair after pair, and return only when they have a batch of results. With many equal
//! keys, or none, that can take hours. Their filter is the one piece of other code that they call
//! meanwhile, so the check goes there.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinType, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_plan::joins::utils::JoinFilter;

use crate::work_limits::check_cancelled;

/// A filter that passes the same pairs as `filter`, and fails once the query is cancelled.
pub(super) fn cancellable(filter: Option<&JoinFilter>, join_type: JoinType) -> Option<JoinFilter> {
    use JoinType::{Full, Inner, Left, Right};
    match filter {
        Some(filter) => Some(JoinFilter::new(
            Arc::new(Cancellable(filter.expression().clone())),
            filter.column_indices().to_vec(),
            filter.schema().clone(),
        )),
        // Each pair is a result, so these return often enough.
        None if matches!(join_type, Inner | Left | Right | Full) => None,
        None => Some(JoinFilter::new(
            Arc::new(Cancellable(lit(true))),
            Vec::new(),
            Arc::new(Schema::empty()),
        )),
    }
}

#[derive(Debug, Eq)]
struct Cancellable(PhysicalExprRef);

impl PartialEq for Cancellable {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl Hash for Cancellable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for Cancellable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl PhysicalExpr for Cancellable {
    fn data_type(&self, schema: &Schema) -> Result<DataType> {
        self.0.data_type(schema)
    }

    fn nullable(&self, schema: &Schema) -> Result<bool> {
        self.0.nullable(schema)
    }

    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        check_cancelled()?;
        self.0.evaluate(pairs)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut operands: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        let missing = || internal_datafusion_err!("a join's filter has no condition");
        Ok(Arc::new(Self(operands.pop().ok_or_else(missing)?)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}
