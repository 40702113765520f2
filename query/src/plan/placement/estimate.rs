//! Cardinality estimates: guesses at how many rows an operator gives, from the tables' sizes and
//! fixed selectivities.
//!
//! They only choose among plans that all give the same answer.

use datafusion::arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, InListExpr, LikeExpr};
use withy_model::Table;
use withy_node::handle::Size;

use crate::types::arrow_type;

#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    pub rows: f64,
    /// What `rows` would be with no filter.
    pub unfiltered: f64,
    /// The size of one cell whose type has no fixed size.
    pub text_bytes: f64,
}

impl Estimate {
    /// For rows that come from no table.
    pub const FEW: Self = Self {
        rows: 10.0,
        unfiltered: 10.0,
        text_bytes: 16.0,
    };

    /// `rows` is the estimate of the scan's access path.
    pub fn of_scan(table: &Table, size: Size, rows: u64) -> Self {
        let texts = table
            .columns()
            .iter()
            .filter(|it| arrow_type(it.ty).primitive_width().is_none())
            .count();
        let unfiltered = size.rows.max(1) as f64;
        let text_bytes = (size.bytes as f64 / unfiltered / texts.max(1) as f64).max(8.0);
        Self {
            rows: (rows as f64).clamp(1.0, unfiltered),
            unfiltered,
            text_bytes,
        }
    }

    pub fn row_bytes(&self, schema: &Schema) -> f64 {
        let widths = schema
            .fields()
            .iter()
            .map(|field| field.data_type().primitive_width());
        widths
            .map(|width| width.map_or(self.text_bytes, |bytes| bytes as f64))
            .sum::<f64>()
            .max(1.0)
    }

    pub fn at_most(self, rows: f64) -> Self {
        Self {
            rows: self.rows.min(rows).max(1.0),
            ..self
        }
    }

    /// The estimate after grouping, if each group has `members` rows.
    pub fn grouped(self, members: f64) -> Self {
        Self {
            rows: (self.rows / members).max(1.0),
            unfiltered: (self.unfiltered / members).max(1.0),
            ..self
        }
    }

    pub fn plus(self, other: Self) -> Self {
        let rows = self.rows + other.rows;
        let unfiltered = self.unfiltered + other.unfiltered;
        Self {
            rows,
            unfiltered,
            text_bytes: self.text_bytes.max(other.text_bytes),
        }
    }

    /// Assumes that each row of the larger table matches one row of the smaller, or more rows if
    /// there are fewer `distinct_keys` than that has rows.
    pub fn joined(self, right: Self, join_type: JoinType, distinct_keys: f64) -> Self {
        let keys = distinct_keys.min(self.unfiltered).min(right.unfiltered);
        let matched = self.rows * right.rows / keys;
        let unfiltered = self.unfiltered * right.unfiltered / keys;
        let rows = match join_type {
            JoinType::Inner => matched.max(1.0),
            JoinType::Left => matched.max(self.rows),
            JoinType::Right => matched.max(right.rows),
            JoinType::Full => matched.max(self.rows + right.rows),
            JoinType::LeftSemi => return self.at_most(matched),
            JoinType::RightSemi => return right.at_most(matched),
            JoinType::LeftAnti | JoinType::LeftMark => return self,
            JoinType::RightAnti | JoinType::RightMark => return right,
        };
        Self {
            rows,
            unfiltered: unfiltered.max(rows),
            text_bytes: self.text_bytes.max(right.text_bytes),
        }
    }
}

/// The selectivity of a condition: the share of rows that are assumed to pass it.
pub(super) fn share_passing(condition: &PhysicalExprRef) -> f64 {
    const EQUAL: f64 = 0.1;
    if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
        return match binary.op() {
            Operator::And => {
                (share_passing(binary.left()) * share_passing(binary.right())).max(EQUAL / 4.0)
            }
            Operator::Or => (share_passing(binary.left()) + share_passing(binary.right())).min(1.0),
            Operator::Eq => EQUAL,
            Operator::NotEq => 1.0 - EQUAL,
            _ => 0.4,
        };
    }
    match (
        condition.downcast_ref::<InListExpr>(),
        condition.downcast_ref::<LikeExpr>(),
    ) {
        (Some(list), _) if !list.negated() => (EQUAL * list.list().len() as f64).min(0.5),
        (_, Some(like)) if !like.negated() => EQUAL,
        _ => 1.0 - EQUAL,
    }
}
