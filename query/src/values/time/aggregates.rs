//! `avg` and `sum` of intervals. DataFusion has no such `avg`, and the time field of its `sum`
//! wraps around.
//!
//! The planner would refuse `avg` of intervals before coercion could replace it. So the function
//! here takes that name, and delegates numbers to DataFusion's.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, IntervalMonthDayNanoType,
};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Coercion, Expr, ExprSchemable, GroupsAccumulator,
    ReversedUDAF, Signature, TypeSignature, TypeSignatureClass,
};

use super::calendar::DAY;
use super::interval::Interval;
use super::sql_type::SqlType;
use crate::types::cast_strictly;

const AVG: &str = "avg";
const INTERVAL_SUM: &str = "span_sum";
/// The sums in an accumulator's state.
const PARTS: [&str; 4] = ["months", "days", "micros", "count"];
const PART_DIGITS: u8 = 38;

pub(super) fn aggregates() -> Vec<AggregateUDF> {
    vec![aggregate(AVG), aggregate(INTERVAL_SUM)]
}

fn aggregate(name: &'static str) -> AggregateUDF {
    let numeric_avg = avg_udaf();
    let mut signature = numeric_avg.signature().clone();
    if let TypeSignature::OneOf(signatures) = &mut signature.type_signature {
        signatures.push(TypeSignature::Coercible(vec![Coercion::new_exact(
            TypeSignatureClass::Interval,
        )]));
    }
    AggregateUDF::new_from_impl(IntervalAggregate {
        name,
        signature,
        numeric_avg,
    })
}

/// Replaces DataFusion's `sum`, if its argument is an interval.
pub(super) fn coerce(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let (function, arguments) = match expr {
        Expr::AggregateFunction(it) => (&mut it.func, &it.params.args),
        Expr::WindowFunction(it) => {
            let window = &mut **it;
            let WindowFunctionDefinition::AggregateUDF(function) = &mut window.fun else {
                return Ok(());
            };
            (function, &window.params.args)
        }
        _ => return Ok(()),
    };
    if function.name() == "sum"
        && let [argument] = arguments.as_slice()
        && is_interval(&argument.get_type(schema)?)
    {
        *function = Arc::new(aggregate(INTERVAL_SUM));
    }
    Ok(())
}

fn is_interval(ty: &DataType) -> bool {
    matches!(ty, DataType::Interval(_))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct IntervalAggregate {
    name: &'static str,
    signature: Signature,
    numeric_avg: Arc<AggregateUDF>,
}

impl AggregateUDFImpl for IntervalAggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn aliases(&self) -> &[String] {
        if self.name == AVG {
            self.numeric_avg.aliases()
        } else {
            &[]
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        if types.iter().any(is_interval) {
            Ok(SqlType::Interval.data_type())
        } else {
            self.numeric_avg.return_type(types)
        }
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if !is_interval(call.return_field.data_type()) {
            return self.numeric_avg.accumulator(call);
        }
        if call.is_distinct {
            return plan_err!(
                "sum and avg of intervals take no DISTINCT; select the distinct values in a \
                 subquery"
            );
        }
        Ok(Box::new(IntervalAccumulator {
            parts: [0; 4],
            is_mean: self.name == AVG,
        }))
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if !is_interval(call.return_field.data_type()) {
            return self.numeric_avg.state_fields(call);
        }
        let field = |part: &str| {
            Field::new(
                format!("{}[{part}]", call.name),
                DataType::Decimal128(PART_DIGITS, 0),
                true,
            )
        };
        Ok(PARTS.into_iter().map(field).map(Arc::new).collect())
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !is_interval(call.return_field.data_type())
            && self.numeric_avg.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        self.numeric_avg.create_groups_accumulator(call)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

#[derive(Debug)]
struct IntervalAccumulator {
    /// In the order of [`PARTS`].
    parts: [i128; 4],
    is_mean: bool,
}

impl IntervalAccumulator {
    /// Adds the rows if `sign` is 1, and retracts them from a window frame if it is -1.
    fn add(&mut self, intervals: &ArrayRef, sign: i128) -> Result<()> {
        let array = cast_strictly(intervals, &SqlType::Interval.data_type())?;
        let values = array.as_primitive::<IntervalMonthDayNanoType>();
        for interval in values.iter().flatten().map(Interval::from_arrow) {
            let row: [i128; 4] = [
                interval.months.into(),
                interval.days.into(),
                interval.micros.into(),
                1,
            ];
            for (sum, part) in self.parts.iter_mut().zip(row) {
                *sum += part * sign;
            }
        }
        Ok(())
    }
}

impl Accumulator for IntervalAccumulator {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.add(&arguments[0], 1)
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.add(&arguments[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let [months, days, micros, count] = self.parts;
        if count == 0 {
            return Ok(ScalarValue::IntervalMonthDayNano(None));
        }
        let interval = if self.is_mean {
            Interval::from_fractions([months, days, micros].map(|part| part as f64 / count as f64))?
        } else {
            // Hours that an interval cannot hold become days, which keeps its length.
            let day = i128::from(DAY);
            Interval::new(months, days, micros)
                .or_else(|_| Interval::new(months, days + micros / day, micros % day))?
        };
        Ok(ScalarValue::IntervalMonthDayNano(Some(interval.to_arrow())))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self
            .parts
            .into_iter()
            .map(|part| ScalarValue::Decimal128(Some(part), PART_DIGITS, 0))
            .collect())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for (sum, state) in self.parts.iter_mut().zip(states) {
            *sum += state
                .as_primitive::<Decimal128Type>()
                .iter()
                .flatten()
                .sum::<i128>();
        }
        Ok(())
    }
}
