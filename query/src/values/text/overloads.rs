//! Overloaded functions on text and bytes, and the choice of an overload by the argument types.
//!
//! All of them are strict: a NULL argument gives NULL.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Like, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};

use super::rows::{NullInput, Run, evaluate};

/// The type of an argument or a result.
#[derive(Clone, Copy, Debug)]
pub(super) enum SqlType {
    Text,
    /// Text, or any value cast to text, as in DataFusion's `lpad(7, 3, '0')`.
    AnyAsText,
    Bytes,
    Int,
    Bool,
    List,
}

impl SqlType {
    fn data_type(self) -> DataType {
        match self {
            Self::Text | Self::AnyAsText => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::Int => DataType::Int64,
            Self::Bool => DataType::Boolean,
            Self::List => DataType::new_list(DataType::Utf8, true),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Text | Self::AnyAsText => "text",
            Self::Bytes => "bytes",
            Self::Int => "int",
            Self::Bool => "bool",
            Self::List => "list",
        }
    }

    /// The cost of casting an argument to this type, or `None` if that is not allowed. Text may be
    /// an untyped literal, and so can be cast to any type.
    fn cost(self, given: &DataType) -> Option<usize> {
        match self {
            _ if given.is_null() => Some(0),
            Self::Text | Self::AnyAsText if given.is_string() => Some(0),
            Self::Bytes if is_bytes(given) => Some(0),
            Self::Int if given.is_integer() => Some(0),
            _ if given.is_string() => Some(1),
            Self::AnyAsText => Some(2),
            _ => None,
        }
    }
}

pub(super) fn is_bytes(ty: &DataType) -> bool {
    matches!(
        ty,
        DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_)
    )
}

/// One signature of a function, and its implementation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overload {
    parameter_types: &'static [SqlType],
    required: usize,
    returns: SqlType,
    is_nullable: bool,
    run: Run,
}

impl Overload {
    pub fn new(parameter_types: &'static [SqlType], returns: SqlType, run: Run) -> Self {
        Self {
            parameter_types,
            required: parameter_types.len(),
            returns,
            is_nullable: false,
            run,
        }
    }

    /// Makes the parameters after the first `required` optional.
    pub fn requiring(self, required: usize) -> Self {
        Self { required, ..self }
    }

    /// Declares that the result may be NULL though no argument is.
    pub fn nullable(self) -> Self {
        Self {
            is_nullable: true,
            ..self
        }
    }

    fn cost(&self, given: &[DataType]) -> Option<usize> {
        if !(self.required..=self.parameter_types.len()).contains(&given.len()) {
            return None;
        }
        self.parameter_types
            .iter()
            .zip(given)
            .map(|(parameter, ty)| parameter.cost(ty))
            .sum()
    }

    /// The signature for an error message, with optional parameters in brackets.
    fn usage(&self) -> String {
        let describe = |(index, parameter): (usize, &SqlType)| {
            if index < self.required {
                parameter.name().to_owned()
            } else {
                format!("[{}]", parameter.name())
            }
        };
        let parameters: Vec<String> = self
            .parameter_types
            .iter()
            .enumerate()
            .map(describe)
            .collect();
        format!("({})", parameters.join(", "))
    }
}

/// Takes the constant arguments after the first. Returns a LIKE pattern that tests the first
/// argument as the function does, if there is one.
type AsLike = fn(&[&str]) -> Option<String>;

/// A scalar UDF with one or more overloads.
#[derive(Debug)]
pub(super) struct TextFunction {
    name: &'static str,
    overloads: Vec<Overload>,
    signature: Signature,
    as_like: Option<AsLike>,
}

impl TextFunction {
    pub fn new(name: &'static str, overloads: &[Overload]) -> Self {
        Self {
            name,
            overloads: overloads.to_vec(),
            signature: Signature::user_defined(Volatility::Immutable),
            as_like: None,
        }
    }

    /// Lets a call give the arguments by these names.
    pub fn with_parameters(mut self, names: &[&str]) -> Self {
        self.signature.parameter_names = Some(names.iter().map(|&name| name.to_owned()).collect());
        self
    }

    /// Lets the optimizer turn a call with constant arguments into LIKE, which is faster and can
    /// use a key.
    pub fn with_like(self, as_like: AsLike) -> Self {
        Self {
            as_like: Some(as_like),
            ..self
        }
    }

    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::new_from_impl(self).call(arguments)
    }

    /// The overload whose casts cost least. The first one wins a tie.
    fn resolve(&self, given: &[DataType]) -> Result<&Overload> {
        let candidates = self
            .overloads
            .iter()
            .filter_map(|overload| Some((overload.cost(given)?, overload)));
        if let Some((_, overload)) = candidates.min_by_key(|(cost, _)| *cost) {
            return Ok(overload);
        }
        let usages: Vec<String> = self.overloads.iter().map(Overload::usage).collect();
        plan_err!(
            "{} takes {}: check its arguments, or cast them",
            self.name,
            usages.join(" or ")
        )
    }

    fn like_pattern(&self, arguments: &[Expr]) -> Option<String> {
        let as_like = self.as_like?;
        let constants: Option<Vec<&str>> = arguments.iter().skip(1).map(text_literal).collect();
        as_like(&constants?)
    }
}

pub(super) fn text_literal(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

impl PartialEq for TextFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for TextFunction {}

impl Hash for TextFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for TextFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        // DataFusion would wrap an error from here in its own words, so it is left for the
        // computation of the return type to report.
        let Ok(overload) = self.resolve(types) else {
            return Ok(types.to_vec());
        };
        Ok(overload
            .parameter_types
            .iter()
            .take(types.len())
            .map(|parameter| parameter.data_type())
            .collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.resolve(types)?.returns.data_type())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<DataType> = call
            .arg_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        let overload = self.resolve(&types)?;
        let is_nullable =
            overload.is_nullable || call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(
            self.name,
            overload.returns.data_type(),
            is_nullable,
        )))
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        if let Some(pattern) = self.like_pattern(&arguments)
            && let Some(text) = arguments.first()
            && context.get_data_type(text)? == DataType::Utf8
        {
            let like = Like::new(
                false,
                Box::new(text.clone()),
                Box::new(lit(pattern)),
                None,
                false,
            );
            return Ok(ExprSimplifyResult::Simplified(Expr::Like(like)));
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let types: Vec<DataType> = call.args.iter().map(ColumnarValue::data_type).collect();
        let overload = self.resolve(&types)?;
        // A call that was built after the analyzer ran has no casts, and the optimizer may put in
        // an untyped NULL.
        let mut arguments = Vec::new();
        for (argument, parameter) in call.args.iter().zip(overload.parameter_types) {
            arguments.push(argument.cast_to(&parameter.data_type(), None)?);
        }
        evaluate(
            &arguments,
            &overload.returns.data_type(),
            NullInput::Strict,
            overload.run,
        )
    }
}
