//! FROM and WHERE. Each condition is tested as soon as its relations are joined, and an equality finds its
//! rows by a hash table.

use std::collections::HashMap;
use std::rc::Rc;

use sqlparser::ast::{
    Expr, FunctionArg, JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor,
    TableWithJoins,
};

use super::expressions::{all, expression, sign_of};
use super::operators::{binary, unify_pair};
use super::{
    Compiler, Env, Eval, Plan, Relation, Rows, Typed, calls, catalog_name, functions, name_of,
    once, queries, unsupported,
};
use crate::catalog::rows::rows_of;
use crate::catalog::schemas;
use crate::catalog::values::{Row, Val};
use crate::failure::{Failure, Outcome, UNDEFINED_TABLE};
use crate::types::{Base, Field};

/// A row of each of some relations.
pub(super) type Tuple = Vec<Row>;
type Tuples = Rc<dyn Fn(&mut Env) -> Outcome<Vec<Tuple>>>;

/// Relations that are joined.
#[derive(Clone)]
pub(super) struct Source {
    pub relations: Vec<usize>,
    /// Whether its tuples depend on the rows of other relations.
    is_lateral: bool,
    pub tuples: Tuples,
}

/// One of the parts of a condition that AND joins.
struct Conjunct {
    test: Eval,
    uses: Vec<usize>,
    /// If it is an equality: each side, with the relations that it uses.
    sides: Vec<(Typed, Vec<usize>)>,
}

fn add_conjuncts(
    compiler: &mut Compiler,
    condition: &Expr,
    found: &mut Vec<Conjunct>,
) -> Outcome<()> {
    match condition {
        Expr::Nested(inner) => add_conjuncts(compiler, inner, found)?,
        Expr::BinaryOp { left, op, right } if sign_of(op) == "AND" => {
            add_conjuncts(compiler, left, found)?;
            add_conjuncts(compiler, right, found)?;
        }
        Expr::BinaryOp { left, op, right } if sign_of(op) == "=" => {
            let (left, left_uses) = compiler.tracking(|it| expression(it, left))?;
            let (right, right_uses) = compiler.tracking(|it| expression(it, right))?;
            let [left, right] = unify_pair(left, right);
            found.push(Conjunct {
                test: binary(left.clone(), "=", right.clone())?.eval,
                uses: [&left_uses[..], &right_uses].concat(),
                sides: vec![(left, left_uses), (right, right_uses)],
            });
        }
        other => {
            let (test, uses) = compiler.tracking(|it| expression(it, other))?;
            found.push(Conjunct {
                test: test.eval,
                uses,
                sides: Vec::new(),
            });
        }
    }
    Ok(())
}

/// The sides of an equality of which the first uses only `relations`, and the second none of them. Of
/// several, one whose second side is no constant is best.
fn hash_keys(conjuncts: &[Conjunct], relations: &[usize]) -> Option<(Eval, Eval)> {
    let pairs = conjuncts.iter().filter(|it| !it.sides.is_empty());
    let pairs = pairs.flat_map(|it| [(&it.sides[0], &it.sides[1]), (&it.sides[1], &it.sides[0])]);
    let suitable = pairs.filter(|((_, own), (_, other))| {
        !own.is_empty()
            && own.iter().all(|it| relations.contains(it))
            && !other.iter().any(|it| relations.contains(it))
    });
    let (own, other) = suitable.min_by_key(|(_, (_, uses))| uses.is_empty())?;
    Some((own.0.eval.clone(), other.0.eval.clone()))
}

fn join(left: Source, right: Source, conjuncts: Vec<Conjunct>, keeps_left: bool) -> Source {
    let relations = [&left.relations[..], &right.relations].concat();
    let is_lateral = left.is_lateral
        || right.is_lateral
        || conjuncts
            .iter()
            .flat_map(|it| &it.uses)
            .any(|it| !relations.contains(it));
    let constant = || Typed::constant(Base::Bool, true.into()).eval;
    let (own_key, probe) =
        hash_keys(&conjuncts, &right.relations).unwrap_or_else(|| (constant(), constant()));
    let inner = right.clone();
    let build = move |env: &mut Env| {
        let mut by_key = HashMap::<Val, Vec<Tuple>>::new();
        for tuple in (inner.tuples)(env)? {
            env.load(&inner.relations, &tuple);
            env.spend(1)?;
            by_key.entry(own_key(env)?).or_default().push(tuple);
        }
        Ok(Rc::new(by_key))
    };
    let build: Box<dyn Fn(&mut Env) -> Outcome<_>> = if right.is_lateral {
        Box::new(build)
    } else {
        Box::new(once(build))
    };
    let tuples = move |env: &mut Env| {
        let mut joined = Vec::new();
        for outer in (left.tuples)(env)? {
            env.load(&left.relations, &outer);
            let by_key = build(env)?;
            let before = joined.len();
            'inner: for inner in by_key.get(&probe(env)?).into_iter().flatten() {
                env.load(&right.relations, inner);
                for conjunct in &conjuncts {
                    env.spend(1)?;
                    if !env.holds(&conjunct.test)? {
                        continue 'inner;
                    }
                }
                env.keep(outer.len())?;
                joined.push([&outer[..], inner].concat());
            }
            if keeps_left && joined.len() == before {
                env.keep(outer.len())?;
                joined.push([outer, vec![Row::default(); right.relations.len()]].concat());
            }
        }
        Ok(joined)
    };
    Source {
        relations,
        is_lateral,
        tuples: Rc::new(tuples),
    }
}

fn table(compiler: &mut Compiler, name: &ObjectName) -> Outcome<Plan> {
    let plain = catalog_name(name).unwrap_or_default();
    if let Some(common) = compiler
        .common_tables
        .iter()
        .rfind(|it| it.name == plain && name.0.len() == 1)
    {
        compiler.used.extend(&common.uses);
        return Ok(common.plan.clone());
    }
    let missing = || {
        Failure::new(
            UNDEFINED_TABLE,
            format!(
                "there is no table {name} in pg_catalog, and a query of the catalog reads no other"
            ),
        )
    };
    let schema = schemas::find(&plain).ok_or_else(missing)?;
    let plan = compiler.tables.entry(schema.name).or_insert_with(|| Plan {
        fields: schema.columns().into_iter().map(|it| it.0).collect(),
        rows: Rc::new(once(|env| Ok(rows_of(schema, &env.facts).into()))),
    });
    Ok(plan.clone())
}

/// A function in FROM. Its column has the name of its alias, if there is one.
fn function(
    name: &str,
    arguments: Vec<Typed>,
    alias: &Option<TableAlias>,
    is_numbered: bool,
) -> Outcome<Plan> {
    let set = match calls::set_of(name, &arguments) {
        Some(set) => set,
        None => {
            let value = functions::call(name, arguments)?;
            Typed {
                ty: value.ty,
                ..value.map(Base::Unknown, |it| Val::List([it].into()))
            }
        }
    };
    let name = alias
        .as_ref()
        .map_or(name.to_owned(), |it| name_of(&it.name));
    let mut fields = vec![Field {
        name,
        ty: set.ty.base.into(),
    }];
    fields.extend(is_numbered.then(|| Field {
        name: "ordinality".to_owned(),
        ty: Base::Int8.into(),
    }));
    let rows = move |env: &mut Env| {
        let list = (set.eval)(env)?;
        let numbered = list.items().unwrap_or_default().iter().zip(1..);
        Ok(Rows::from_iter(numbered.map(|(item, number)| {
            Row::from([item.clone(), Val::Int(number)])
        })))
    };
    Ok(Plan {
        fields,
        rows: Rc::new(rows),
    })
}

fn plan_of<'a>(
    compiler: &mut Compiler,
    factor: &'a TableFactor,
) -> Outcome<(Plan, String, &'a Option<TableAlias>)> {
    let mut call = |name: &ObjectName, list: &[FunctionArg], alias, is_numbered| {
        let name = catalog_name(name).ok_or_else(|| unsupported(name))?;
        Ok((
            function(&name, calls::arguments(compiler, list)?, alias, is_numbered)?,
            name,
            alias,
        ))
    };
    match factor {
        TableFactor::Table {
            name,
            alias,
            args: Some(list),
            with_ordinality,
            ..
        } => call(name, &list.args, alias, *with_ordinality),
        TableFactor::Function {
            name,
            args,
            alias,
            with_ordinality,
            ..
        } => call(name, args, alias, *with_ordinality),
        TableFactor::Table {
            name,
            alias,
            sample: None,
            ..
        } => Ok((
            table(compiler, name)?,
            catalog_name(name).unwrap_or_default(),
            alias,
        )),
        TableFactor::Derived {
            subquery,
            alias,
            sample: None,
            ..
        } => Ok((queries::query(compiler, subquery)?, String::new(), alias)),
        TableFactor::UNNEST {
            alias,
            array_exprs,
            with_ordinality,
            ..
        } => Ok((
            function(
                "unnest",
                all(compiler, array_exprs)?,
                alias,
                *with_ordinality,
            )?,
            "unnest".to_owned(),
            alias,
        )),
        other => Err(unsupported(other)),
    }
}

/// Gives fields the names that an alias lists.
pub(super) fn rename(fields: &mut [Field], alias: &TableAlias) {
    fields
        .iter_mut()
        .zip(&alias.columns)
        .for_each(|(field, column)| field.name = name_of(&column.name));
}

fn factor(compiler: &mut Compiler, factor: &TableFactor) -> Outcome<Source> {
    if let TableFactor::NestedJoin {
        table_with_joins,
        alias: None,
    } = factor
    {
        return joined(compiler, table_with_joins);
    }
    let ((Plan { mut fields, rows }, name, alias), uses) =
        compiler.tracking(|it| plan_of(it, factor))?;
    alias.iter().for_each(|alias| rename(&mut fields, alias));
    let number = compiler.new_relation();
    let alias = alias.as_ref().map_or(name, |it| name_of(&it.name));
    if let Some(scope) = compiler.scopes.last_mut() {
        scope.push(Relation {
            number,
            alias,
            fields,
        });
    }
    let tuples = move |env: &mut Env| Ok(rows(env)?.iter().map(|row| vec![row.clone()]).collect());
    Ok(Source {
        relations: vec![number],
        is_lateral: !uses.is_empty(),
        tuples: Rc::new(tuples),
    })
}

fn joined(compiler: &mut Compiler, table: &TableWithJoins) -> Outcome<Source> {
    use JoinOperator::*;
    let mut left = factor(compiler, &table.relation)?;
    for next in &table.joins {
        let right = factor(compiler, &next.relation)?;
        let (constraint, keeps_left) = match &next.join_operator {
            Join(constraint) | Inner(constraint) | CrossJoin(constraint) => (constraint, false),
            Left(constraint) | LeftOuter(constraint) => (constraint, true),
            _ => return Err(unsupported("a right or a full join")),
        };
        let mut conjuncts = Vec::new();
        match constraint {
            JoinConstraint::On(condition) => add_conjuncts(compiler, condition, &mut conjuncts)?,
            JoinConstraint::None => {}
            _ => return Err(unsupported("USING or NATURAL")),
        }
        left = join(left, right, conjuncts, keeps_left);
    }
    Ok(left)
}

/// Adds the relations of `from` to the innermost scope.
pub(super) fn source(
    compiler: &mut Compiler,
    from: &[TableWithJoins],
    condition: Option<&Expr>,
) -> Outcome<Source> {
    let nothing = || Source {
        relations: Vec::new(),
        is_lateral: false,
        tuples: Rc::new(|_| Ok(vec![Vec::new()])),
    };
    let mut items = from
        .iter()
        .map(|it| joined(compiler, it))
        .collect::<Outcome<Vec<_>>>()?;
    if items.is_empty() {
        items.push(nothing());
    }
    let mut conjuncts = Vec::new();
    condition.map_or(Ok(()), |it| add_conjuncts(compiler, it, &mut conjuncts))?;
    let mut source = nothing();
    for (place, item) in items.iter().enumerate() {
        let comes_later = |relation: &usize| {
            items[place + 1..]
                .iter()
                .any(|it| it.relations.contains(relation))
        };
        let ready = conjuncts
            .extract_if(.., |it| !it.uses.iter().any(comes_later))
            .collect();
        source = join(source, item.clone(), ready, false);
    }
    Ok(source)
}
