//! Intervals compare by their length, with a month of 30 days. Arrow compares months, days and time one after the other,
//! and so takes any difference of two timestamps for less than a day.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType::{Decimal128, Duration, Interval};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, DurationMicrosecondType, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
    TimeUnit,
};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TypeSignature};

use super::function::function;
use crate::types::cast_strictly;

const DAY_NANOS: i128 = 86_400_000_000_000;
const NANOS: DataType = Decimal128(38, 0);

pub(super) fn span_nanos() -> ScalarUDF {
    function("span_nanos", TypeSignature::Any(1), |_| Ok(NANOS), measure_all)
}

fn measure_all(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let spans = call.args[0].to_array(1)?;
    let nanos = if matches!(spans.data_type(), Duration(_)) {
        let durations = cast_strictly(&spans, &Duration(TimeUnit::Microsecond))?;
        durations.as_primitive::<DurationMicrosecondType>().unary::<_, Decimal128Type>(|it| i128::from(it) * 1_000)
    } else {
        let measure = |it: IntervalMonthDayNano| {
            (i128::from(it.months) * 30 + i128::from(it.days)) * DAY_NANOS + i128::from(it.nanoseconds)
        };
        let intervals = cast_strictly(&spans, &Interval(IntervalUnit::MonthDayNano))?;
        intervals.as_primitive::<IntervalMonthDayNanoType>().unary(measure)
    };
    Ok(ColumnarValue::Array(Arc::new(nanos.with_data_type(NANOS))))
}

/// Replaces the operands of a comparison by their lengths, if they are intervals.
pub(super) fn align_spans(operands: &mut [&mut Expr], schema: &DFSchema) -> Result<()> {
    let types = operands.iter().map(|operand| operand.get_type(schema)).collect::<Result<Vec<_>>>()?;
    let is_span = |ty: &DataType| matches!(ty, Interval(_) | Duration(_));
    if types.iter().any(is_span) && types.iter().all(|ty| is_span(ty) || ty.is_string() || ty.is_null()) {
        for operand in operands {
            **operand = span_nanos().call(vec![std::mem::take(&mut **operand)]);
        }
    }
    Ok(())
}
