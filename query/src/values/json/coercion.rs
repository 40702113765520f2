//! Type coercion for JSON: the arguments of its functions, and the operators that it shares with text.

use datafusion::arrow::datatypes::DataType::{Boolean, Int64, Utf8};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, TypeSignature, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use withy_model::Type;

use super::super::casts::lower_cast;
use super::super::literals::{is_untyped, untyped};
use super::super::logical_types::{TO_JSON, cast_json, logical_type_of, with_logical_type};
use super::super::operands::Operand;
use super::super::udf::placeholder;
use super::aggregates::{is_array_aggregate, one_for_each_key, takes_values};
use super::conversion::to_json_functions;
use super::functions::{CONCAT, DELETE, SORT_KEY};
use super::rows::{Definition, Takes};
use crate::types::type_name;

const AS_WRITTEN: &str = "as_written";

pub(super) fn exact_function() -> ScalarUDF {
    placeholder(AS_WRITTEN, TypeSignature::Any(1), |types| {
        Ok(types[0].clone())
    })
}

/// `expr`, which is compared by its text if it turns out to be JSON. So `1.0` is then not `1`.
pub(crate) fn as_written(expr: Expr) -> Expr {
    exact_function().call(vec![expr])
}

pub(crate) fn is_json(expr: &Expr, schema: &DFSchema) -> bool {
    logical_type_of(expr, schema) == Some(Type::Json)
}

/// Bytes that are equal, and sort, as the JSON values of `expr` do.
pub(crate) fn json_key(expr: Expr) -> Expr {
    SORT_KEY.function().call(vec![expr])
}

/// Whether one of `operands` is JSON, and the others are too, or have no type of their own.
fn are_json<'a>(operands: impl Iterator<Item = (&'a Expr, &'a DFSchema)>) -> bool {
    let has_no_type =
        |expr: &Expr| untyped(expr).is_some() || expr.as_literal().is_some_and(|it| it.is_null());
    let mut typed = operands.filter(|it| !has_no_type(it.0)).peekable();
    typed.peek().is_some() && typed.all(|(expr, schema)| is_json(expr, schema))
}

fn convert(argument: Expr, takes: Takes, schema: &DFSchema) -> Result<Expr> {
    let ty = argument.get_type(schema)?;
    let is_text = is_untyped(&ty);
    let cast_to = |argument, to| {
        if ty == to {
            Ok(argument)
        } else {
            lower_cast(cast(argument, to), schema)
        }
    };
    match takes {
        Takes::Json | Takes::Tree | Takes::Values if is_json(&argument, schema) => Ok(argument),
        Takes::Values => Ok(to_json_functions()[0].call(vec![argument])),
        Takes::Json | Takes::Tree if is_text => {
            Ok(cast_json().call(vec![cast_to(argument, Utf8)?]))
        }
        Takes::Text | Takes::Key | Takes::Path if is_text => cast_to(argument, Utf8),
        Takes::Path if ty.is_list() => Ok(to_json_functions()[0].call(vec![argument])),
        Takes::Key if ty.is_integer() => cast_to(argument, Int64),
        Takes::Bool if is_text || ty == Boolean => cast_to(argument, Boolean),
        Takes::Json if ty.is_list() => plan_err!(
            "arrays can be built only, and have no subscripts; make it JSON with to_jsonb, whose first item is 0"
        ),
        _ => {
            let wanted = match takes {
                Takes::Text => "text",
                Takes::Key => "text or an integer",
                Takes::Path => "an array of text",
                Takes::Bool => "bool",
                _ => "json",
            };
            plan_err!(
                "a function, operator or subscript of JSON needs {wanted} here, not {}",
                type_name(&ty)
            )
        }
    }
}

fn convert_all(
    arguments: &mut [Expr],
    takes: impl Fn(usize) -> Option<Takes>,
    schema: &DFSchema,
) -> Result<()> {
    for (place, argument) in arguments.iter_mut().enumerate() {
        if let Some(takes) = takes(place) {
            *argument = convert(std::mem::take(argument), takes, schema)?;
        }
    }
    Ok(())
}

/// Puts a key of JSON in the place of its text.
pub(crate) fn use_json_key(key: &mut Expr, schema: &DFSchema) -> bool {
    let is_json = is_json(key, schema);
    if is_json {
        *key = json_key(std::mem::take(key));
    }
    is_json
}

/// Has an aggregate's ORDER BY and DISTINCT go by the values of JSON.
fn compare_by_value(call: &mut AggregateFunction, schema: &DFSchema) {
    let params = &mut call.params;
    match (call.func.name(), &params.args[..]) {
        _ if !params.distinct => {}
        ("count", _) => params
            .args
            .iter_mut()
            .for_each(|it| _ = use_json_key(it, schema)),
        (name, [only]) if is_array_aggregate(name) && is_json(only, schema) => {
            params.args.insert(0, json_key(only.clone()));
            call.func = one_for_each_key().into();
        }
        _ => return,
    }
    for key in &mut params.order_by {
        use_json_key(&mut key.expr, schema);
    }
}

/// Marks a choice among JSON values as JSON, which coercion would do only later.
pub(crate) fn mark_choice(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let choices: Vec<&Expr> = match &expr {
        Expr::Case(case) => case
            .when_then_expr
            .iter()
            .map(|it| &*it.1)
            .chain(case.else_expr.as_deref())
            .collect(),
        Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nullif" | "nvl") => {
            call.args.iter().collect()
        }
        _ => Vec::new(),
    };
    if are_json(choices.into_iter().map(|it| (it, schema))) && !is_json(&expr, schema) {
        Transformed::yes(with_logical_type(expr, Some(Type::Json), schema))
    } else {
        Transformed::no(expr)
    }
}

pub(in crate::values) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let values = |_| Some(Takes::Values);
    match &mut expr {
        Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
            (TO_JSON | "to_json" | "to_jsonb", [only]) if is_json(only, schema) => {
                return Ok(std::mem::take(only));
            }
            (AS_WRITTEN, [only]) if is_json(only, schema) => {
                return Ok(with_logical_type(std::mem::take(only), None, schema));
            }
            (AS_WRITTEN, [only]) => return Ok(std::mem::take(only)),
            (_, arguments) => {
                if let Some(definition) = Definition::of(&call.func) {
                    convert_all(arguments, |place| definition.parameter(place), schema)?;
                }
            }
        },
        Expr::AggregateFunction(call) => {
            compare_by_value(call, schema);
            if takes_values(call.func.name()) {
                convert_all(&mut call.params.args, values, schema)?
            }
        }
        Expr::WindowFunction(call) if takes_values(call.fun.name()) => {
            convert_all(&mut call.params.args, values, schema)?
        }
        Expr::BinaryExpr(both)
            if both.op == Operator::StringConcat
                && are_json([(&*both.left, schema), (&*both.right, schema)].into_iter()) =>
        {
            let operands = [&mut both.left, &mut both.right].map(|it| std::mem::take(&mut **it));
            return coerce(CONCAT.function().call(operands.into()), schema);
        }
        _ => {}
    }
    Ok(expr)
}

/// Makes the operands of a comparison their sort keys, if they are JSON.
pub(in crate::values) fn coerce_compared(operands: &mut [Operand<'_>]) -> Result<()> {
    if are_json(operands.iter().map(|(expr, schema)| (&**expr, *schema))) {
        for (expr, schema) in operands {
            **expr = json_key(convert(std::mem::take(*expr), Takes::Json, schema)?);
        }
    }
    Ok(())
}

/// Plans `-` on JSON, which DataFusion would refuse before coercion. `||` is planned too, since its result may be
/// the left side of one.
#[derive(Debug)]
pub(in crate::values) struct JsonPlanner;

impl ExprPlanner for JsonPlanner {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        // The result of CASE or coalesce has no mark yet. Text has no `-` of its own.
        let is_text = |operand: &Expr| operand.get_type(schema).is_ok_and(|it| it.is_string());
        let is_delete = || {
            is_json(&raw.left, schema)
                || (untyped(&raw.left).is_none() && is_text(&raw.left) && is_text(&raw.right))
        };
        let definition = match raw.op {
            BinaryOperator::Minus if is_delete() => DELETE,
            BinaryOperator::StringConcat
                if are_json([(&raw.left, schema), (&raw.right, schema)].into_iter()) =>
            {
                CONCAT
            }
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(PlannerResult::Planned(
            definition.function().call(vec![raw.left, raw.right]),
        ))
    }
}
