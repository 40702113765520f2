//! Calls: of aggregates, of `row_number`, of functions that give rows, and of the plain [`functions`].

use std::collections::BTreeSet;

use sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, WindowType,
};

use super::expressions::{all, array_of_query, expression};
use super::operators::{item_type, lower_bound};
use super::queries::Order;
use super::{Compiler, Env, Typed, catalog_name, functions, unsupported};
use crate::catalog::values::{Row, Val};
use crate::failure::Outcome;
use crate::types::{Base, Ty};

pub(super) struct Aggregate {
    /// The first is what is aggregated.
    arguments: Vec<Typed>,
    filter: Option<Typed>,
    is_distinct: bool,
    order: Order,
    fold: Fold,
}

/// From the arguments for each row.
type Fold = fn(&[Row]) -> Val;

/// A call of `row_number`.
pub(super) struct Window {
    pub partition: Vec<Typed>,
    pub order: Order,
}

fn firsts(rows: &[Row]) -> impl Iterator<Item = &Val> + Clone {
    rows.iter()
        .map(|row| &row[0])
        .filter(|it| **it != Val::Null)
}

fn string_agg(rows: &[Row]) -> Val {
    let mut parts = rows
        .iter()
        .filter_map(|row| Some([row.get(1)?.text().unwrap_or_default(), row[0].text()?]));
    parts
        .next()
        .map(|[_, first]| first.to_owned() + &parts.flatten().collect::<String>())
        .into()
}

/// The type and the fold of an aggregate, if `name` is one's.
fn aggregate_of(name: &str, argument: Ty) -> Option<(Ty, Fold)> {
    Some(match name {
        "count" => (Base::Int8.into(), |rows| firsts(rows).count().into()),
        "sum" => (Base::Int8.into(), |rows| {
            firsts(rows)
                .filter_map(Val::int)
                .reduce(i64::saturating_add)
                .into()
        }),
        "min" | "bool_and" | "every" => (argument, |rows| firsts(rows).min().cloned().into()),
        "max" | "bool_or" => (argument, |rows| firsts(rows).max().cloned().into()),
        "string_agg" => (Base::Text.into(), string_agg),
        "array_agg" => (Ty::array_of(argument.base), |rows| {
            (!rows.is_empty())
                .then(|| Val::List(rows.iter().map(|row| row[0].clone()).collect()))
                .into()
        }),
        _ => return None,
    })
}

impl Aggregate {
    /// Its value for a group, each of whose `members` has a row of each of `relations`.
    pub fn value(&self, env: &mut Env, relations: &[usize], members: &[Vec<Row>]) -> Outcome<Val> {
        let mut keyed = Vec::new();
        for member in members {
            env.load(relations, member);
            if self
                .filter
                .as_ref()
                .map_or(Ok(true), |it| env.holds(&it.eval))?
            {
                let arguments = env.all(&self.arguments)?;
                env.spend(
                    1 + arguments
                        .iter()
                        .filter_map(Val::text)
                        .map(str::len)
                        .sum::<usize>(),
                )?;
                keyed.push((env.all(&self.order.keys)?, Row::from(arguments)));
            }
        }
        let mut rows = self.order.sorted(keyed);
        let mut seen = BTreeSet::new();
        rows.retain(|row| !self.is_distinct || seen.insert(row.clone()));
        Ok((self.fold)(&rows))
    }
}

fn subscripts(list: &Typed) -> impl Fn(Val) -> Vec<(Val, Val)> + use<> {
    let first = lower_bound(list.ty);
    move |list| {
        list.items()
            .unwrap_or_default()
            .iter()
            .cloned()
            .zip((first..).map(Val::Int))
            .collect()
    }
}

/// For a function that gives rows: their values as a list.
pub(super) fn set_of(name: &str, arguments: &[Typed]) -> Option<Typed> {
    let list = arguments.first()?.clone();
    let set = match (name, arguments.len()) {
        ("unnest", 1) => Typed {
            ty: Ty::array_of(item_type(list.ty).base),
            ..list
        },
        ("generate_subscripts", 2) => {
            let pairs = subscripts(&list);
            list.map(Ty::array_of(Base::Int4), move |it| {
                Val::List(pairs(it).into_iter().map(|it| it.1).collect())
            })
        }
        ("_pg_expandarray", 1) => list.map(Ty::array_of(Base::Record), |list| {
            let numbered = list.items().unwrap_or_default().iter().zip(1..);
            Val::List(
                numbered
                    .map(|(item, number)| Val::List([item.clone(), Val::Int(number)].into()))
                    .collect(),
            )
        }),
        ("generate_series", 2) => {
            let bounds = arguments.to_vec();
            Typed::new(Ty::array_of(Base::Int4), move |env| {
                let [Val::Int(first), Val::Int(last)] = env.all(&bounds)?[..] else {
                    return Ok(Val::Null);
                };
                env.spend(
                    (last.saturating_sub(first).max(0) as usize)
                        .saturating_mul(super::KEEPING_FUEL),
                )?;
                Ok(Val::List((first..=last).map(Val::Int).collect()))
            })
        }
        _ => return None,
    };
    Some(set.named(name))
}

/// `*` counts as a constant.
pub(super) fn arguments(compiler: &mut Compiler, list: &[FunctionArg]) -> Outcome<Vec<Typed>> {
    let argument = |it: &FunctionArg| match it {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => expression(compiler, expr),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => {
            Ok(Typed::constant(Base::Bool, true.into()))
        }
        other => Err(unsupported(other)),
    };
    list.iter().map(argument).collect()
}

fn window(compiler: &mut Compiler, name: &str, over: &WindowType) -> Outcome<Typed> {
    let (WindowType::WindowSpec(spec), "row_number") = (over, name) else {
        return Err(unsupported(format_args!("the window function {name}")));
    };
    let window = Window {
        partition: all(compiler, &spec.partition_by)?,
        order: Order::new(&spec.order_by, |key: &Expr| expression(compiler, key))?,
    };
    let stages = compiler
        .stages
        .as_mut()
        .ok_or_else(|| unsupported("a window function here"))?;
    Ok(stages.add_window(window).named(name))
}

pub(super) fn call(compiler: &mut Compiler, function: &Function) -> Outcome<Typed> {
    let name = catalog_name(&function.name).filter(|_| function.within_group.is_empty());
    let name = name.ok_or_else(|| unsupported(function))?;
    let list = match (&function.args, &function.over) {
        (_, Some(over)) => return window(compiler, &name, over),
        (FunctionArguments::Subquery(query), _) if name == "array" => {
            return Ok(array_of_query(compiler, query)?.named("array"));
        }
        (FunctionArguments::Subquery(_), _) => return Err(unsupported(function)),
        (FunctionArguments::None, _) => return functions::call(&name, Vec::new()),
        (FunctionArguments::List(list), _) => list,
    };
    let arguments = arguments(compiler, &list.args)?;
    let misplaced = || unsupported(format_args!("{name} here"));
    if let Some(set) = set_of(&name, &arguments) {
        return Ok(compiler
            .stages
            .as_mut()
            .ok_or_else(misplaced)?
            .add_set(set)
            .named(&name));
    }
    let Some((ty, fold)) = arguments.first().and_then(|it| aggregate_of(&name, it.ty)) else {
        return functions::call(&name, arguments);
    };
    let keys = match &list.clauses[..] {
        [] => &[][..],
        [FunctionArgumentClause::OrderBy(keys)] => keys,
        _ => return Err(unsupported(function)),
    };
    let aggregate = Aggregate {
        arguments,
        filter: all(compiler, function.filter.as_deref())?.pop(),
        is_distinct: list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
        order: Order::new(keys, |key| expression(compiler, key))?,
        fold,
    };
    Ok(compiler
        .stages
        .as_mut()
        .ok_or_else(misplaced)?
        .add_aggregate(aggregate, ty)
        .named(&name))
}
