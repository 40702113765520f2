//! A part of a plan that is placed: an operator with all below it, and what is known of its rows.

use std::collections::BTreeSet;

use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;

use super::estimate::Estimate;
use crate::exec::Plan;

/// A placed subplan. It has one partition in each task that runs it.
#[derive(Clone)]
pub(super) struct Part {
    pub plan: Plan,
    pub distribution: Distribution,
    pub estimate: Estimate,
    /// The names of the tables that it reads, for EXPLAIN.
    pub tables: BTreeSet<String>,
}

/// Which nodes have a subplan's rows.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Distribution {
    /// All rows are on the coordinator.
    Coordinator,
    /// Any node that runs the plan gets all rows, and the same ones.
    Replicated,
    /// Each row is in one slot. If there are keys, it is the slot of the hash partition of their
    /// values.
    Partitioned(Vec<Key>),
}

/// One of the values whose hash decides a row's slot.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Key {
    /// The columns that hold the value. There is at least one, and a join may make more of them
    /// equal.
    pub columns: Vec<usize>,
    /// Whether the text is hashed as a uuid, as it is in a stored uuid column.
    pub is_uuid: bool,
}

/// The index of the column, if `expr` is a plain column.
pub(super) fn column_of(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref::<Column>().map(Column::index)
}

impl Key {
    pub fn plain(column: usize) -> Self {
        Self {
            columns: vec![column],
            is_uuid: false,
        }
    }
}

impl Distribution {
    pub fn keys(&self) -> &[Key] {
        if let Self::Partitioned(keys) = self {
            keys
        } else {
            &[]
        }
    }

    pub fn is_partitioned(&self) -> bool {
        matches!(self, Self::Partitioned(_))
    }

    /// The distribution of the same rows with other columns. `sources` has the old column that each
    /// new one copies. If a key's columns are all gone, no keys are known any more.
    pub fn projected(&self, sources: &[Option<usize>]) -> Self {
        let Self::Partitioned(keys) = self else {
            return self.clone();
        };
        let follow = |key: &Key| {
            let copies = |new: &usize| sources[*new].is_some_and(|old| key.columns.contains(&old));
            Some(Key {
                columns: (0..sources.len()).filter(copies).collect(),
                ..*key
            })
            .filter(|it| !it.columns.is_empty())
        };
        Self::Partitioned(
            keys.iter()
                .map(follow)
                .collect::<Option<_>>()
                .unwrap_or_default(),
        )
    }

    /// The distribution of rows that only one node may compute, such as those of a volatile
    /// operator. Replicated rows, which each node would compute for itself, are left to the
    /// coordinator.
    pub fn evaluated_once(self) -> Self {
        if self == Self::Replicated {
            Self::Coordinator
        } else {
            self
        }
    }
}

impl Part {
    pub fn row_bytes(&self) -> f64 {
        self.estimate.row_bytes(&self.plan.schema())
    }

    pub fn bytes(&self) -> f64 {
        self.estimate.rows * self.row_bytes()
    }

    /// What EXPLAIN and error messages call it.
    pub fn name(&self) -> String {
        match &Vec::from_iter(self.tables.iter().map(String::as_str))[..] {
            [] => "the statement's own data".to_owned(),
            [table] => (*table).to_owned(),
            [first @ .., last] => format!("the result of {} and {last}", first.join(", ")),
        }
    }
}
