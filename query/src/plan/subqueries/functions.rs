//! The scalar functions that unnesting puts into a plan.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{Column, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, create_udf, when,
};

pub(crate) fn functions() -> [ScalarUDF; 2] {
    [at_most_one_row(), Opaque::function()]
}

/// A function of a row count that fails if the count is over 1, and is true otherwise.
fn at_most_one_row() -> ScalarUDF {
    let check = |arguments: &[ColumnarValue]| {
        let counts = arguments[0].to_array(1)?;
        let mut known = counts.as_primitive::<Int64Type>().iter().flatten();
        if known.any(|count| count > 1) {
            return exec_err!("a subquery that stands for one value returned more than one row");
        }
        let passed = BooleanArray::from(vec![true; counts.len()]);
        Ok(ColumnarValue::Array(Arc::new(passed)))
    };
    create_udf(
        "at_most_one_row",
        vec![DataType::Int64],
        DataType::Boolean,
        Volatility::Immutable,
        Arc::new(check),
    )
}

/// The value of a scalar subquery, from its first value and its row count. The check for a second
/// row fails only where the expression is evaluated.
pub(super) fn only_value(first: Column, rows: Column) -> Result<Expr> {
    when(
        at_most_one_row().call(vec![Expr::Column(rows)]),
        Expr::Column(first),
    )
    .end()
}

/// Wraps `column` in an identity function that the optimizer cannot see through.
///
/// DataFusion records a functional dependency: the group keys of an aggregate are unique. If they
/// are joined and then grouped along with other columns, it still takes them for unique, and drops
/// the others from a later GROUP BY or ORDER BY. Unnesting builds just such plans, so it hides the
/// group keys of each aggregate that it makes.
///
/// The function claims to be volatile, so that no filter is pushed below it, and so ahead of a
/// condition that guards that filter.
pub(super) fn opaque(column: &Column) -> Expr {
    Opaque::function().call(vec![Expr::Column(column.clone())])
}

pub(super) fn is_opaque(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == OPAQUE)
}

const OPAQUE: &str = "opaque_key";

#[derive(Debug, PartialEq, Eq, Hash)]
struct Opaque(Signature);

impl Opaque {
    fn function() -> ScalarUDF {
        ScalarUDF::new_from_impl(Self(Signature::any(1, Volatility::Volatile)))
    }
}

impl ScalarUDFImpl for Opaque {
    fn name(&self) -> &str {
        OPAQUE
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(
            Field::clone(&call.arg_fields[0])
                .with_name(self.name())
                .with_nullable(true),
        ))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args[0].clone())
    }
}
