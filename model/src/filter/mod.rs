//! Filters on one column each. As in SQL, no comparison with NULL holds.

mod nearest;

use std::cmp::Ordering;

use self::nearest::Nearest;
use crate::text::parse_logged;
use crate::{Column, Error, Result, Table, Type, Value, limits};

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
    /// Read as the column's type, though a number or a time need not fit the column. The tests for NULL ignore it.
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

    /// The same comparison with an instant that is less than a microsecond after this filter's timestamp.
    #[doc(hidden)]
    pub fn just_after(self) -> Self {
        let nearest = Nearest { value: self.value, side: Ordering::Greater };
        let (comparison, value) = nearest.test(self.comparison, Type::Timestamp);
        Self { column: self.column, comparison, value }
    }
}

impl Column {
    /// The filter that passes the same cells as `filter`, and whose value has this column's type.
    pub fn normalize(&self, filter: Filter) -> Result<Filter> {
        if matches!(filter.comparison, Comparison::IsNull | Comparison::IsNotNull) {
            return Ok(Filter { value: Value::Null, ..filter });
        }
        let (comparison, value) = match self.coerce(filter.value.clone()) {
            Ok(value) => (filter.comparison, value),
            Err(error) => Nearest::find(&filter.value, self.ty).ok_or(error)?.test(filter.comparison, self.ty),
        };
        Ok(Filter { column: filter.column, comparison, value })
    }
}

impl Table {
    /// Checks a client's filters, and [normalizes](Column::normalize) them so that [`bind`](Self::bind) takes them.
    ///
    /// The node that takes a request does this before a filter goes to a peer or into the log.
    pub fn normalize(&self, filters: Vec<Filter>) -> Result<Vec<Filter>> {
        let normalize = |filter: Filter| self.columns()[self.position(&filter.column)?].normalize(filter);
        let filters = filters.into_iter().map(normalize).collect::<Result<Vec<_>>>()?;
        self.bind(filters.clone())?;
        Ok(filters)
    }

    /// Finds each filter's column and converts its value, which must fit the column.
    ///
    /// Replicas of different releases do this to the same log entry, so they must agree on every filter in a log.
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
            match column.coerce(value.clone()).or_else(|refusal| parse_logged(&value, column.ty).ok_or(refusal))? {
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
