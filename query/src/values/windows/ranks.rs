//! `row_number`, `rank` and `dense_rank` as signed integers.
//!
//! DataFusion's are unsigned, and become decimals when they meet any other integer:
//! `rank() OVER () / 2` is then 0.5.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType::Int64;
use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_window::rank::{dense_rank_udwf, rank_udwf};
use datafusion::functions_window::row_number::row_number_udwf;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, WindowUDF, WindowUDFImpl};

use crate::types::cast_strictly;

pub(super) fn functions() -> [WindowUDF; 3] {
    [row_number(), signed(rank_udwf()), signed(dense_rank_udwf())]
}

pub(super) fn row_number() -> WindowUDF {
    signed(row_number_udwf())
}

fn signed(unsigned: Arc<WindowUDF>) -> WindowUDF {
    WindowUDF::new_from_impl(Signed(unsigned))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Signed(Arc<WindowUDF>);

impl WindowUDFImpl for Signed {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn partition_evaluator(
        &self,
        call: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Evaluator(
            self.0.partition_evaluator_factory(call)?,
        )))
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(call.name(), Int64, false)))
    }

    fn sort_options(&self) -> Option<SortOptions> {
        self.0.sort_options()
    }
}

#[derive(Debug)]
struct Evaluator(Box<dyn PartitionEvaluator>);

impl PartitionEvaluator for Evaluator {
    fn evaluate(&mut self, values: &[ArrayRef], range: &Range<usize>) -> Result<ScalarValue> {
        match self.0.evaluate(values, range)? {
            ScalarValue::UInt64(rank) => Ok(ScalarValue::Int64(rank.map(u64::cast_signed))),
            other => other.cast_to(&Int64),
        }
    }

    fn evaluate_all(&mut self, values: &[ArrayRef], row_count: usize) -> Result<ArrayRef> {
        cast_strictly(&self.0.evaluate_all(values, row_count)?, &Int64)
    }

    fn evaluate_all_with_rank(&self, row_count: usize, peers: &[Range<usize>]) -> Result<ArrayRef> {
        cast_strictly(&self.0.evaluate_all_with_rank(row_count, peers)?, &Int64)
    }

    fn is_causal(&self) -> bool {
        self.0.is_causal()
    }

    fn supports_bounded_execution(&self) -> bool {
        self.0.supports_bounded_execution()
    }

    fn include_rank(&self) -> bool {
        self.0.include_rank()
    }
}
