//! Joins with USING or NATURAL. Each pair of join columns is merged into one, which has the common
//! type of the two.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, JoinConstraint, JoinOperator, Value};
use withy_model::{Error, Reason, Result};

use super::namespace::{Column, Namespace};
use super::syntax::{binary, last_part};
use crate::values::{MERGED, call};

/// The kind of a join. It decides which side a merged column takes its value from, and whose
/// columns stay visible.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// A semi or anti join that returns the left side.
    OnlyLeft,
    /// A semi or anti join that returns the right side.
    OnlyRight,
}

pub(super) fn constraint_of(
    operator: &mut JoinOperator,
) -> Option<(JoinKind, &mut JoinConstraint)> {
    use JoinOperator::*;
    Some(match operator {
        Join(it) | Inner(it) | CrossJoin(it) => (JoinKind::Inner, it),
        Left(it) | LeftOuter(it) => (JoinKind::Left, it),
        Right(it) | RightOuter(it) => (JoinKind::Right, it),
        FullOuter(it) => (JoinKind::Full, it),
        Semi(it) | LeftSemi(it) | Anti(it) | LeftAnti(it) => (JoinKind::OnlyLeft, it),
        RightSemi(it) | RightAnti(it) => (JoinKind::OnlyRight, it),
        _ => return None,
    })
}

/// Rewrites USING or NATURAL as ON, and puts the merged columns first in `left`.
pub(super) fn merge(
    left: &mut Namespace,
    right: &mut Namespace,
    kind: JoinKind,
    constraint: &mut JoinConstraint,
) -> Result<()> {
    let names: Vec<String> = match constraint {
        JoinConstraint::Using(names) => names.iter().filter_map(last_part).collect(),
        JoinConstraint::Natural => {
            let is_shared = |name: &String| right.star.iter().any(|column| column.name == *name);
            left.star
                .iter()
                .map(|column| column.name.clone())
                .filter(is_shared)
                .collect()
        }
        _ => return Ok(()),
    };
    if !(left.is_known() && right.is_known()) {
        if matches!(constraint, JoinConstraint::Natural) {
            left.check_no_expiry("this NATURAL join")?;
            right.check_no_expiry("this NATURAL join")?;
        }
        let refusal = "an outer join of these rows takes ON, and not USING or NATURAL";
        return if matches!(kind, JoinKind::Left | JoinKind::Right | JoinKind::Full) {
            Err(Error::invalid(refusal))
        } else {
            Ok(())
        };
    }
    let mut merged = Vec::new();
    let mut tests = Vec::new();
    for name in &names {
        let missing = || {
            Error::new(
                Reason::ColumnNotFound,
                format!("each side of the join must have one column {name}"),
            )
        };
        let left_expr = left.join_column(name).ok_or_else(missing)?;
        let right_expr = right.join_column(name).ok_or_else(missing)?;
        tests.push(binary(
            left_expr.clone(),
            BinaryOperator::Eq,
            right_expr.clone(),
        ));
        let has_one_type = left
            .type_of(&left_expr)
            .is_some_and(|ty| right.type_of(&right_expr) == Some(ty));
        let expr = match kind {
            JoinKind::Full => call("coalesce", vec![left_expr, right_expr]),
            JoinKind::Right if has_one_type => right_expr,
            _ if has_one_type => left_expr,
            JoinKind::Right => call(MERGED, vec![right_expr, left_expr]),
            _ => call(MERGED, vec![left_expr, right_expr]),
        };
        merged.push(Column {
            name: name.clone(),
            expr,
            is_merged: true,
        });
    }
    let all = tests
        .into_iter()
        .reduce(|all, test| binary(all, BinaryOperator::And, test));
    *constraint = JoinConstraint::On(all.unwrap_or_else(|| Expr::value(Value::Boolean(true))));
    if !matches!(kind, JoinKind::OnlyLeft | JoinKind::OnlyRight) {
        left.star.retain(|column| !names.contains(&column.name));
        right.star.retain(|column| !names.contains(&column.name));
        left.star.splice(0..0, merged);
    }
    Ok(())
}
