//! Whole queries: WITH, unions, VALUES, ORDER BY and LIMIT.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::rc::Rc;

use sqlparser::ast::{
    Cte, Expr, LimitClause, OrderByExpr, OrderByKind, Query, SetExpr, SetOperator, SetQuantifier,
    Values,
};

use super::expressions::all;
use super::joins::rename;
use super::select::select;
use super::{CommonTable, Compiler, Env, Plan, Rows, Typed, name_of, once, unsupported};
use crate::catalog::values::{Row, Val};
use crate::failure::{Failure, Outcome, SYNTAX_ERROR};
use crate::types::{Base, Field, Ty};

/// The keys of an ORDER BY.
pub(super) struct Order {
    pub keys: Vec<Typed>,
    /// For each: whether it descends, and whether NULL comes first.
    directions: Vec<(bool, bool)>,
}

impl Order {
    pub fn new(
        keys: &[OrderByExpr],
        mut compile: impl FnMut(&Expr) -> Outcome<Typed>,
    ) -> Outcome<Self> {
        let direction = |key: &OrderByExpr| {
            let descends = key.options.asc == Some(false);
            (descends, key.options.nulls_first.unwrap_or(descends))
        };
        Ok(Self {
            keys: keys
                .iter()
                .map(|it| compile(&it.expr))
                .collect::<Outcome<_>>()?,
            directions: keys.iter().map(direction).collect(),
        })
    }

    /// Each item comes with the values of its keys.
    pub fn sorted<T>(&self, mut items: Vec<(Vec<Val>, T)>) -> Vec<T> {
        let compare = |((a, b), &(descends, nulls_first)): ((&Val, &Val), _)| {
            let is_reversed = if [a, b].contains(&&Val::Null) {
                nulls_first
            } else {
                descends
            };
            if is_reversed { b.cmp(a) } else { a.cmp(b) }
        };
        items.sort_by(|a, b| {
            a.0.iter()
                .zip(&b.0)
                .zip(&self.directions)
                .map(compare)
                .find(|it| it.is_ne())
                .unwrap_or(Ordering::Equal)
        });
        items.into_iter().map(|it| it.1).collect()
    }
}

/// The place of the output that a key gives by its number or its name.
pub(super) fn output_place(key: &Expr, fields: &[Field]) -> Option<usize> {
    match key {
        Expr::Identifier(name) => fields.iter().position(|it| it.name == name_of(name)),
        Expr::Value(number) => number
            .to_string()
            .parse::<usize>()
            .ok()?
            .checked_sub(1)
            .filter(|&it| it < fields.len()),
        _ => None,
    }
}

/// The fields of a union. A column of literals takes its type from the other side.
fn common_fields(left: &Plan, right: &Plan) -> Outcome<Vec<Field>> {
    if left.fields.len() != right.fields.len() {
        return Err(Failure::new(
            SYNTAX_ERROR,
            "the sides of a union must have as many columns",
        ));
    }
    let common = |(left, right): (&Field, &Field)| Field {
        name: left.name.clone(),
        ty: if left.ty == Ty::from(Base::Unknown) {
            right.ty
        } else {
            left.ty
        },
    };
    Ok(left.fields.iter().zip(&right.fields).map(common).collect())
}

/// Adds the rows of `plan` to those of a union, unless `seen` has them.
fn append(
    env: &mut Env,
    plan: &Plan,
    fields: &[Field],
    seen: &mut Option<BTreeSet<Row>>,
    rows: &mut Vec<Row>,
) -> Outcome<()> {
    for row in (plan.rows)(env)?.iter() {
        env.keep(row.len())?;
        let types = plan.fields.iter().zip(fields);
        let cast = |(value, (from, to)): (&Val, (&Field, &Field))| {
            value.clone().cast(from.ty, to.ty, &env.facts.objects)
        };
        let row = row.iter().zip(types).map(cast).collect::<Outcome<Row>>()?;
        if seen.as_mut().is_none_or(|it| it.insert(row.clone())) {
            rows.push(row);
        }
    }
    Ok(())
}

/// With `working`, the right side reads that, and runs again on its own rows until it gives none.
fn union(
    left: Plan,
    right: Plan,
    quantifier: SetQuantifier,
    working: Option<Rc<RefCell<Rows>>>,
) -> Outcome<Plan> {
    let fields = common_fields(&left, &right)?;
    let own = fields.clone();
    let rows = move |env: &mut Env| {
        let mut seen = (quantifier != SetQuantifier::All).then(BTreeSet::new);
        let mut rows = Vec::new();
        append(env, &left, &own, &mut seen, &mut rows)?;
        let mut start = 0;
        loop {
            working
                .iter()
                .for_each(|it| drop(it.replace(rows[start..].into())));
            start = rows.len();
            append(env, &right, &own, &mut seen, &mut rows)?;
            if working.is_none() || rows.len() == start {
                return Ok(rows.into());
            }
        }
    };
    Ok(Plan {
        fields,
        rows: Rc::new(rows),
    })
}

fn values(compiler: &mut Compiler, values: &Values) -> Outcome<Plan> {
    let rows = values
        .rows
        .iter()
        .map(|row| all(compiler, row.iter()))
        .collect::<Outcome<Vec<_>>>()?;
    let Some(first) = rows
        .first()
        .filter(|first| rows.iter().all(|it| it.len() == first.len()))
    else {
        return Err(Failure::new(
            SYNTAX_ERROR,
            "the rows of VALUES must have as many values",
        ));
    };
    let fields = (1..)
        .zip(first)
        .map(|(number, it)| Field {
            name: format!("column{number}"),
            ty: it.ty,
        })
        .collect();
    Ok(Plan {
        fields,
        rows: Rc::new(move |env| rows.iter().map(|row| env.all(row).map(Row::from)).collect()),
    })
}

fn body(compiler: &mut Compiler, syntax: &SetExpr) -> Outcome<Plan> {
    match syntax {
        SetExpr::Select(syntax) => select(compiler, syntax, &[]),
        SetExpr::Query(inner) => query(compiler, inner),
        SetExpr::Values(list) => values(compiler, list),
        SetExpr::SetOperation {
            left,
            op: SetOperator::Union,
            set_quantifier,
            right,
        } => union(
            body(compiler, left)?,
            body(compiler, right)?,
            *set_quantifier,
            None,
        ),
        other => Err(unsupported(other)),
    }
}

fn common_table(compiler: &mut Compiler, table: &Cte, is_recursive: bool) -> Outcome<Plan> {
    let (
        true,
        SetExpr::SetOperation {
            left,
            op: SetOperator::Union,
            set_quantifier,
            right,
        },
    ) = (is_recursive, &*table.query.body)
    else {
        return query(compiler, &table.query);
    };
    let mut left = body(compiler, left)?;
    rename(&mut left.fields, &table.alias);
    let working = Rc::<RefCell<Rows>>::default();
    let read = working.clone();
    // It counts as using a relation, so that nothing which reads it is worked out only once.
    let marker = compiler.new_relation();
    compiler.common_tables.push(CommonTable {
        name: name_of(&table.alias.name),
        plan: Plan {
            fields: left.fields.clone(),
            rows: Rc::new(move |_| Ok(read.borrow().clone())),
        },
        uses: vec![marker],
    });
    let (right, uses) = compiler.tracking(|it| body(it, right))?;
    compiler.common_tables.pop();
    union(
        left,
        right,
        *set_quantifier,
        uses.contains(&marker).then_some(working),
    )
}

fn sorted(compiler: &mut Compiler, plan: Plan, keys: &[OrderByExpr]) -> Outcome<Plan> {
    let relation = compiler.new_relation();
    let order = Order::new(keys, |key| {
        let place = output_place(key, &plan.fields).ok_or_else(|| unsupported(key))?;
        Ok(Typed::column(relation, place, plan.fields[place].ty))
    })?;
    let rows = move |env: &mut Env| {
        let mut keyed = Vec::new();
        for row in (plan.rows)(env)?.iter() {
            env.rows[relation] = row.clone();
            keyed.push((env.all(&order.keys)?, row.clone()));
        }
        Ok(order.sorted(keyed).into())
    };
    Ok(Plan {
        fields: plan.fields,
        rows: Rc::new(rows),
    })
}

fn limited(compiler: &mut Compiler, plan: Plan, clause: &LimitClause) -> Outcome<Plan> {
    let LimitClause::LimitOffset { limit, offset, .. } = clause else {
        return Err(unsupported(clause));
    };
    let mut count = |expr: Option<&Expr>| {
        Ok::<_, Failure>(
            all(compiler, expr)?
                .pop()
                .map(|it| it.cast(Base::Int8.into())),
        )
    };
    let counts = [
        count(offset.as_ref().map(|it| &it.value))?,
        count(limit.as_ref())?,
    ];
    let rows = move |env: &mut Env| {
        let [offset, limit] = counts
            .each_ref()
            .map(|it| it.as_ref().map(|it| (it.eval)(env)).transpose());
        let [offset, limit] =
            [offset?, limit?].map(|it| it?.int().map(|count| count.max(0) as usize));
        Ok((plan.rows)(env)?
            .iter()
            .skip(offset.unwrap_or(0))
            .take(limit.unwrap_or(usize::MAX))
            .cloned()
            .collect())
    };
    Ok(Plan {
        fields: plan.fields,
        rows: Rc::new(rows),
    })
}

fn whole(compiler: &mut Compiler, query: &Query) -> Outcome<Plan> {
    let keys = match query.order_by.as_ref().map(|it| &it.kind) {
        _ if query.fetch.is_some() || !query.locks.is_empty() => {
            return Err(unsupported("FETCH or FOR UPDATE"));
        }
        Some(OrderByKind::All(_)) => return Err(unsupported("ORDER BY ALL")),
        Some(OrderByKind::Expressions(keys)) => &keys[..],
        None => &[],
    };
    let outer_tables = compiler.common_tables.len();
    if let Some(with) = &query.with {
        for table in &with.cte_tables {
            let mut compiled = compiler
                .tracking(|it| common_table(it, table, with.recursive))
                .map(kept_if_closed)?;
            rename(&mut compiled.0.fields, &table.alias);
            compiler.common_tables.push(CommonTable {
                name: name_of(&table.alias.name),
                plan: compiled.0,
                uses: compiled.1,
            });
        }
    }
    let plan = match &*query.body {
        SetExpr::Select(syntax) => select(compiler, syntax, keys)?,
        other => body(compiler, other).and_then(|plan| sorted(compiler, plan, keys))?,
    };
    compiler.common_tables.truncate(outer_tables);
    match &query.limit_clause {
        Some(clause) => limited(compiler, plan, clause),
        None => Ok(plan),
    }
}

/// A query that uses no outer relation runs only once.
fn kept_if_closed((Plan { fields, rows }, uses): (Plan, Vec<usize>)) -> (Plan, Vec<usize>) {
    let rows = if uses.is_empty() {
        Rc::new(once(move |env| rows(env)))
    } else {
        rows
    };
    (Plan { fields, rows }, uses)
}

pub(super) fn query(compiler: &mut Compiler, query: &Query) -> Outcome<Plan> {
    Ok(kept_if_closed(compiler.tracking(|it| whole(it, query))?).0)
}
