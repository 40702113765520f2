//! A user's function as a scalar function of SQL.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use withy_model::Error;

use super::Program;
use crate::errors::to_datafusion;
use crate::pace;
use crate::types::{Builder, arrow_type, values_of};
use crate::work_limits::{batch_text_bytes, check_cancelled};

#[derive(Debug)]
struct UserFunction {
    program: Arc<Program>,
    signature: Signature,
}

pub(super) fn udf(program: Arc<Program>) -> ScalarUDF {
    let types: Vec<_> = program
        .function
        .arguments
        .iter()
        .map(|&it| arrow_type(it))
        .collect();
    let signature = match types[..] {
        [] => Signature::nullary(Volatility::Immutable),
        _ => Signature::exact(types, Volatility::Immutable),
    };
    UserFunction { program, signature }.into()
}

impl PartialEq for UserFunction {
    fn eq(&self, other: &Self) -> bool {
        self.program.digest == other.program.digest
    }
}

impl Eq for UserFunction {}

impl Hash for UserFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.program.digest.hash(state);
    }
}

impl ScalarUDFImpl for UserFunction {
    fn name(&self) -> &str {
        &self.program.function.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(arrow_type(self.program.function.returns))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_constant = call
            .args
            .iter()
            .all(|it| matches!(it, ColumnarValue::Scalar(_)));
        let rows = if is_constant {
            call.number_rows.min(1)
        } else {
            call.number_rows
        };
        let mut columns = Vec::new();
        for argument in &call.args {
            columns.push(values_of(&argument.to_array(rows)?)?.into_iter());
        }
        let mut results = Builder::new(self.program.function.returns, rows);
        let mut bytes = 0;
        pace::apart(|| -> Result<()> {
            for _ in 0..rows {
                check_cancelled()?;
                let arguments: Vec<_> = columns.iter_mut().flat_map(Iterator::next).collect();
                let result = self.program.call(&arguments).map_err(to_datafusion)?;
                bytes += result.size_bytes();
                if bytes > batch_text_bytes() {
                    let message = format!(
                        "function {} gives more for a batch of rows than a query may hold",
                        self.name()
                    );
                    return Err(to_datafusion(Error::limit(message)));
                }
                results.push(&result);
            }
            Ok(())
        })?;
        let results = results.finish();
        Ok(match is_constant && rows == 1 {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&results, 0)?),
            false => ColumnarValue::Array(results),
        })
    }
}
