//! `concat`, `concat_ws` and `||`, which cast values of other types to text.

use datafusion::arrow::datatypes::DataType::{self, Binary, Boolean, Null, Utf8};
use datafusion::common::{DFSchema, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    BinaryExpr, Case, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF,
    TypeSignature, cast, lit,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::super::casts::cast_to_text;
use super::super::udf::function;
use super::encodings::parse_bytea_literal;
use super::overloads::is_bytes;
use super::rows::{NullInput, Row, Run, Value, append, evaluate};

pub(super) fn functions() -> [ScalarUDF; 2] {
    [
        function(
            "concat",
            TypeSignature::VariadicAny,
            |_| Ok(Utf8),
            |call| over_texts(call, concat),
        ),
        function(
            "concat_ws",
            TypeSignature::VariadicAny,
            |_| Ok(Utf8),
            |call| over_texts(call, concat_ws),
        ),
    ]
}

fn over_texts(call: ScalarFunctionArgs, run: Run) -> Result<ColumnarValue> {
    let texts: Result<Vec<ColumnarValue>> =
        call.args.iter().map(|it| it.cast_to(&Utf8, None)).collect();
    evaluate(&texts?, &Utf8, NullInput::CalledOnNull, run)
}

fn concat<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    joined(row, 0, "")
}

fn concat_ws<'a>(row: &Row<'a>) -> Result<Value<'a>> {
    if row.width() < 2 {
        return exec_err!("concat_ws takes a separator and at least one value");
    }
    match row.optional_text(0) {
        Some(separator) => joined(row, 1, separator),
        None => Ok(Value::Null),
    }
}

/// Joins the arguments from the index `first` on, and skips those that are NULL.
fn joined<'a>(row: &Row<'a>, first: usize, separator: &str) -> Result<Value<'a>> {
    let mut text = String::new();
    let parts = (first..row.width()).filter_map(|argument| row.optional_text(argument));
    for (index, part) in parts.enumerate() {
        if index > 0 {
            append(&mut text, separator)?;
        }
        append(&mut text, part)?;
    }
    Ok(Value::Text(text.into()))
}

/// Casts the arguments of `concat` or `concat_ws` to text. Unlike a cast, these functions write a
/// bool as `t` or `f`.
pub(super) fn coerce_arguments(arguments: &mut [Expr], schema: &DFSchema) -> Result<()> {
    for argument in arguments {
        if argument.get_type(schema)? == Boolean {
            let letter = |truth: bool, text: &str| (Box::new(lit(truth)), Box::new(lit(text)));
            let letters = vec![letter(true, "t"), letter(false, "f")];
            let operand = Box::new(std::mem::take(argument));
            *argument = Expr::Case(Case::new(Some(operand), letters, None));
        } else {
            coerce_to_text(argument, schema)?;
        }
    }
    Ok(())
}

/// If one operand of `||` is text, casts the other to text too.
pub(super) fn coerce_operands(both: &mut BinaryExpr, schema: &DFSchema) -> Result<()> {
    if both.left.get_type(schema)?.is_string() || both.right.get_type(schema)?.is_string() {
        coerce_to_text(&mut both.left, schema)?;
        coerce_to_text(&mut both.right, schema)?;
    }
    Ok(())
}

fn coerce_to_text(operand: &mut Expr, schema: &DFSchema) -> Result<()> {
    let ty = operand.get_type(schema)?;
    if !(ty.is_string() || ty.is_null()) {
        *operand = cast_to_text(std::mem::take(operand), schema)?;
    }
    Ok(())
}

/// Types a NULL or an untyped literal beside `||`: as bytes if the other operand is bytes, and
/// otherwise as text.
#[derive(Debug)]
pub(crate) struct ConcatPlanner;

impl ExprPlanner for ConcatPlanner {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if raw.op == BinaryOperator::StringConcat {
            let type_of = |operand: &Expr| -> Option<DataType> { operand.get_type(schema).ok() };
            let is_of_bytes = |operand: &Expr| type_of(operand).is_some_and(|ty| is_bytes(&ty));
            let has_bytes = is_of_bytes(&raw.left) || is_of_bytes(&raw.right);
            for operand in [&mut raw.left, &mut raw.right] {
                if type_of(operand) == Some(Null) {
                    let ty = if has_bytes { Binary } else { Utf8 };
                    *operand = cast(std::mem::take(operand), ty);
                } else if has_bytes {
                    parse_bytea_literal(operand)?;
                }
            }
        }
        Ok(PlannerResult::Original(raw))
    }
}
