//! Filters: predicates on one column each. As in SQL, no comparison with NULL holds.
//!
//! A filter goes through two steps. The node that takes the request *normalizes* it, which gives
//! its value the column's type. Whoever tests rows then *binds* it to the column's position.

use std::cmp::Ordering;

use super::nearest::Nearest;
use super::{Column, Table, syntax};
use crate::values::parse_as_level_1;
use crate::{Error, Result, Type, Value, limits};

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

impl Comparison {
    fn tests_for_null(self) -> bool {
        matches!(self, Self::IsNull | Self::IsNotNull)
    }
}

/// A test of one column. It parses from `COL OP VALUE` or `COL is [not] null`.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub column: String,
    pub comparison: Comparison,
    /// Read as the column's type, though a number or a time need not fit the column. The tests for
    /// NULL ignore it.
    pub value: Value,
}

/// A filter that was checked against a table.
#[derive(Clone, Debug)]
pub struct BoundFilter {
    pub position: usize,
    pub comparison: Comparison,
    pub value: Value,
}

impl Filter {
    pub fn new(column: impl Into<String>, comparison: Comparison, value: impl Into<Value>) -> Self {
        Self {
            column: column.into(),
            comparison,
            value: value.into(),
        }
    }

    /// Reads filters that are joined by `and`, such as `status != 'paid' and id > 100`. Their
    /// values stay text.
    ///
    /// `tables` are those whose rows are tested. A value that names one of their columns is
    /// refused.
    pub fn parse_all(text: &str, tables: &[&Table]) -> Result<Vec<Self>> {
        syntax::parse_filters(text, tables)
    }

    /// The same comparison with an instant that is less than a microsecond after this filter's
    /// timestamp.
    #[doc(hidden)]
    pub fn just_after(self) -> Self {
        let nearest = Nearest {
            value: self.value,
            side: Ordering::Greater,
        };
        let (comparison, value) = nearest.rewrite(self.comparison, Type::Timestamp);
        Self {
            column: self.column,
            comparison,
            value,
        }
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

/// See [`Column::normalize`].
pub(super) fn normalize(column: &Column, filter: Filter) -> Result<Filter> {
    if filter.comparison.tests_for_null() {
        return Ok(Filter {
            value: Value::Null,
            ..filter
        });
    }
    let (comparison, value) = match column.coerce(filter.value.clone()) {
        Ok(value) => (filter.comparison, value),
        Err(error) => {
            let nearest = Nearest::find(&filter.value, column.ty).ok_or(error)?;
            nearest.rewrite(filter.comparison, column.ty)
        }
    };
    Ok(Filter {
        column: filter.column,
        comparison,
        value,
    })
}

/// See [`Table::normalize`].
pub(super) fn normalize_all(table: &Table, filters: Vec<Filter>) -> Result<Vec<Filter>> {
    let mut normalized = Vec::with_capacity(filters.len());
    for filter in filters {
        let column = &table.columns()[table.position(&filter.column)?];
        normalized.push(normalize(column, filter)?);
    }
    // What a replica would refuse is refused here, before it is sent or logged.
    bind_all(table, normalized.clone())?;
    Ok(normalized)
}

/// See [`Table::bind`].
pub(super) fn bind_all(table: &Table, filters: Vec<Filter>) -> Result<Vec<BoundFilter>> {
    if filters.len() > limits::COLUMNS {
        return Err(Error::limit(format!(
            "over the limit of {} filters",
            limits::COLUMNS
        )));
    }
    filters
        .into_iter()
        .map(|filter| bind(table, &filter))
        .collect()
}

fn bind(table: &Table, filter: &Filter) -> Result<BoundFilter> {
    let position = table.position(&filter.column)?;
    let value = if filter.comparison.tests_for_null() {
        Value::Null
    } else {
        operand(&table.columns()[position], &filter.value)?
    };
    Ok(BoundFilter {
        position,
        comparison: filter.comparison,
        value,
    })
}

/// Converts the value that `column` is compared with. It may be one that a node of level 1 logged
/// without normalizing it.
fn operand(column: &Column, value: &Value) -> Result<Value> {
    let converted = match column.coerce(value.clone()) {
        Ok(converted) => converted,
        Err(error) => parse_as_level_1(value, column.ty).ok_or(error)?,
    };
    if converted.is_null() {
        return Err(column.blame(Error::invalid(
            "no comparison with null holds; use `is null`",
        )));
    }
    Ok(converted)
}
