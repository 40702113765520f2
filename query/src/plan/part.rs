//! An operator with all below it, and what is known of its rows.

use std::collections::BTreeSet;

use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;

use super::estimate::Estimate;
use crate::steps::Plan;

/// Its plan has one partition in each task.
#[derive(Clone)]
pub(super) struct Part {
    pub plan: Plan,
    pub place: Place,
    pub estimate: Estimate,
    pub tables: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Place {
    /// All rows are on the coordinator.
    Here,
    /// Any node that runs the plan gets all rows, and the same ones.
    Everywhere,
    /// Each row is in one slot. If there are keys, it is the slot of the hash partition of their values.
    Spread(Vec<Key>),
}

/// One of the values that are hashed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Key {
    /// Each of these holds it. There is at least one.
    pub columns: Vec<usize>,
    pub is_uuid: bool,
}

pub(super) fn column_of(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

impl Key {
    pub fn plain(column: usize) -> Self {
        Self { columns: vec![column], is_uuid: false }
    }
}

impl Place {
    pub fn keys(&self) -> &[Key] {
        if let Self::Spread(keys) = self { keys } else { &[] }
    }

    pub fn is_spread(&self) -> bool {
        matches!(self, Self::Spread(_))
    }

    /// The place of the same rows with other columns. `sources` has the old column that each new one copies.
    pub fn projected(&self, sources: &[Option<usize>]) -> Self {
        let Self::Spread(keys) = self else { return self.clone() };
        let follow = |key: &Key| {
            let copies = |new: &usize| sources[*new].is_some_and(|old| key.columns.contains(&old));
            Some(Key { columns: (0..sources.len()).filter(copies).collect(), ..*key })
                .filter(|it| !it.columns.is_empty())
        };
        Self::Spread(keys.iter().map(follow).collect::<Option<_>>().unwrap_or_default())
    }

    /// The place after an operator that might give other rows if it ran again.
    pub fn once(self) -> Self {
        if self == Self::Everywhere { Self::Here } else { self }
    }
}

impl Part {
    pub fn row_bytes(&self) -> f64 {
        self.estimate.row_bytes(&self.plan.schema())
    }

    pub fn bytes(&self) -> f64 {
        self.estimate.rows * self.row_bytes()
    }

    /// What a sentence calls it.
    pub fn name(&self) -> String {
        match &Vec::from_iter(self.tables.iter().map(String::as_str))[..] {
            [] => "the statement's own data".to_owned(),
            [table] => (*table).to_owned(),
            [first @ .., last] => format!("the result of {} and {last}", first.join(", ")),
        }
    }
}
