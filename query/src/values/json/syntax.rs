//! Rewrites of the parsed SQL: JSON's operators, subscripts and expansions become calls of scalar functions.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
    Subscript, VisitMut, visit_expressions_mut,
};

use super::super::syntax::call;
use super::functions::DEFINITIONS;
use super::rows::Takes;

/// An array as the functions here take it: as JSON, or as the text that it was cast from. `None` for anything else.
fn plain_array(expr: &Expr) -> Option<Expr> {
    let or_itself = |expr: &Expr| plain_array(expr).unwrap_or_else(|| expr.clone());
    match expr {
        Expr::Array(array) => Some(call(
            "json_build_array",
            array.elem.iter().map(or_itself).collect(),
        )),
        Expr::Cast {
            expr,
            data_type: DataType::Array(_),
            ..
        } => Some(or_itself(expr)),
        Expr::Nested(inner) => plain_array(inner),
        _ => None,
    }
}

/// A call, with [`plain_array`] wherever the function takes an array.
fn call_with_arrays(name: &str, mut arguments: Vec<Expr>) -> Expr {
    let definition = DEFINITIONS.iter().find(|it| it.name == name);
    for (place, argument) in arguments.iter_mut().enumerate() {
        if let Some(Takes::Path | Takes::Values) = definition.and_then(|it| it.parameter(place))
            && let Some(array) = plain_array(argument)
        {
            *argument = array;
        }
    }
    call(name, arguments)
}

/// The columns, with their names, of the rows that a function such as `jsonb_each` makes of `json`.
pub(crate) fn expansion(function: &str, json: &Expr) -> Option<Vec<(&'static str, Expr)>> {
    let each = |list| call("unnest", vec![call(list, vec![json.clone()])]);
    let marked = |list| call("as_json", vec![each(list)]);
    let no_steps = || call("json_build_array", Vec::new());
    Some(
        match function
            .strip_prefix("jsonb_")
            .or_else(|| function.strip_prefix("json_"))?
        {
            "array_elements" => vec![("value", marked("json_items"))],
            "array_elements_text" => vec![("value", each("json_item_texts"))],
            "object_keys" => vec![("", each("json_names"))],
            "each" => vec![
                ("key", each("json_names")),
                ("value", marked("json_values")),
            ],
            "each_text" => vec![
                ("key", each("json_names")),
                (
                    "value",
                    call("json_path_text", vec![marked("json_values"), no_steps()]),
                ),
            ],
            _ => return None,
        },
    )
}

pub(in crate::values) fn rewrite(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::BinaryOp { left, op, right } => {
            let name = match op {
                BinaryOperator::Arrow => "json_part",
                BinaryOperator::LongArrow => "json_part_text",
                BinaryOperator::HashArrow => "json_path",
                BinaryOperator::HashLongArrow => "json_path_text",
                BinaryOperator::AtArrow => "jsonb_contains",
                BinaryOperator::ArrowAt => {
                    return Some(call("jsonb_contains", vec![*right.clone(), *left.clone()]));
                }
                BinaryOperator::Question => "jsonb_exists",
                BinaryOperator::QuestionPipe => "jsonb_exists_any",
                BinaryOperator::QuestionAnd => "jsonb_exists_all",
                BinaryOperator::HashMinus => "jsonb_delete_path",
                BinaryOperator::Minus if plain_array(right).is_some() => "json_without_keys",
                _ => return None,
            };
            Some(call_with_arrays(name, vec![*left.clone(), *right.clone()]))
        }
        Expr::Function(function) => {
            let name = function.name.0.last()?.as_ident()?.value.to_lowercase();
            let FunctionArguments::List(list) = &function.args else {
                return None;
            };
            let is_plain = function.over.is_none()
                && function.filter.is_none()
                && list.duplicate_treatment.is_none()
                && list.clauses.is_empty();
            (is_plain && (name.starts_with("json") || name.starts_with("to_json"))).then_some(())?;
            rewrite_call(&name, list.args.iter().map(unnamed).collect::<Option<_>>()?)
        }
        _ => None,
    }
}

fn unnamed(argument: &FunctionArg) -> Option<Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    }
}

fn rewrite_call(name: &str, arguments: Vec<Expr>) -> Option<Expr> {
    let path = |function, json: &Expr, steps: &[Expr]| {
        call(
            function,
            vec![json.clone(), call("json_build_array", steps.into())],
        )
    };
    match (name, &arguments[..]) {
        ("json_extract_path" | "jsonb_extract_path", [json, steps @ ..]) => {
            Some(path("json_path", json, steps))
        }
        ("json_extract_path_text" | "jsonb_extract_path_text", [json, steps @ ..]) => {
            Some(path("json_path_text", json, steps))
        }
        ("to_json" | "to_jsonb", [array @ Expr::Array(_)]) => plain_array(array),
        _ if DEFINITIONS.iter().any(|it| it.name == name) => {
            Some(call_with_arrays(name, arguments))
        }
        (_, [json]) => <[_; 1]>::try_from(expansion(name, json)?)
            .ok()
            .map(|[(_, column)]| column),
        _ => None,
    }
}

/// Turns `doc['a'][0]` into paths of one step, since `-> 0` would find a scalar in itself. It comes before names are resolved, since `t.doc` is not one node there.
pub(crate) fn rewrite_subscripts(syntax: &mut impl VisitMut) {
    let _ = visit_expressions_mut(syntax, |expr: &mut Expr| {
        if let Expr::CompoundFieldAccess { root, access_chain } = expr
            && let Some(parts) = subscripted(root, access_chain)
        {
            *expr = Expr::Nested(parts.into());
        }
        ControlFlow::<()>::Continue(())
    });
}

fn subscripted(root: &Expr, chain: &[AccessExpr]) -> Option<Expr> {
    let step = |left, access: &AccessExpr| match (left, access) {
        (Expr::Identifier(table), AccessExpr::Dot(Expr::Identifier(column))) => {
            Some(Expr::CompoundIdentifier(vec![table, column.clone()]))
        }
        (Expr::Array(_), _) => None,
        (left, AccessExpr::Subscript(Subscript::Index { index })) => Some(Expr::BinaryOp {
            left: Box::new(left),
            op: BinaryOperator::HashArrow,
            right: call("json_build_array", vec![index.clone()]).into(),
        }),
        _ => None,
    };
    let ends_in_subscript = matches!(chain.last(), Some(AccessExpr::Subscript(_)));
    ends_in_subscript.then(|| chain.iter().try_fold(root.clone(), step))?
}
