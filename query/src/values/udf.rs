//! Builds a DataFusion scalar UDF from two plain Rust functions: one for the return type, and one
//! for the values.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};
use withy_model::Type;

use crate::types::type_mark;

/// Computes the return type from the types of the arguments.
type ReturnType = fn(&[DataType]) -> Result<DataType>;
/// Evaluates a call over a batch. If every argument is a scalar, it may return an array of one row.
type Invoke = fn(ScalarFunctionArgs) -> Result<ColumnarValue>;

#[derive(Debug)]
struct Function {
    name: &'static str,
    signature: Signature,
    returns: ReturnType,
    run: Invoke,
    is_nullable: bool,
    logical_type: Option<Type>,
}

/// A function that returns NULL only if an argument is NULL.
pub(super) fn function(
    name: &'static str,
    takes: TypeSignature,
    returns: ReturnType,
    run: Invoke,
) -> ScalarUDF {
    Function::new(name, takes, returns, run).into()
}

/// A function that may return NULL whatever its arguments are.
pub(super) fn nullable_function(
    name: &'static str,
    takes: TypeSignature,
    returns: ReturnType,
    run: Invoke,
) -> ScalarUDF {
    Function {
        is_nullable: true,
        ..Function::new(name, takes, returns, run)
    }
    .into()
}

/// A function from text to text whose result has the logical type uuid or JSON.
pub(super) fn logical_type_function(
    name: &'static str,
    logical_type: Type,
    run: Invoke,
) -> ScalarUDF {
    let takes = TypeSignature::Exact(vec![DataType::Utf8]);
    marked_function(name, takes, |_| Ok(DataType::Utf8), logical_type, run)
}

/// As [`logical_type_function`], of any arguments.
pub(super) fn marked_function(
    name: &'static str,
    takes: TypeSignature,
    returns: ReturnType,
    logical_type: Type,
    run: Invoke,
) -> ScalarUDF {
    Function {
        logical_type: Some(logical_type),
        ..Function::new(name, takes, returns, run)
    }
    .into()
}

/// A function that exists only to give DataFusion's planner a return type. Coercion replaces each
/// call before the query runs.
pub(super) fn placeholder(
    name: &'static str,
    takes: TypeSignature,
    returns: ReturnType,
) -> ScalarUDF {
    nullable_function(name, takes, returns, |call| {
        plan_err!("{} cannot be used here", call.return_field.name())
    })
}

impl Function {
    fn new(name: &'static str, takes: TypeSignature, returns: ReturnType, run: Invoke) -> Self {
        let signature = Signature::new(takes, Volatility::Immutable);
        Self {
            name,
            signature,
            returns,
            run,
            is_nullable: false,
            logical_type: None,
        }
    }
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
        let types: Vec<DataType> = call
            .arg_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        let is_nullable =
            self.is_nullable || call.arg_fields.iter().any(|field| field.is_nullable());
        let field = Field::new(self.name, (self.returns)(&types)?, is_nullable);
        let metadata = self.logical_type.map(type_mark).unwrap_or_default();
        Ok(Arc::new(field.with_metadata(metadata)))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // The optimizer may put in an untyped NULL after the arguments were cast.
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
