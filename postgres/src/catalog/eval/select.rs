//! One SELECT, from its joined rows to its result.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use sqlparser::ast::{
    self, Distinct, Expr, GroupByExpr, OrderByExpr, SelectItem, SelectItemQualifiedWildcardKind,
};

use super::calls::{Aggregate, Window};
use super::expressions::{all, expression};
use super::joins::{self, Source, Tuple};
use super::queries::{Order, output_place};
use super::{Compiler, Env, Plan, Rows, Typed, catalog_name, name_of, unsupported};
use crate::catalog::values::{Row, Val};
use crate::failure::Outcome;
use crate::types::{Base, Field, Ty};

/// The calls in a select list that are worked out before it. The results of each kind are the row of a
/// relation of their own.
pub(super) struct Stages {
    aggregates: (usize, Vec<Aggregate>),
    windows: (usize, Vec<Window>),
    /// The lists of the functions that give rows.
    sets: (usize, Vec<Typed>),
}

fn add<T>((relation, calls): &mut (usize, Vec<T>), call: T, ty: Ty) -> Typed {
    calls.push(call);
    Typed::column(*relation, calls.len() - 1, ty)
}

impl Stages {
    fn new(compiler: &mut Compiler) -> Self {
        Self {
            aggregates: (compiler.new_relation(), Vec::new()),
            windows: (compiler.new_relation(), Vec::new()),
            sets: (compiler.new_relation(), Vec::new()),
        }
    }

    pub fn add_aggregate(&mut self, aggregate: Aggregate, ty: Ty) -> Typed {
        add(&mut self.aggregates, aggregate, ty)
    }

    pub fn add_window(&mut self, window: Window) -> Typed {
        add(&mut self.windows, window, Base::Int8.into())
    }

    pub fn add_set(&mut self, set: Typed) -> Typed {
        let item = set.ty.base.into();
        add(&mut self.sets, set, item)
    }
}

struct Select {
    source: Source,
    stages: Stages,
    groups: Vec<Typed>,
    having: Option<Typed>,
    outputs: Vec<Typed>,
    order: Order,
    is_distinct: bool,
}

impl Select {
    /// One tuple for each group, with the row of its aggregates at the end.
    fn grouped(&self, env: &mut Env, tuples: Vec<Tuple>) -> Outcome<Vec<Tuple>> {
        let relations = &self.source.relations;
        let (own, aggregates) = &self.stages.aggregates;
        if self.groups.is_empty() && aggregates.is_empty() && self.having.is_none() {
            return Ok(tuples
                .into_iter()
                .map(|it| [it, vec![Row::default()]].concat())
                .collect());
        }
        let mut groups = BTreeMap::<Vec<Val>, Vec<Tuple>>::from_iter(
            self.groups.is_empty().then(Default::default),
        );
        for tuple in tuples {
            env.load(relations, &tuple);
            groups
                .entry(env.all(&self.groups)?)
                .or_default()
                .push(tuple);
        }
        let mut kept = Vec::new();
        for members in groups.into_values() {
            let values = aggregates
                .iter()
                .map(|it| it.value(env, relations, &members))
                .collect::<Outcome<Row>>()?;
            let mut tuple = members
                .into_iter()
                .next()
                .unwrap_or_else(|| vec![Row::default(); relations.len()]);
            env.load(relations, &tuple);
            env.rows[*own] = values.clone();
            tuple.push(values);
            if self
                .having
                .as_ref()
                .map_or(Ok(true), |it| env.holds(&it.eval))?
            {
                kept.push(tuple);
            }
        }
        Ok(kept)
    }

    /// For each tuple, its number in each window.
    fn numbers(
        &self,
        env: &mut Env,
        relations: &[usize],
        tuples: &[Tuple],
    ) -> Outcome<Vec<Vec<Val>>> {
        let mut numbers = vec![Vec::new(); tuples.len()];
        for window in &self.stages.windows.1 {
            let mut keyed = Vec::new();
            for (place, tuple) in tuples.iter().enumerate() {
                env.load(relations, tuple);
                env.spend(1)?;
                keyed.push((
                    env.all(&window.order.keys)?,
                    (place, env.all(&window.partition)?),
                ));
            }
            let mut counts = HashMap::<_, usize>::new();
            for (place, partition) in window.order.sorted(keyed) {
                numbers[place].push(
                    (*counts
                        .entry(partition)
                        .and_modify(|it| *it += 1)
                        .or_insert(1))
                    .into(),
                );
            }
        }
        Ok(numbers)
    }

    fn rows(&self, env: &mut Env) -> Outcome<Rows> {
        let Stages {
            aggregates,
            windows,
            sets,
        } = &self.stages;
        let tuples = (self.source.tuples)(env)?;
        let tuples = self.grouped(env, tuples)?;
        let relations = [&self.source.relations[..], &[aggregates.0]].concat();
        let mut keyed = Vec::new();
        for (tuple, numbers) in tuples.iter().zip(self.numbers(env, &relations, &tuples)?) {
            env.load(&relations, tuple);
            env.rows[windows.0] = numbers.into();
            let lists = env.all(&sets.1)?;
            let lists = Vec::from_iter(lists.iter().map(|it| it.items().unwrap_or_default()));
            for place in 0..lists.iter().map(|it| it.len()).max().unwrap_or(1) {
                env.rows[sets.0] = lists
                    .iter()
                    .map(|it| it.get(place).cloned().into())
                    .collect();
                env.keep(self.outputs.len() + self.order.keys.len())?;
                keyed.push((
                    env.all(&self.order.keys)?,
                    Row::from(env.all(&self.outputs)?),
                ));
            }
        }
        let mut seen = BTreeSet::new();
        Ok(self
            .order
            .sorted(keyed)
            .into_iter()
            .filter(|row| !self.is_distinct || seen.insert(row.clone()))
            .collect())
    }
}

fn outputs_of(compiler: &mut Compiler, item: &SelectItem) -> Outcome<Vec<Typed>> {
    let qualifier = match item {
        SelectItem::UnnamedExpr(expr) => return all(compiler, [expr]),
        SelectItem::ExprWithAlias { expr, alias } => {
            return Ok(vec![expression(compiler, expr)?.named(&name_of(alias))]);
        }
        SelectItem::Wildcard(_) => None,
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            catalog_name(name)
        }
        other => return Err(unsupported(other)),
    };
    let relations = compiler.scopes.last().into_iter().flatten();
    let mut outputs = Vec::new();
    for relation in relations.filter(|it| qualifier.as_ref().is_none_or(|alias| it.alias == *alias))
    {
        let fields = relation.fields.iter().enumerate();
        outputs.extend(
            fields.map(|(place, it)| Typed::column(relation.number, place, it.ty).named(&it.name)),
        );
    }
    if outputs.is_empty() {
        Err(unsupported(item))
    } else {
        Ok(outputs)
    }
}

pub(super) fn select(
    compiler: &mut Compiler,
    syntax: &ast::Select,
    sort_keys: &[OrderByExpr],
) -> Outcome<Plan> {
    let has_more = matches!(syntax.distinct, Some(Distinct::On(_)))
        || syntax.into.is_some()
        || syntax.qualify.is_some()
        || syntax.top.is_some();
    let groups = match &syntax.group_by {
        GroupByExpr::Expressions(groups, modifiers) if modifiers.is_empty() && !has_more => groups,
        _ => return Err(unsupported(syntax)),
    };
    let outer = compiler.stages.take();
    compiler.scopes.push(Vec::new());
    let source = joins::source(compiler, &syntax.from, syntax.selection.as_ref())?;
    compiler.stages = Some(Stages::new(compiler));
    let outputs = syntax
        .projection
        .iter()
        .map(|it| outputs_of(compiler, it))
        .collect::<Outcome<Vec<_>>>()?
        .concat();
    let fields = Vec::from_iter(outputs.iter().map(|it| Field {
        name: it.name.clone(),
        ty: it.ty,
    }));
    let output = |key: &Expr| output_place(key, &fields).map(|place| outputs[place].clone());
    // A name in GROUP BY is first an input's, and in ORDER BY first an output's.
    let group = |key: &Expr| match key {
        Expr::Value(_) => output(key).ok_or_else(|| unsupported(key)),
        _ => expression(compiler, key).or_else(|failure| output(key).ok_or(failure)),
    };
    let groups = groups.iter().map(group).collect::<Outcome<_>>()?;
    let having = all(compiler, &syntax.having)?.pop();
    let order = Order::new(sort_keys, |key| {
        output(key).map_or_else(|| expression(compiler, key), Ok)
    })?;
    compiler.scopes.pop();
    let stages =
        std::mem::replace(&mut compiler.stages, outer).ok_or_else(|| unsupported(syntax))?;
    let is_distinct = syntax.distinct == Some(Distinct::Distinct);
    let select = Select {
        source,
        stages,
        groups,
        having,
        outputs,
        order,
        is_distinct,
    };
    Ok(Plan {
        fields,
        rows: Rc::new(move |env| select.rows(env)),
    })
}
