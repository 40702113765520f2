//! Join ordering for inner joins, by the greedy algorithm: of three inputs or more, the two whose
//! join is estimated to give the fewest rows go first.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::projection::ProjectionExec;

use super::join::Join;
use super::nesting;
use super::part::{Part, column_of};
use crate::exec::Plan;

/// The most inputs that are reordered, since each step weighs every pair of them. A larger tree is
/// joined as written, down to its subtrees of this size.
const MOST_INPUTS: usize = 32;

/// Inner joins that feed one another, flattened into their inputs and conditions. Columns are
/// numbered across all inputs.
#[derive(Default)]
pub(super) struct Tree {
    /// Each input, and the numbers of its columns.
    pub inputs: Vec<(Plan, Vec<usize>)>,
    /// How many columns are numbered.
    width: usize,
    /// The equal columns that no join has taken yet.
    equalities: Vec<[usize; 2]>,
    /// The other conditions that no join has taken yet.
    filters: Vec<PhysicalExprRef>,
    /// The columns of the result.
    output: Vec<usize>,
}

/// One input, or the join of several.
pub(super) struct Branch {
    /// What a join over this branch takes for its unplaced input.
    pub input: Plan,
    pub part: Part,
    /// The tree's number for each column of `part`.
    pub columns: Vec<usize>,
}

/// The join that `plan` is, if it may be reordered: it gives the same rows wherever in the tree its
/// conditions are applied.
fn movable(plan: &Plan) -> Option<Join> {
    Join::of(plan).filter(|join| {
        join.join_type == JoinType::Inner
            && join.nulls == NullEquality::NullEqualsNothing
            && join.pairs().len() == join.on.len()
            && !join
                .filter
                .as_ref()
                .is_some_and(|filter| is_volatile(filter.expression()))
            && !nesting::is_unsendable(plan)
    })
}

fn renumber(
    expr: PhysicalExprRef,
    new: impl Fn(usize) -> Result<Column>,
) -> Result<PhysicalExprRef> {
    let change = |expr: PhysicalExprRef| match column_of(&expr) {
        Some(old) => Ok(Transformed::yes(Arc::new(new(old)?) as PhysicalExprRef)),
        None => Ok(Transformed::no(expr)),
    };
    Ok(expr.transform_up(change)?.data)
}

fn columns_in(expr: &PhysicalExprRef) -> impl Iterator<Item = usize> {
    collect_columns(expr)
        .into_iter()
        .map(|column| column.index())
}

fn position_in(columns: &[usize], column: usize) -> Result<usize> {
    columns
        .iter()
        .position(|&it| it == column)
        .ok_or_else(|| internal_datafusion_err!("a join lost a column"))
}

impl Branch {
    fn expr(&self, column: usize) -> Result<PhysicalExprRef> {
        let position = position_in(&self.columns, column)?;
        Ok(Arc::new(Column::new(
            self.part.plan.schema().field(position).name(),
            position,
        )))
    }

    fn field(&self, column: usize) -> Result<Field> {
        Ok(self
            .part
            .plan
            .schema()
            .field(position_in(&self.columns, column)?)
            .clone())
    }

    /// Only these columns, under these names.
    fn project(&self, columns: impl Iterator<Item = (usize, String)>) -> Result<Part> {
        let exprs = columns
            .map(|(column, name)| Ok((self.expr(column)?, name)))
            .collect::<Result<Vec<_>>>()?;
        let sources: Vec<_> = exprs.iter().map(|it| column_of(&it.0)).collect();
        let distribution = self.part.distribution.projected(&sources);
        Ok(Part {
            plan: Arc::new(ProjectionExec::try_new(exprs, self.part.plan.clone())?),
            distribution,
            ..self.part.clone()
        })
    }
}

impl Tree {
    /// `None` if there is no order to choose.
    pub fn of(plan: &Plan) -> Result<Option<Self>> {
        let mut tree = Self::default();
        if movable(plan).is_some() {
            tree.output = tree.absorb(plan)?;
        }
        Ok((3..=MOST_INPUTS)
            .contains(&tree.inputs.len())
            .then_some(tree))
    }

    /// Adds the inputs and conditions of `plan` to the tree, and returns the numbers of its
    /// columns.
    fn absorb(&mut self, plan: &Plan) -> Result<Vec<usize>> {
        if let Some(join) = movable(plan) {
            let sides = [self.absorb(&join.inputs[0])?, self.absorb(&join.inputs[1])?];
            self.equalities.extend(
                join.pairs()
                    .iter()
                    .map(|pair| [0, 1].map(|side| sides[side][pair[side]])),
            );
            if let Some(filter) = &join.filter {
                let source =
                    |it: &ColumnIndex| sides[usize::from(it.side == JoinSide::Right)][it.index];
                let numbered =
                    |old: usize| Ok(Column::new("", source(&filter.column_indices()[old])));
                self.filters
                    .push(renumber(filter.expression().clone(), numbered)?);
            }
            return Ok(sides.concat());
        }
        if let Some(projection) = plan
            .downcast_ref::<ProjectionExec>()
            .filter(|it| movable(it.input()).is_some())
            && let Some(picked) = projection
                .expr()
                .iter()
                .map(|it| column_of(&it.expr))
                .collect::<Option<Vec<_>>>()
        {
            let columns = self.absorb(projection.input())?;
            return Ok(picked
                .into_iter()
                .map(|position| columns[position])
                .collect());
        }
        let columns = Vec::from_iter(self.width..self.width + plan.schema().fields().len());
        self.width += columns.len();
        self.inputs.push((plan.clone(), columns.clone()));
        Ok(columns)
    }

    /// For each column, how many of its values can have a match. That is the number of rows of the
    /// smallest input with a column that it must equal.
    pub fn distinct_values(&self, inputs: &[Branch]) -> Vec<f64> {
        let rows = inputs
            .iter()
            .flat_map(|input| input.columns.iter().map(|_| input.part.estimate.unfiltered));
        let mut values: Vec<f64> = rows.collect();
        while let Some(&[one, other]) = self
            .equalities
            .iter()
            .find(|it| values[it[0]].total_cmp(&values[it[1]]).is_ne())
        {
            values[one] = values[one].min(values[other]);
            values[other] = values[one];
        }
        values
    }

    /// The columns that must be equal, of the left side and of the right.
    fn pairs(&self, [left, right]: [&Branch; 2]) -> impl Iterator<Item = [usize; 2]> {
        let both_ways = self
            .equalities
            .iter()
            .flat_map(|&[one, other]| [[one, other], [other, one]]);
        both_ways.filter(|pair| left.columns.contains(&pair[0]) && right.columns.contains(&pair[1]))
    }

    /// `None` if the sides have no equal columns.
    fn distinct_keys(&self, sides: [&Branch; 2], values: &[f64]) -> Option<f64> {
        self.pairs(sides)
            .map(|pair| values[pair[0]])
            .reduce(|product, values| product * values)
    }

    /// The indexes of the two branches to join next, the lower first.
    ///
    /// Branches with no equal columns come last, and in their written order, so that no cross
    /// product is held in memory.
    pub fn best_pair(&self, branches: &[Branch], values: &[f64]) -> Option<[usize; 2]> {
        let weigh = |pair: [usize; 2]| {
            let [left, right] = pair.map(|position| &branches[position]);
            let keys = self.distinct_keys([left, right], values)?;
            Some((
                left.part
                    .estimate
                    .joined(right.part.estimate, JoinType::Inner, keys)
                    .rows,
                pair,
            ))
        };
        let pairs = (0..branches.len()).flat_map(|right| (0..right).map(move |left| [left, right]));
        let least = pairs
            .filter_map(weigh)
            .min_by(|one, other| one.0.total_cmp(&other.0));
        least
            .map(|(_, pair)| pair)
            .or((branches.len() > 1).then_some([0, 1]))
    }

    /// The join of two branches. It takes from the tree every condition that needs no other branch.
    pub fn take_join(&mut self, sides: [&Branch; 2], values: &[f64]) -> Result<Join> {
        let key = |pair: [usize; 2]| Ok([sides[0].expr(pair[0])?, sides[1].expr(pair[1])?]);
        let on = self.pairs(sides).map(key).collect::<Result<_>>()?;
        let distinct_keys = self.distinct_keys(sides, values).unwrap_or(1.0);
        let is_here = |column: usize| sides.iter().any(|side| side.columns.contains(&column));
        self.equalities
            .retain(|pair| !pair.iter().copied().all(is_here));
        let filter = conjunction_opt(
            self.filters
                .extract_if(.., |filter| columns_in(filter).all(is_here)),
        );
        let filter = filter
            .map(|filter| join_filter(filter, sides))
            .transpose()?;
        Ok(Join {
            on,
            filter,
            distinct_keys,
            ..Join::cross(sides.map(|side| side.input.clone()))
        })
    }

    /// Whether the result, or a condition that is still to be applied, needs the column.
    pub fn needs(&self, column: usize) -> bool {
        let of_filters = self.filters.iter().flat_map(columns_in);
        self.output
            .iter()
            .chain(self.equalities.as_flattened())
            .copied()
            .chain(of_filters)
            .any(|it| it == column)
    }

    /// The branch's rows, with only the columns that are still needed.
    pub fn needed_columns(&self, branch: &Branch) -> Result<Part> {
        let fields = branch.part.plan.schema().fields().clone();
        let named = branch
            .columns
            .iter()
            .zip(&fields)
            .map(|(&column, field)| (column, field.name().clone()));
        branch.project(named.filter(|it| self.needs(it.0)))
    }

    /// The rows of the last branch, with the columns of the tree as it was written.
    pub fn result(&self, branch: &Branch, schema: &Schema) -> Result<Part> {
        let columns = self.output.iter().zip(schema.fields());
        branch.project(columns.map(|(&column, field)| (column, field.name().clone())))
    }
}

/// A condition as DataFusion's `JoinFilter`, which has a schema of only the columns that it names.
fn join_filter(condition: PhysicalExprRef, sides: [&Branch; 2]) -> Result<JoinFilter> {
    // The columns of the left side must come first.
    let side_of = |column: usize| usize::from(sides[1].columns.contains(&column));
    let named: BTreeSet<_> = columns_in(&condition)
        .map(|column| (side_of(column), column))
        .collect();
    let mut columns = Vec::new();
    let mut fields = Vec::new();
    let mut sources = Vec::new();
    for (side, column) in named {
        let index = position_in(&sides[side].columns, column)?;
        sources.push(ColumnIndex {
            index,
            side: [JoinSide::Left, JoinSide::Right][side],
        });
        fields.push(sides[side].field(column)?);
        columns.push(column);
    }
    let numbered = |column| {
        position_in(&columns, column).map(|position| Column::new(fields[position].name(), position))
    };
    Ok(JoinFilter::new(
        renumber(condition, numbered)?,
        sources,
        Arc::new(Schema::new(fields)),
    ))
}
