//! One description for all of DataFusion's join operators, and building the operator once its sides
//! are on the same nodes.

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
use super::part::{Distribution, Key, Part, column_of};
use crate::exec::{Plan, StepExec};

/// Side 0 is the left and side 1 the right.
pub(super) struct Join {
    /// The inputs as DataFusion planned them, before they are placed.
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
        Self {
            inputs,
            join_type: JoinType::Inner,
            on: Vec::new(),
            filter: None,
            nulls,
            distinct_keys: 1.0,
        }
    }

    /// `None` unless `plan` is a join.
    pub fn of(plan: &Plan) -> Option<Self> {
        let [left, right] = plan.children()[..] else {
            return None;
        };
        let plain = Self::cross([left.clone(), right.clone()]);
        if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            let on = join.on().iter().cloned().map(Into::into).collect();
            let filter = join.filter().cloned();
            let nulls = join.null_equality();
            let distinct_keys = f64::INFINITY;
            Some(Self {
                join_type: *join.join_type(),
                on,
                filter,
                nulls,
                distinct_keys,
                ..plain
            })
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            Some(Self {
                join_type: *join.join_type(),
                filter: join.filter().cloned(),
                ..plain
            })
        } else {
            plan.is::<CrossJoinExec>().then_some(plain)
        }
    }

    /// Whether `side` is preserved: its rows are returned for having some match or none, as in an
    /// outer, semi or anti join. Each such row must be joined on exactly one node.
    pub fn preserves(&self, side: usize) -> bool {
        use JoinType::*;
        let as_left = if side == 0 {
            self.join_type
        } else {
            self.join_type.swap()
        };
        matches!(as_left, Left | LeftSemi | LeftAnti | LeftMark | Full)
    }

    /// The columns that must be equal, of the left side and of the right.
    pub fn pairs(&self) -> Vec<[usize; 2]> {
        self.on
            .iter()
            .filter_map(|[left, right]| Some([column_of(left)?, column_of(right)?]))
            .collect()
    }

    /// The keys to partition the other side by, so that it meets `side` where that lies. `None`
    /// unless `side` is partitioned by columns of the join.
    pub fn partner_keys(&self, side: usize, distribution: &Distribution) -> Option<Vec<Key>> {
        let partner = |key: &Key| {
            let pairs = self
                .pairs()
                .into_iter()
                .filter(|pair| key.columns.contains(&pair[side]));
            Some(Key {
                columns: pairs.map(|pair| pair[1 - side]).collect(),
                ..*key
            })
            .filter(|it| !it.columns.is_empty())
        };
        distribution
            .keys()
            .iter()
            .map(partner)
            .collect::<Option<Vec<_>>>()
            .filter(|keys| !keys.is_empty())
    }

    /// Joins sides whose matching rows are on the same nodes. Each node keeps its rows of
    /// `build_side` in memory. `words` is the join's description in EXPLAIN.
    pub fn assemble(
        &self,
        sides: [Part; 2],
        build_side: usize,
        lookup: Option<Lookup>,
        words: String,
    ) -> Result<Part> {
        let first = sides[build_side].plan.clone();
        let second = sides[1 - build_side].plan.clone();
        let (join_type, filter) = match build_side {
            0 => (self.join_type, self.filter.clone()),
            _ => (
                self.join_type.swap(),
                self.filter.as_ref().map(JoinFilter::swap),
            ),
        };
        let join: Plan = if !self.on.is_empty() {
            let on = self
                .on
                .iter()
                .map(|pair| (pair[build_side].clone(), pair[1 - build_side].clone()))
                .collect();
            let join = HashJoinExecBuilder::new(first, second, on, join_type).with_filter(filter);
            join.with_null_equality(self.nulls)
                .with_partition_mode(PartitionMode::CollectLeft)
                .build_exec()?
        } else if filter.is_none() && join_type == JoinType::Inner {
            Arc::new(CrossJoinExec::new(first, second))
        } else {
            Arc::new(NestedLoopJoinExec::try_new(
                first, second, filter, &join_type, None,
            )?)
        };
        let mut plan = StepExec::plan(Some(Kind::Join(JoinStep { lookup })), words, vec![join])?;
        let [left_width, right_width] = sides
            .each_ref()
            .map(|side| side.plan.schema().fields().len());
        if build_side == 1 && self.returns_both() {
            plan = pick(
                plan,
                (right_width..right_width + left_width).chain(0..right_width),
            )?;
        }
        let [left, right] = sides;
        let distribution = self.distribution(&left.distribution, &right.distribution, left_width);
        let estimate = left
            .estimate
            .joined(right.estimate, self.join_type, self.distinct_keys);
        Ok(Part {
            plan,
            distribution,
            estimate,
            tables: &left.tables | &right.tables,
        })
    }

    fn returns_both(&self) -> bool {
        self.join_type == JoinType::Inner || self.join_type.is_outer()
    }

    /// The distribution of the join's result.
    fn distribution(
        &self,
        left: &Distribution,
        right: &Distribution,
        left_width: usize,
    ) -> Distribution {
        if !left.is_partitioned() && !right.is_partitioned() {
            let is_deterministic = !self
                .filter
                .as_ref()
                .is_some_and(|filter| is_volatile(filter.expression()));
            return if left == right && is_deterministic {
                left.clone()
            } else {
                Distribution::Coordinator
            };
        }
        let starts = [0, if self.returns_both() { left_width } else { 0 }];
        // A side whose columns may be padded with NULL cannot say where a row lies.
        let deciding = [(0, left), (1, right)]
            .into_iter()
            .find(|(side, it)| !self.preserves(1 - side) && !it.keys().is_empty());
        let Some((side, distribution)) = deciding else {
            return Distribution::Partitioned(Vec::new());
        };
        let follow = |key: &Key| {
            let pairs = self
                .pairs()
                .into_iter()
                .filter(|it| !self.preserves(side) && key.columns.contains(&it[side]));
            let own = key.columns.iter().map(|column| starts[side] + column);
            Key {
                columns: own
                    .chain(pairs.map(|pair| starts[1 - side] + pair[1 - side]))
                    .collect(),
                ..*key
            }
        };
        Distribution::Partitioned(distribution.keys().iter().map(follow).collect())
    }
}
