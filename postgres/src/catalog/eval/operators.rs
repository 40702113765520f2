//! Operators, with SQL's logic of three values.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

use super::{Env, Typed, unsupported};
use crate::catalog::values::Val;
use crate::failure::{Failure, OUT_OF_RANGE, Outcome, UNDEFINED_FUNCTION};
use crate::types::{Base, Ty};

/// A test of two values that are not NULL.
type Test = Rc<dyn Fn(&Val, &Val) -> Outcome<bool>>;

/// Gives the type of the first that has one to the literals and the parameters that have none.
pub(super) fn unify(operands: Vec<Typed>) -> (Vec<Typed>, Ty) {
    let ty = operands
        .iter()
        .find(|it| !it.is_unknown())
        .map_or(Base::Text.into(), |it| it.ty);
    (
        operands
            .into_iter()
            .map(|it| if it.is_unknown() { it.cast(ty) } else { it })
            .collect(),
        ty,
    )
}

pub(super) fn unify_pair(left: Typed, right: Typed) -> [Typed; 2] {
    let (both, _) = unify(vec![left, right]);
    [both[0].clone(), both[1].clone()]
}

/// The regular expression for a pattern of LIKE.
fn like_pattern(pattern: &str) -> String {
    let mut characters = pattern.chars();
    let mut regex = String::from("^");
    while let Some(character) = characters.next() {
        regex += &match character {
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            '\\' => regex::escape(&String::from_iter(characters.next())),
            plain => regex::escape(&plain.to_string()),
        };
    }
    regex + "$"
}

/// `operator` is `~`, or `~~` for LIKE, with `!` before it to negate, and `*` after it to ignore case.
fn matching(operator: &str) -> Test {
    let [is_negated, is_like, ignores_case] = ["!", "~~", "*"].map(|sign| operator.contains(sign));
    let last = RefCell::new(None::<(Val, Regex)>);
    Rc::new(move |text, pattern| {
        let regex = match last.take().filter(|it| it.0 == *pattern) {
            Some((_, regex)) => regex,
            None => {
                let pattern = pattern.text().unwrap_or_default();
                let mut builder = RegexBuilder::new(&if is_like {
                    like_pattern(pattern)
                } else {
                    pattern.to_owned()
                });
                let built = builder
                    .case_insensitive(ignores_case)
                    .dot_matches_new_line(true)
                    .build();
                built.map_err(|cause| Failure::new("2201B", cause.to_string()))?
            }
        };
        let is_match = regex.is_match(text.text().unwrap_or_default());
        last.replace(Some((pattern.clone(), regex)));
        Ok(is_match != is_negated)
    })
}

fn test_of(operator: &str) -> Option<Test> {
    let accepts: fn(Ordering) -> bool = match operator {
        "=" => Ordering::is_eq,
        "<>" | "!=" => Ordering::is_ne,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ if matches!(
            operator.trim_start_matches('!').trim_end_matches('*'),
            "~" | "~~"
        ) =>
        {
            return Some(matching(operator));
        }
        _ => return None,
    };
    Some(Rc::new(move |left, right| {
        if std::mem::discriminant(left) != std::mem::discriminant(right) {
            return Err(Failure::new(
                UNDEFINED_FUNCTION,
                "values of these two types cannot be compared; cast one",
            ));
        }
        Ok(accepts(left.cmp(right)))
    }))
}

/// OR if `decisive` is true, and else AND.
fn fold(decisive: bool, operands: impl Iterator<Item = Outcome<Val>>) -> Outcome<Val> {
    let mut result = Val::Bool(!decisive);
    for operand in operands {
        match operand?.flag() {
            Some(flag) if flag == decisive => return Ok(flag.into()),
            Some(_) => {}
            None => result = Val::Null,
        }
    }
    Ok(result)
}

fn apply(test: &Test, left: &Val, right: &Val) -> Outcome<Val> {
    if [left, right].contains(&&Val::Null) {
        Ok(Val::Null)
    } else {
        test(left, right).map(Val::Bool)
    }
}

pub(super) fn not(operand: Typed, is_negated: bool) -> Typed {
    operand.map(Base::Bool, move |it| {
        it.flag().map(|flag| flag != is_negated).into()
    })
}

/// `left operator ANY (list)`, or with ALL.
pub(super) fn quantified(left: Typed, operator: &str, list: Typed, is_any: bool) -> Outcome<Typed> {
    let test = test_of(operator).ok_or_else(|| unsupported(operator))?;
    let (left, list) = match (left.is_unknown(), list.is_unknown()) {
        (_, true) => (left.clone(), list.cast(Ty::array_of(left.ty.base))),
        (true, false) => (left.cast(item_type(list.ty)), list),
        _ => (left, list),
    };
    Ok(Typed::new(Base::Bool, move |env| {
        let (left, list) = ((left.eval)(env)?, (list.eval)(env)?);
        let Some(items) = list.items() else {
            return Ok(Val::Null);
        };
        env.spend(items.len())?;
        fold(is_any, items.iter().map(|item| apply(&test, &left, item)))
    }))
}

pub(super) fn item_type(list: Ty) -> Ty {
    if list.base == Base::Int2Vector {
        Base::Int2
    } else {
        list.base
    }
    .into()
}

/// The subscript of a list's first item.
pub(super) fn lower_bound(list: Ty) -> i64 {
    i64::from(list.base != Base::Int2Vector)
}

fn concatenate(env: &mut Env, left: Val, right: Val) -> Outcome<Val> {
    Ok(match (left, right) {
        (Val::Text(left), Val::Text(right)) => {
            env.spend(left.len() + right.len())?;
            format!("{left}{right}").into()
        }
        (Val::List(left), Val::List(right)) => {
            env.keep(left.len() + right.len())?;
            Val::List([left, right].concat().into())
        }
        (list @ Val::List(_), _) | (_, list @ Val::List(_)) => list,
        _ => Val::Null,
    })
}

pub(super) fn binary(left: Typed, operator: &str, right: Typed) -> Outcome<Typed> {
    let [left, right] = match operator {
        "||" if !left.ty.is_array && !right.ty.is_array => {
            [left, right].map(|it| it.cast(Base::Text.into()))
        }
        _ => unify_pair(left, right),
    };
    let ty = left.ty;
    if let Some(test) = test_of(operator) {
        return Ok(Typed::new(Base::Bool, move |env| {
            apply(&test, &(left.eval)(env)?, &(right.eval)(env)?)
        }));
    }
    let compute: fn(i64, i64) -> Option<i64> = match operator {
        "AND" | "OR" => {
            let is_or = operator == "OR";
            return Ok(Typed::new(Base::Bool, move |env| {
                fold(is_or, [&left, &right].into_iter().map(|it| (it.eval)(env)))
            }));
        }
        "||" if left.ty.is_array == right.ty.is_array => {
            return Ok(Typed::new(ty, move |env| {
                let (left, right) = ((left.eval)(env)?, (right.eval)(env)?);
                concatenate(env, left, right)
            }));
        }
        _ if ty.base.facts().category != "N" => {
            return Err(unsupported(format_args!(
                "{operator} of {}",
                ty.sql_name(-1)
            )));
        }
        "+" => i64::checked_add,
        "-" => i64::checked_sub,
        "*" => i64::checked_mul,
        "/" if ty.base != Base::Float4 => i64::checked_div,
        "%" => i64::checked_rem,
        "&" => |left, right| Some(left & right),
        "|" => |left, right| Some(left | right),
        ">>" => |left, right| left.checked_shr(right.try_into().ok()?),
        _ => return Err(unsupported(operator)),
    };
    let widest = if right.ty.size() > ty.size() {
        right.ty
    } else {
        ty
    };
    Ok(Typed::new(widest, move |env| {
        let Some((left, right)) = (left.eval)(env)?.int().zip((right.eval)(env)?.int()) else {
            return Ok(Val::Null);
        };
        compute(left, right).map(Val::Int).ok_or_else(|| {
            Failure::new(OUT_OF_RANGE, "a result is out of range, or a divisor is 0")
        })
    }))
}
