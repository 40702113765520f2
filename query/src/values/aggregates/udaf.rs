//! Builds a DataFusion aggregate UDF from plain Rust functions.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{ScalarValue, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

use super::super::literals::is_untyped;
use super::buffered::BufferedAccumulator;

/// Computes the result from the buffered rows, given as one column for each argument.
type Finalize = fn(&[ArrayRef]) -> Result<ScalarValue>;

/// How an aggregate computes its result.
#[derive(Clone, Copy, Debug)]
pub(in crate::values) enum Method {
    /// Creates a [fold](super::fold). The argument says whether it must be able to retract rows.
    Fold(fn(bool) -> Box<dyn Accumulator>),
    /// Takes all the rows, in the order that the call asks for.
    Rows(Finalize),
    /// Takes the rows whose first argument is not NULL, sorted by it. WITHIN GROUP supplies that
    /// argument.
    OrderedSet(Finalize),
}

/// The definition of an aggregate. Its arguments are not cast for it, so `method` must read every
/// type that `returns` accepts.
#[derive(Clone, Copy, Debug)]
pub(in crate::values) struct Aggregate {
    pub name: &'static str,
    /// Describes the arguments, for an error message.
    pub takes: &'static str,
    /// Computes the return type, or `None` if the argument types are wrong.
    pub returns: fn(&[DataType]) -> Option<DataType>,
    pub method: Method,
}

impl Aggregate {
    pub fn function(self) -> AggregateUDF {
        AggregateUDF::new_from_impl(Function {
            aggregate: self,
            signature: Signature::variadic_any(Volatility::Immutable),
        })
    }

    /// The definition behind `function`, unless it is DataFusion's or a user's.
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        function
            .inner()
            .downcast_ref::<Function>()
            .map(|it| it.aggregate)
    }
}

/// Whether an argument of this type can be read as a number.
pub(super) fn is_number(ty: &DataType) -> bool {
    ty.is_numeric() || is_untyped(ty)
}

#[derive(Debug)]
struct Function {
    aggregate: Aggregate,
    signature: Signature,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.aggregate.name == other.aggregate.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.aggregate.name.hash(state);
    }
}

impl Function {
    fn start(&self, call: &AccumulatorArgs, slides: bool) -> Result<Box<dyn Accumulator>> {
        match self.aggregate.method {
            Method::Fold(start) if !call.is_distinct => Ok(start(slides)),
            method => Ok(Box::new(BufferedAccumulator::new(method, call, slides)?)),
        }
    }
}

impl AggregateUDFImpl for Function {
    fn name(&self) -> &str {
        self.aggregate.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let Aggregate {
            name,
            takes,
            returns,
            ..
        } = self.aggregate;
        returns(types).ok_or_else(|| plan_datafusion_err!("{name} takes {takes}"))
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.start(&call, false)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.start(&call, true)
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let ty = match self.aggregate.method {
            Method::Fold(_) if !call.is_distinct => DataType::Binary,
            _ => DataType::new_list(DataType::LargeBinary, true),
        };
        Ok(vec![Arc::new(Field::new(
            format_state_name(call.name, "state"),
            ty,
            true,
        ))])
    }

    /// Each call sorts its own rows, so the calls of one query need not agree on an order.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(
        self: Arc<Self>,
        _: bool,
    ) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    /// The result for no rows.
    fn default_value(&self, ty: &DataType) -> Result<ScalarValue> {
        match self.aggregate.method {
            Method::Fold(start) => start(false).evaluate(),
            Method::Rows(_) | Method::OrderedSet(_) => ScalarValue::try_from(ty),
        }
    }

    fn supports_null_handling_clause(&self) -> bool {
        matches!(self.aggregate.method, Method::Rows(_))
    }

    fn supports_within_group_clause(&self) -> bool {
        matches!(self.aggregate.method, Method::OrderedSet(_))
    }
}
