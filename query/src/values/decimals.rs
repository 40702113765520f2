//! The types and the digits of computed decimals.
//!
//! DataFusion's optimizer may change the type of a decimal after the casts around it were chosen, and a join then
//! compares units of different sizes. So a result whose type could change is [`fitted`] to the one that was promised.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType::{self, Decimal128, Decimal256};
use datafusion::arrow::datatypes::Decimal128Type;
use datafusion::common::tree_node::TreeNodeRewriter;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, TypeSignature,
    binary_expr, cast, lit,
};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use withy_model::limits::DECIMAL_DIGITS;
use withy_model::{Decimal, Error, Reason};

use super::function::function;
use crate::errors::to_datafusion;
use crate::types::{cast_strictly, precision_of};

const FIT: &str = "fit_number";
/// The places of a quotient. PostgreSQL gives as many to one between 1 and 9999.
const QUOTIENT_PLACES: u8 = 16;
/// Arrow gives a quotient, and DataFusion a mean, this many places more than the dividend, and cuts off the rest.
const DIVISION_PLACES: u8 = 4;
/// A product that may be too long is rounded to these places, to leave room before its point.
const PRODUCT_PLACES: u8 = 20;
/// The least number of units that no decimal holds.
const TOO_MANY_UNITS: u128 = 10u128.pow(DECIMAL_DIGITS as u32);

pub(super) fn functions() -> [ScalarUDF; 1] {
    [fit_number()]
}

/// It gives its first argument the type of its second.
fn fit_number() -> ScalarUDF {
    function(FIT, TypeSignature::Any(2), |types| Ok(types.last().cloned().unwrap_or(DataType::Null)), fit)
}

/// A cast that the optimizer does not look into, and that fails with OVERFLOW.
pub(crate) fn fitted(number: Expr, ty: &DataType) -> Result<Expr> {
    Ok(fit_number().call(vec![number, lit(ScalarValue::try_from(ty)?)]))
}

fn fit(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let ty = call.return_type();
    let numbers = cast_strictly(&call.args[0].to_array(1)?, ty).map_err(|_| overflow(ty))?;
    // Arrow's arithmetic caps a type at 38 digits, but its values only at 128 bits. The first test is the quick one.
    if matches!(ty, Decimal128(DECIMAL_DIGITS, _)) {
        let decimals = numbers.as_primitive::<Decimal128Type>();
        let is_too_long = |units: i128| units.unsigned_abs() >= TOO_MANY_UNITS;
        if decimals.values().iter().copied().any(is_too_long) && decimals.iter().flatten().any(is_too_long) {
            return Err(overflow(ty));
        }
    }
    Ok(ColumnarValue::Array(numbers))
}

fn overflow(ty: &DataType) -> DataFusionError {
    let room = match ty {
        Decimal128(digits, places) => format!("decimal({digits},{places})"),
        _ => "64 bits".to_owned(),
    };
    to_datafusion(Error::new(Reason::Overflow, format!("overflow: a result does not fit in {room}")))
}

/// How many digits a decimal type has before its point, and after it.
#[derive(Clone, Copy)]
struct Digits {
    whole: u8,
    places: u8,
}

impl Digits {
    fn of(ty: &DataType) -> Option<Self> {
        let Decimal128(digits, scale) = ty else { return None };
        let places = u8::try_from(*scale).ok()?;
        Some(Self { whole: digits.checked_sub(places)?, places })
    }

    fn count(self) -> u8 {
        self.whole + self.places
    }

    /// It gives up digits before the point, if there are too many.
    fn data_type(self) -> DataType {
        Decimal128(self.count().clamp(1, DECIMAL_DIGITS), self.places as i8)
    }

    /// A type of 256 bits with the same places.
    fn wide_type(self) -> DataType {
        Decimal256(2 * DECIMAL_DIGITS, self.places as i8)
    }
}

/// If `expr` rounds a decimal, it gets room for a carry, and the places that were asked for.
pub(crate) fn align_rounding(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let call = match &expr {
        Expr::ScalarFunction(call) if matches!(call.func.name(), "round" | "trunc" | "ceil" | "floor") => call,
        _ => return Ok(expr),
    };
    let Some((number, rest)) = call.args.split_first() else { return Ok(expr) };
    let Some(digits) = Digits::of(&number.get_type(schema)?) else { return Ok(expr) };
    let roomy = Digits { whole: digits.whole + 1, ..digits };
    let places = match rest {
        [] => 0,
        [Expr::Literal(ScalarValue::Int64(Some(places)), _)] => u8::try_from((*places).max(0)).unwrap_or(u8::MAX),
        _ => digits.places,
    };
    // Places that would leave no room for the digits before the point could only be zeros.
    let places = places.min(DECIMAL_DIGITS.saturating_sub(roomy.whole).max(digits.places));
    let mut arguments = vec![cast(number.clone(), roomy.data_type())];
    arguments.extend_from_slice(rest);
    let rounded = TypeCoercionRewriter::new(schema).f_up(call.func.call(arguments))?.data;
    fitted(rounded, &Digits { places, ..roomy }.data_type())
}

/// `None` if it has too many digits.
pub(super) fn decimal_literal(decimal: Decimal) -> Option<Expr> {
    let digits = precision_of(decimal);
    (digits <= DECIMAL_DIGITS).then(|| lit(ScalarValue::Decimal128(Some(decimal.units), digits, decimal.scale as i8)))
}

/// An operand of arithmetic as a decimal, if it is one or an integer.
fn term(operand: &Expr, schema: &DFSchema) -> Option<Expr> {
    let expr = match operand {
        // With no more digits than it needs, fewer results come near the limit and must be checked.
        Expr::Literal(ScalarValue::Int64(Some(int)), _) => {
            decimal_literal(Decimal { units: i128::from(*int), scale: 0 })?
        }
        // Only the last result of a chain must fit.
        Expr::ScalarFunction(call) if call.func.name() == FIT => {
            let ty = operand.get_type(schema).ok()?;
            let keeps_type = |number: &&Expr| number.get_type(schema).is_ok_and(|it| it == ty);
            call.args.first().filter(keeps_type).unwrap_or(operand).clone()
        }
        _ => operand.clone(),
    };
    let ty = expr.get_type(schema).ok()?;
    if ty.is_integer() { Some(cast(expr, Decimal128(20, 0))) } else { Digits::of(&ty).map(|_| expr) }
}

/// If `expr` is arithmetic on decimals, its result is checked.
pub(crate) fn align_arithmetic(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &expr else { return Ok(expr) };
    let is_decimal = |operand: &Expr| operand.get_type(schema).is_ok_and(|it| it.is_decimal());
    if !(op.is_numerical_operators() && (is_decimal(left) || is_decimal(right))) {
        return Ok(expr);
    }
    match term(left, schema).zip(term(right, schema)) {
        Some((left, right)) => calculate(left, *op, right, schema),
        None => Ok(expr),
    }
}

fn calculate(left: Expr, op: Operator, right: Expr, schema: &DFSchema) -> Result<Expr> {
    let digits = Digits::of(&left.get_type(schema)?).zip(Digits::of(&right.get_type(schema)?));
    match (op, digits) {
        (Operator::Divide, Some((one, other))) => {
            // With at least one place more than is kept, cutting off and then rounding is the same as rounding.
            let dividend = Digits { places: one.places.max(QUOTIENT_PLACES + 1 - DIVISION_PLACES), ..one };
            let quotient = if dividend.count() + DIVISION_PLACES + other.places <= DECIMAL_DIGITS {
                cast(left, dividend.data_type()) / right
            } else {
                cast(left, dividend.wide_type()) / cast(right, other.wide_type())
            };
            let kept = Digits { whole: one.whole + other.places, places: one.places.max(QUOTIENT_PLACES) };
            fitted(quotient, &kept.data_type())
        }
        (Operator::Multiply, Some((one, other)))
            if one.count() + other.count() > DECIMAL_DIGITS && one.places + other.places > PRODUCT_PLACES =>
        {
            let product = cast(left, one.wide_type()) * cast(right, other.wide_type());
            let kept =
                Digits { whole: one.whole + other.whole + 1, places: one.places.max(other.places).max(PRODUCT_PLACES) };
            fitted(product, &kept.data_type())
        }
        _ => {
            // The optimizer takes `x % 1` for 0 unless x may be NULL, as a fitted number may.
            let left = if op == Operator::Modulo { fitted(left.clone(), &left.get_type(schema)?)? } else { left };
            let result = binary_expr(left, op, right);
            let ty = result.get_type(schema)?;
            fitted(result, &ty)
        }
    }
}

/// Gives the mean of a computed decimal, as in `avg(n * 1.0)`, the places of a quotient. That of a bare column with two
/// places or more is left alone, since a cast of every row would slow it.
pub(crate) fn align_mean(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let arguments = match expr {
        Expr::AggregateFunction(it) if it.func.name() == "avg" => &mut it.params.args,
        Expr::WindowFunction(it) if it.fun.name() == "avg" => &mut it.params.args,
        _ => return Ok(()),
    };
    if let [number] = arguments.as_mut_slice()
        && let Some(digits) = Digits::of(&number.get_type(schema)?)
        && !(matches!(number, Expr::Column(_)) && digits.places >= 2)
    {
        let finer = Digits { places: digits.places.max(QUOTIENT_PLACES - DIVISION_PLACES), ..digits };
        *number = std::mem::take(number).cast_to(&finer.data_type(), schema)?;
    }
    Ok(())
}

/// An integer literal past 63 bits is a decimal, as one past 64 is already.
pub(crate) fn align_literal(expr: Expr) -> Expr {
    match expr {
        Expr::Literal(ScalarValue::UInt64(Some(int)), _) if i64::try_from(int).is_err() => {
            lit(ScalarValue::Decimal128(Some(i128::from(int)), 20, 0))
        }
        other => other,
    }
}

/// The float that is nearest to a decimal literal. Arrow's cast rounds twice, and may give its neighbour.
pub(crate) fn nearest_float(literal: &Expr, ty: &DataType) -> Option<Expr> {
    let (ScalarValue::Decimal128(Some(units), _, places), DataType::Float64) = (literal.as_literal()?, ty) else {
        return None;
    };
    format!("{units}e{}", -i32::from(*places)).parse::<f64>().ok().map(lit)
}
