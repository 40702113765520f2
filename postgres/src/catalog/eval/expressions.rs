//! Compiling expressions.

use sqlparser::ast::{
    AccessExpr, BinaryOperator, CaseWhen, Expr, Query, Subscript, UnaryOperator, Value,
};

use super::operators::{binary, item_type, lower_bound, not, quantified, unify, unify_pair};
use super::{Compiler, Typed, calls, functions, name_of, once, queries, unsupported};
use crate::catalog::values::Val;
use crate::failure::{Failure, Outcome, SYNTAX_ERROR, UNDEFINED_OBJECT};
use crate::types::{Base, Ty};

pub(super) fn all<'a>(
    compiler: &mut Compiler,
    list: impl IntoIterator<Item = &'a Expr>,
) -> Outcome<Vec<Typed>> {
    list.into_iter()
        .map(|it| expression(compiler, it))
        .collect()
}

/// `OPERATOR(pg_catalog.~)` is `~`.
pub(super) fn sign_of(operator: &BinaryOperator) -> String {
    match operator {
        BinaryOperator::PGCustomBinaryOperator(parts) => parts.last().cloned().unwrap_or_default(),
        plain => plain.to_string(),
    }
}

fn literal(compiler: &Compiler, value: &Value) -> Outcome<Typed> {
    Ok(match value {
        Value::Null => Typed::constant(Base::Unknown, Val::Null),
        Value::Boolean(flag) => Typed::constant(Base::Bool, (*flag).into()),
        Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => {
            Typed::constant(Base::Unknown, text.as_str().into())
        }
        Value::Number(digits, _) => {
            let int: i64 = digits.parse().map_err(|_| unsupported("a fraction"))?;
            Typed::constant(
                if i32::try_from(int).is_ok() {
                    Base::Int4
                } else {
                    Base::Int8
                },
                int.into(),
            )
        }
        Value::Placeholder(name) => {
            let place = name[1..]
                .parse::<usize>()
                .ok()
                .and_then(|number| number.checked_sub(1));
            place
                .and_then(|it| compiler.parameters.get(it))
                .cloned()
                .ok_or_else(|| unsupported(name))?
        }
        other => return Err(unsupported(other)),
    })
}

fn array_of(items: Vec<Typed>) -> Typed {
    let (items, ty) = unify(items);
    Typed::new(Ty::array_of(ty.base), move |env| {
        Ok(Val::List(env.all(&items)?.into()))
    })
    .named("array")
}

/// The rows of a query with one column, as an array.
pub(super) fn array_of_query(compiler: &mut Compiler, query: &Query) -> Outcome<Typed> {
    let (plan, uses) = compiler.tracking(|it| queries::query(it, query))?;
    let [field] = &plan.fields[..] else {
        return Err(Failure::new(
            SYNTAX_ERROR,
            "a subquery must have one column here",
        ));
    };
    let (ty, name) = (Ty::array_of(field.ty.base), field.name.clone());
    let eval = move |env: &mut _| {
        Ok(Val::List(
            (plan.rows)(env)?.iter().map(|row| row[0].clone()).collect(),
        ))
    };
    Ok(if uses.is_empty() {
        Typed::new(ty, once(eval))
    } else {
        Typed::new(ty, eval)
    }
    .named(&name))
}

fn scalar_query(compiler: &mut Compiler, query: &Query) -> Outcome<Typed> {
    let plan = queries::query(compiler, query)?;
    let [field] = &plan.fields.clone()[..] else {
        return Err(Failure::new(
            SYNTAX_ERROR,
            "a subquery must have one column here",
        ));
    };
    let only = Typed::new(field.ty, move |env| match &(plan.rows)(env)?[..] {
        [] => Ok(Val::Null),
        [row] => Ok(row[0].clone()),
        _ => Err(Failure::new(
            "21000",
            "a subquery that is used as a value has several rows",
        )),
    });
    Ok(only.named(&field.name))
}

fn list_operand(compiler: &mut Compiler, operand: &Expr) -> Outcome<Typed> {
    match operand {
        Expr::Subquery(query) => array_of_query(compiler, query),
        other => expression(compiler, other),
    }
}

fn in_list(compiler: &mut Compiler, sought: &Expr, list: &[Expr]) -> Outcome<Typed> {
    let (mut operands, _) = unify(all(compiler, [sought].into_iter().chain(list))?);
    quantified(operands.remove(0), "=", array_of(operands), true)
}

fn case(
    compiler: &mut Compiler,
    operand: Option<&Expr>,
    branches: &[CaseWhen],
    otherwise: Option<&Expr>,
) -> Outcome<Typed> {
    let mut conditions = all(compiler, branches.iter().map(|it| &it.condition))?;
    if let Some(operand) = operand {
        let operand = expression(compiler, operand)?;
        conditions = conditions
            .into_iter()
            .map(|it| binary(operand.clone(), "=", it))
            .collect::<Outcome<_>>()?;
    }
    let (results, ty) = unify(all(
        compiler,
        branches.iter().map(|it| &it.result).chain(otherwise),
    )?);
    let chosen = Typed::new(ty, move |env| {
        let mut place = 0;
        while place < conditions.len() && !env.holds(&conditions[place].eval)? {
            place += 1;
        }
        results
            .get(place)
            .map_or(Ok(Val::Null), |it| (it.eval)(env))
    });
    Ok(chosen.named("case"))
}

/// Subscripts and fields. The only records are those of `_pg_expandarray`: an item `x`, and its number `n`.
fn access(compiler: &mut Compiler, root: &Expr, mut chain: &[AccessExpr]) -> Outcome<Typed> {
    let mut value = match (root, chain) {
        (Expr::Identifier(table), [AccessExpr::Dot(Expr::Identifier(column)), rest @ ..]) => {
            chain = rest;
            compiler.column(Some(&name_of(table)), &name_of(column))?
        }
        _ => expression(compiler, root)?,
    };
    for step in chain {
        let (index, first, ty, name) = match step {
            AccessExpr::Subscript(Subscript::Index { index }) => (
                expression(compiler, index)?,
                lower_bound(value.ty),
                item_type(value.ty),
                value.name.clone(),
            ),
            AccessExpr::Dot(Expr::Identifier(field)) if value.ty.base == Base::Record => {
                let place = ["x", "n"]
                    .iter()
                    .position(|it| *it == name_of(field))
                    .ok_or_else(|| unsupported(step))?;
                (
                    Typed::constant(Base::Int4, place.into()),
                    0,
                    Base::Int4.into(),
                    name_of(field),
                )
            }
            _ => return Err(unsupported(step)),
        };
        let item = Typed::new(ty, move |env| {
            let place = (index.eval)(env)?
                .int()
                .and_then(|it| usize::try_from(it.checked_sub(first)?).ok());
            Ok((value.eval)(env)?
                .items()
                .zip(place)
                .and_then(|(items, place)| items.get(place))
                .cloned()
                .into())
        });
        value = item.named(&name);
    }
    Ok(value)
}

fn is_test(
    compiler: &mut Compiler,
    operand: &Expr,
    wanted: Val,
    is_negated: bool,
) -> Outcome<Typed> {
    Ok(expression(compiler, operand)?
        .map(Base::Bool, move |it| ((it == wanted) != is_negated).into()))
}

fn is_distinct(compiler: &mut Compiler, left: &Expr, right: &Expr) -> Outcome<Typed> {
    let [left, right] = unify_pair(expression(compiler, left)?, expression(compiler, right)?);
    Ok(Typed::new(Base::Bool, move |env| {
        Ok(((left.eval)(env)? != (right.eval)(env)?).into())
    }))
}

fn operation(compiler: &mut Compiler, left: &Expr, operator: &str, right: &Expr) -> Outcome<Typed> {
    binary(
        expression(compiler, left)?,
        operator,
        expression(compiler, right)?,
    )
}

pub(super) fn expression(compiler: &mut Compiler, expr: &Expr) -> Outcome<Typed> {
    match expr {
        Expr::Identifier(name) => {
            compiler
                .column(None, &name_of(name))
                .or_else(|missing| match name_of(name).as_str() {
                    function @ ("current_schema" | "current_role") => {
                        functions::call(function, Vec::new())
                    }
                    _ => Err(missing),
                })
        }
        Expr::CompoundIdentifier(parts) => match &parts[..] {
            [.., table, column] => compiler.column(Some(&name_of(table)), &name_of(column)),
            _ => Err(unsupported(expr)),
        },
        Expr::CompoundFieldAccess { root, access_chain } => access(compiler, root, access_chain),
        Expr::Value(value) => literal(compiler, &value.value),
        // All text sorts by its bytes.
        Expr::Nested(inner)
        | Expr::Collate { expr: inner, .. }
        | Expr::UnaryOp {
            op: UnaryOperator::Plus,
            expr: inner,
        } => expression(compiler, inner),
        Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr,
        } => Ok(not(expression(compiler, expr)?, true)),
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => binary(
            Typed::constant(Base::Int4, Val::Int(0)),
            "-",
            expression(compiler, expr)?,
        ),
        Expr::BinaryOp { left, op, right } => operation(compiler, left, &sign_of(op), right),
        Expr::Like {
            negated,
            any: false,
            expr,
            pattern,
            escape_char: None,
        } => Ok(not(operation(compiler, expr, "~~", pattern)?, *negated)),
        Expr::ILike {
            negated,
            any: false,
            expr,
            pattern,
            escape_char: None,
        } => Ok(not(operation(compiler, expr, "~~*", pattern)?, *negated)),
        Expr::Between {
            expr,
            negated,
            low,
            high,
        } => {
            let both = binary(
                operation(compiler, expr, ">=", low)?,
                "AND",
                operation(compiler, expr, "<=", high)?,
            )?;
            Ok(not(both, *negated))
        }
        Expr::IsNull(operand) => is_test(compiler, operand, Val::Null, false),
        Expr::IsNotNull(operand) => is_test(compiler, operand, Val::Null, true),
        Expr::IsTrue(operand) => is_test(compiler, operand, true.into(), false),
        Expr::IsNotTrue(operand) => is_test(compiler, operand, true.into(), true),
        Expr::IsFalse(operand) => is_test(compiler, operand, false.into(), false),
        Expr::IsNotFalse(operand) => is_test(compiler, operand, false.into(), true),
        Expr::IsDistinctFrom(left, right) => is_distinct(compiler, left, right),
        Expr::IsNotDistinctFrom(left, right) => Ok(not(is_distinct(compiler, left, right)?, true)),
        Expr::InList {
            expr,
            list,
            negated,
        } => Ok(not(in_list(compiler, expr, list)?, *negated)),
        Expr::InSubquery {
            expr,
            subquery,
            negated,
        } => {
            let is_in = quantified(
                expression(compiler, expr)?,
                "=",
                array_of_query(compiler, subquery)?,
                true,
            )?;
            Ok(not(is_in, *negated))
        }
        Expr::AnyOp {
            left,
            compare_op,
            right,
            ..
        }
        | Expr::AllOp {
            left,
            compare_op,
            right,
        } => {
            let is_any = matches!(expr, Expr::AnyOp { .. });
            quantified(
                expression(compiler, left)?,
                &sign_of(compare_op),
                list_operand(compiler, right)?,
                is_any,
            )
        }
        Expr::Cast {
            expr,
            data_type,
            array: false,
            ..
        } if !data_type.to_string().contains('(') => {
            let missing =
                || Failure::new(UNDEFINED_OBJECT, format!("there is no type {data_type}"));
            Ok(expression(compiler, expr)?
                .cast(Ty::named(&data_type.to_string()).ok_or_else(missing)?))
        }
        Expr::Case {
            operand,
            conditions,
            else_result,
            ..
        } => case(
            compiler,
            operand.as_deref(),
            conditions,
            else_result.as_deref(),
        ),
        Expr::Array(array) => all(compiler, &array.elem).map(array_of),
        Expr::Subquery(query) => scalar_query(compiler, query),
        Expr::Exists { subquery, negated } => {
            let (plan, negated) = (queries::query(compiler, subquery)?, *negated);
            Ok(Typed::new(Base::Bool, move |env| {
                Ok(((plan.rows)(env)?.is_empty() == negated).into())
            })
            .named("exists"))
        }
        Expr::Function(function) => calls::call(compiler, function),
        Expr::Trim {
            trim_where: None | Some(sqlparser::ast::TrimWhereField::Both),
            trim_what,
            expr,
            trim_characters: None,
        } => functions::call(
            "btrim",
            all(compiler, [&**expr].into_iter().chain(trim_what.as_deref()))?,
        ),
        Expr::Substring {
            expr,
            substring_from: Some(from),
            substring_for,
            ..
        } => functions::call(
            "substr",
            all(
                compiler,
                [&**expr, from].into_iter().chain(substring_for.as_deref()),
            )?,
        ),
        _ => Err(unsupported(expr)),
    }
}
