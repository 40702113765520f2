//! Widening the values of a sum, so that it cannot overflow. Arrow's cast would do, but it checks
//! each value, which takes longer than adding it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::DataType::{self, Decimal128, Decimal256, Int64};
use datafusion::arrow::datatypes::{Decimal128Type, Decimal256Type, Int64Type, i256};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, TypeSignature};

use super::super::udf::function;

/// The type to add up values of `ty` in, if their own could overflow. With at most 24 digits, 128
/// bits last for 10^14 rows.
fn wider(ty: &DataType) -> Option<DataType> {
    match *ty {
        Int64 => Some(Decimal128(28, 0)),
        Decimal128(digits @ 25.., scale) => Some(Decimal256(digits, scale)),
        _ => None,
    }
}

pub(super) fn addend() -> ScalarUDF {
    let returns = |types: &[DataType]| {
        wider(&types[0]).ok_or_else(|| internal_datafusion_err!("a sum needs no wider type"))
    };
    function("addend", TypeSignature::Any(1), returns, widen)
}

/// The argument of a sum in a wider type, if it needs one.
pub(crate) fn widened_addend(argument: &Expr, ty: &DataType) -> Option<Expr> {
    wider(ty).map(|_| addend().call(vec![argument.clone()]))
}

fn widen(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let ty = call.return_type().clone();
    let values = call.args[0].to_array(call.number_rows)?;
    let wide: ArrayRef = if let Some(integers) = values.as_primitive_opt::<Int64Type>() {
        let wide = integers.unary::<_, Decimal128Type>(i128::from);
        Arc::new(wide.with_data_type(ty))
    } else {
        let decimals = values.as_primitive::<Decimal128Type>();
        let wide = decimals.unary::<_, Decimal256Type>(i256::from_i128);
        Arc::new(wide.with_data_type(ty))
    };
    Ok(ColumnarValue::Array(wide))
}
