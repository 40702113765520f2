//! An interpreter for queries of the catalog.
//!
//! A query is compiled to closures. Each of its relations gets a number, and [`Env`] holds the row that each
//! is at. So a subquery reads an outer column just as it does its own.

mod calls;
mod expressions;
mod functions;
mod joins;
mod operators;
mod queries;
mod select;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use sqlparser::ast::{Ident, ObjectName, Query};
use withy_query::sessions::Datum;

use self::select::Stages;
use super::Facts;
use super::values::{Row, Val, sent_as};
use crate::failure::{Failure, LIMIT_EXCEEDED, Outcome, UNDEFINED_COLUMN};
use crate::types::{Base, Field, Ty};

/// What one query may spend. A row that it looks at costs 1, and one that it keeps costs more.
const FUEL: usize = 50_000_000;
/// The cost of keeping a row or a list, besides one for each of its values.
const KEEPING_FUEL: usize = 24;

type Eval = Rc<dyn Fn(&mut Env) -> Outcome<Val>>;
type Rows = Rc<[Row]>;
type Producer = Rc<dyn Fn(&mut Env) -> Outcome<Rows>>;

/// A query as it runs.
struct Env {
    facts: Rc<Facts>,
    /// For each relation. An empty one reads as all NULL.
    rows: Vec<Row>,
    fuel: usize,
}

impl Env {
    fn spend(&mut self, fuel: usize) -> Outcome<()> {
        let exhausted = || {
            Failure::new(
                LIMIT_EXCEEDED,
                "the query of the catalog takes too many steps",
            )
        };
        self.fuel = self.fuel.checked_sub(fuel).ok_or_else(exhausted)?;
        Ok(())
    }

    fn keep(&mut self, values: usize) -> Outcome<()> {
        self.spend(KEEPING_FUEL + values)
    }

    /// Puts some relations at these rows.
    fn load(&mut self, relations: &[usize], rows: &[Row]) {
        relations
            .iter()
            .zip(rows)
            .for_each(|(&relation, row)| self.rows[relation] = row.clone());
    }

    fn all(&mut self, expressions: &[Typed]) -> Outcome<Vec<Val>> {
        expressions.iter().map(|it| (it.eval)(self)).collect()
    }

    fn holds(&mut self, condition: &Eval) -> Outcome<bool> {
        Ok(condition(self)? == Val::Bool(true))
    }
}

/// A compiled expression.
#[derive(Clone)]
struct Typed {
    eval: Eval,
    ty: Ty,
    /// What a result calls it, if it has no alias.
    name: String,
}

impl Typed {
    fn new(ty: impl Into<Ty>, eval: impl Fn(&mut Env) -> Outcome<Val> + 'static) -> Self {
        Self {
            eval: Rc::new(eval),
            ty: ty.into(),
            name: "?column?".to_owned(),
        }
    }

    fn constant(ty: impl Into<Ty>, value: Val) -> Self {
        Self::new(ty, move |_| Ok(value.clone()))
    }

    fn column(relation: usize, place: usize, ty: Ty) -> Self {
        Self::new(ty, move |env| {
            Ok(env.rows[relation].get(place).cloned().unwrap_or(Val::Null))
        })
    }

    fn named(self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..self
        }
    }

    fn map(self, ty: impl Into<Ty>, change: impl Fn(Val) -> Val + 'static) -> Self {
        Self::new(ty, move |env| (self.eval)(env).map(&change))
    }

    fn cast(self, to: Ty) -> Self {
        let Self { eval, ty, name } = self;
        Self::new(to, move |env| eval(env)?.cast(ty, to, &env.facts.objects)).named(&name)
    }

    fn is_unknown(&self) -> bool {
        self.ty == Base::Unknown.into()
    }
}

/// A compiled query.
#[derive(Clone)]
struct Plan {
    fields: Vec<Field>,
    rows: Producer,
}

/// A relation that names can refer to.
struct Relation {
    number: usize,
    alias: String,
    fields: Vec<Field>,
}

/// A table of WITH.
struct CommonTable {
    name: String,
    plan: Plan,
    /// The outer relations on whose rows its own depend.
    uses: Vec<usize>,
}

/// The state of compiling one query.
struct Compiler {
    parameters: Vec<Typed>,
    /// How many relations have a number.
    relations: usize,
    /// The relations of each SELECT, the innermost last.
    scopes: Vec<Vec<Relation>>,
    /// The relation of each column that was named so far.
    used: Vec<usize>,
    common_tables: Vec<CommonTable>,
    tables: HashMap<&'static str, Plan>,
    /// Those of the select list that is being compiled.
    stages: Option<Stages>,
}

fn name_of(ident: &Ident) -> String {
    if ident.quote_style.is_some() {
        ident.value.clone()
    } else {
        ident.value.to_lowercase()
    }
}

/// The name of a table or a function, unless its schema is none of the catalog's.
pub(super) fn catalog_name(name: &ObjectName) -> Option<String> {
    let mut parts = name.0.iter().rev().map(|part| part.as_ident().map(name_of));
    let last = parts.next()??;
    parts
        .all(|it| matches!(it.as_deref(), Some("pg_catalog" | "information_schema")))
        .then_some(last)
}

fn unsupported(what: impl std::fmt::Display) -> Failure {
    Failure::unsupported(format_args!(
        "in a query of the catalog, {}",
        withy_model::excerpt(&what.to_string())
    ))
}

/// Runs `produce` only the first time.
fn once<T: Clone>(produce: impl Fn(&mut Env) -> Outcome<T>) -> impl Fn(&mut Env) -> Outcome<T> {
    let kept = OnceCell::new();
    move |env| match kept.get() {
        Some(value) => Ok(T::clone(value)),
        None => produce(env).map(|value| kept.get_or_init(|| value).clone()),
    }
}

impl Compiler {
    fn new_relation(&mut self) -> usize {
        self.relations += 1;
        self.relations - 1
    }

    /// Also returns the relations that it names, of those that were there before.
    fn tracking<T>(
        &mut self,
        compile: impl FnOnce(&mut Self) -> Outcome<T>,
    ) -> Outcome<(T, Vec<usize>)> {
        let (start, relations) = (self.used.len(), self.relations);
        let compiled = compile(self)?;
        Ok((
            compiled,
            self.used[start..]
                .iter()
                .copied()
                .filter(|&it| it < relations)
                .collect(),
        ))
    }

    fn column(&mut self, qualifier: Option<&str>, name: &str) -> Outcome<Typed> {
        for scope in self.scopes.iter().rev() {
            let relations = scope
                .iter()
                .filter(|it| qualifier.is_none_or(|alias| it.alias == alias));
            let mut found = relations.filter_map(|it| {
                Some((it, it.fields.iter().position(|field| field.name == name)?))
            });
            let Some((relation, place)) = found.next() else {
                continue;
            };
            if found.next().is_some() {
                return Err(Failure::new(
                    "42702",
                    format!("the column {name} is ambiguous"),
                ));
            }
            self.used.push(relation.number);
            return Ok(
                Typed::column(relation.number, place, relation.fields[place].ty).named(name),
            );
        }
        let prefix = qualifier.map(|it| format!("{it}.")).unwrap_or_default();
        Err(Failure::new(
            UNDEFINED_COLUMN,
            format!("there is no column {prefix}{name}"),
        ))
    }
}

/// As [`answer`](super::answer).
pub(super) fn run(
    query: &Query,
    types: &[Option<Ty>],
    values: Option<Vec<Datum>>,
    facts: &Rc<Facts>,
) -> Outcome<(Vec<Field>, Vec<Vec<Datum>>)> {
    let runs = values.is_some();
    let mut values = values.into_iter().flatten();
    let parameter =
        |ty: &Option<Ty>| Typed::constant(ty.unwrap_or(Base::Unknown.into()), values.next().into());
    let mut compiler = Compiler {
        parameters: types.iter().map(parameter).collect(),
        relations: 0,
        scopes: Vec::new(),
        used: Vec::new(),
        common_tables: Vec::new(),
        tables: HashMap::new(),
        stages: None,
    };
    let plan = queries::query(&mut compiler, query)?;
    let mut env = Env {
        facts: facts.clone(),
        rows: vec![Row::default(); compiler.relations],
        fuel: FUEL,
    };
    let rows = if runs {
        (plan.rows)(&mut env)?
    } else {
        Rows::default()
    };
    let datums = |row: &Row| {
        Vec::from_iter(
            row.iter()
                .zip(&plan.fields)
                .map(|(it, field)| it.to_datum(field.ty, &facts.objects)),
        )
    };
    let rows = rows.iter().map(datums).collect();
    Ok((
        Vec::from_iter(plan.fields.into_iter().map(|it| Field {
            ty: sent_as(it.ty),
            ..it
        })),
        rows,
    ))
}
