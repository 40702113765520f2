//! A scalar function made of two plain Rust functions. It gives NULL only if an argument is NULL.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};

/// The type of the result, from those of the arguments.
type Returns = fn(&[DataType]) -> Result<DataType>;
/// If every argument is a scalar, it may return an array of one row.
type Run = fn(ScalarFunctionArgs) -> Result<ColumnarValue>;

#[derive(Debug)]
struct Function {
    name: &'static str,
    signature: Signature,
    returns: Returns,
    run: Run,
}

pub(super) fn function(name: &'static str, takes: TypeSignature, returns: Returns, run: Run) -> ScalarUDF {
    ScalarUDF::new_from_impl(Function { name, signature: Signature::new(takes, Volatility::Immutable), returns, run })
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        (self.returns)(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<DataType> = call.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        let is_nullable = call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name, (self.returns)(&types)?, is_nullable)))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The optimizer may put in a NULL with no type after the arguments were cast.
        if let TypeSignature::Exact(types) = &self.signature.type_signature {
            for (argument, ty) in call.args.iter_mut().zip(types) {
                if argument.data_type() != *ty {
                    *argument = argument.cast_to(ty, None)?;
                }
            }
        }
        (self.run)(call)
    }
}
