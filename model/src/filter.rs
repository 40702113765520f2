//! Filters on one column each. As in SQL, no comparison with NULL holds.

use std::cmp::Ordering;

use crate::{Error, Result, Table, Value, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    IsNull,
    IsNotNull,
}

/// A test of one column. It parses from `COL OP VALUE` or `COL is [not] null`.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub column: String,
    pub comparison: Comparison,
    /// Read as the column's type. The tests for NULL ignore it.
    pub value: Value,
}

/// A filter that was checked against a table.
#[derive(Clone, Debug)]
pub struct BoundFilter {
    pub position: usize,
    comparison: Comparison,
    value: Value,
}

impl Filter {
    pub fn new(column: impl Into<String>, comparison: Comparison, value: impl Into<Value>) -> Self {
        Self { column: column.into(), comparison, value: value.into() }
    }
}

impl Table {
    /// Finds each filter's column and converts its value.
    pub fn bind(&self, filters: Vec<Filter>) -> Result<Vec<BoundFilter>> {
        if filters.len() > limits::COLUMNS {
            return Err(Error::limit(format!("over the limit of {} filters", limits::COLUMNS)));
        }
        let bind = |Filter { column, comparison, value }| {
            let position = self.position(&column)?;
            let column = &self.columns()[position];
            if matches!(comparison, Comparison::IsNull | Comparison::IsNotNull) {
                return Ok(BoundFilter { position, comparison, value: Value::Null });
            }
            match column.coerce(value)? {
                Value::Null => Err(column.blame(Error::invalid("no comparison with null holds; use `is null`"))),
                value => Ok(BoundFilter { position, comparison, value }),
            }
        };
        filters.into_iter().map(bind).collect()
    }
}

impl BoundFilter {
    /// Tests a row that has one value for each column of the table.
    pub fn matches(&self, row: &[Value]) -> bool {
        let cell = &row[self.position];
        let holds = |test: fn(Ordering) -> bool| cell.compare(&self.value).is_some_and(test);
        match self.comparison {
            Comparison::Equal => holds(Ordering::is_eq),
            Comparison::NotEqual => holds(Ordering::is_ne),
            Comparison::Less => holds(Ordering::is_lt),
            Comparison::LessOrEqual => holds(Ordering::is_le),
            Comparison::Greater => holds(Ordering::is_gt),
            Comparison::GreaterOrEqual => holds(Ordering::is_ge),
            Comparison::IsNull => cell.is_null(),
            Comparison::IsNotNull => !cell.is_null(),
        }
    }
}
