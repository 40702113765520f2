//! A join of any kind in one form, and how it is put together once its sides have met.

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, PartitionMode,
};
use withy_proto::peer::JoinStep;
use withy_proto::peer::join_step::Lookup;
use withy_proto::peer::step::Kind;

use super::moves::pick;
use super::part::{Key, Part, Place, column_of};
use crate::steps::{Plan, StepExec};

/// Side 0 is the left and side 1 the right.
pub(super) struct Join {
    /// As DataFusion planned them.
    pub inputs: [Plan; 2],
    pub join_type: JoinType,
    pub on: Vec<[PhysicalExprRef; 2]>,
    pub filter: Option<JoinFilter>,
    pub nulls: NullEquality,
    /// At most how many different keys have a match.
    pub distinct_keys: f64,
}

impl Join {
    pub fn cross(inputs: [Plan; 2]) -> Self {
        let nulls = NullEquality::NullEqualsNothing;
        Self { inputs, join_type: JoinType::Inner, on: Vec::new(), filter: None, nulls, distinct_keys: 1.0 }
    }

    pub fn of(plan: &Plan) -> Option<Self> {
        let [left, right] = plan.children()[..] else { return None };
        let plain = Self::cross([left.clone(), right.clone()]);
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let (on, filter) = (join.on().iter().cloned().map(Into::into).collect(), join.filter().cloned());
            let (nulls, distinct_keys) = (join.null_equality(), f64::INFINITY);
            Some(Self { join_type: *join.join_type(), on, filter, nulls, distinct_keys, ..plain })
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            Some(Self { join_type: *join.join_type(), filter: join.filter().cloned(), ..plain })
        } else {
            plan.is::<CrossJoinExec>().then_some(plain)
        }
    }

    /// Whether it returns a row of the side for having some match or none. Such a row must be joined in one place.
    pub fn keeps(&self, side: usize) -> bool {
        use JoinType::*;
        matches!(
            if side == 0 { self.join_type } else { self.join_type.swap() },
            Left | LeftSemi | LeftAnti | LeftMark | Full
        )
    }

    /// The columns that must be equal, of the left side and of the right.
    pub fn pairs(&self) -> Vec<[usize; 2]> {
        self.on.iter().filter_map(|[left, right]| Some([column_of(left)?, column_of(right)?])).collect()
    }

    /// The keys by which the other side must lie to meet `side` at `place`, if the join's columns decide that place.
    pub fn partner_keys(&self, side: usize, place: &Place) -> Option<Vec<Key>> {
        let partner = |key: &Key| {
            let pairs = self.pairs().into_iter().filter(|pair| key.columns.contains(&pair[side]));
            Some(Key { columns: pairs.map(|pair| pair[1 - side]).collect(), ..*key })
                .filter(|it| !it.columns.is_empty())
        };
        place.keys().iter().map(partner).collect::<Option<Vec<_>>>().filter(|keys| !keys.is_empty())
    }

    /// Joins sides that have met. The side `held` is the one that each node keeps in memory.
    pub fn assemble(&self, sides: [Part; 2], held: usize, lookup: Option<Lookup>, words: String) -> Result<Part> {
        let (first, second) = (sides[held].plan.clone(), sides[1 - held].plan.clone());
        let (join_type, filter) = match held {
            0 => (self.join_type, self.filter.clone()),
            _ => (self.join_type.swap(), self.filter.as_ref().map(JoinFilter::swap)),
        };
        let join: Plan = if !self.on.is_empty() {
            let on = self.on.iter().map(|pair| (pair[held].clone(), pair[1 - held].clone())).collect();
            let join = HashJoinExecBuilder::new(first, second, on, join_type).with_filter(filter);
            join.with_null_equality(self.nulls).with_partition_mode(PartitionMode::CollectLeft).build_exec()?
        } else if filter.is_none() && join_type == JoinType::Inner {
            Arc::new(CrossJoinExec::new(first, second))
        } else {
            Arc::new(NestedLoopJoinExec::try_new(first, second, filter, &join_type, None)?)
        };
        let mut plan = StepExec::plan(Some(Kind::Join(JoinStep { lookup })), words, vec![join])?;
        let [left_width, right_width] = sides.each_ref().map(|side| side.plan.schema().fields().len());
        if held == 1 && self.returns_both() {
            plan = pick(plan, (right_width..right_width + left_width).chain(0..right_width))?;
        }
        let [left, right] = sides;
        let place = self.place(&left.place, &right.place, left_width);
        let estimate = left.estimate.joined(right.estimate, self.join_type, self.distinct_keys);
        Ok(Part { plan, place, estimate, tables: &left.tables | &right.tables })
    }

    fn returns_both(&self) -> bool {
        self.join_type == JoinType::Inner || self.join_type.is_outer()
    }

    fn place(&self, left: &Place, right: &Place, left_width: usize) -> Place {
        if !left.is_spread() && !right.is_spread() {
            let is_steady = !self.filter.as_ref().is_some_and(|filter| is_volatile(filter.expression()));
            return if left == right && is_steady { left.clone() } else { Place::Here };
        }
        let starts = [0, if self.returns_both() { left_width } else { 0 }];
        // Where a side's columns may be NULL for want of a match, they do not say where the row lies.
        let placing =
            [(0, left), (1, right)].into_iter().find(|(side, it)| !self.keeps(1 - side) && !it.keys().is_empty());
        let Some((side, place)) = placing else { return Place::Spread(Vec::new()) };
        let follow = |key: &Key| {
            let pairs = self.pairs().into_iter().filter(|it| !self.keeps(side) && key.columns.contains(&it[side]));
            let own = key.columns.iter().map(|column| starts[side] + column);
            Key { columns: own.chain(pairs.map(|pair| starts[1 - side] + pair[1 - side])).collect(), ..*key }
        };
        Place::Spread(place.keys().iter().map(follow).collect())
    }
}
