//! Finding a table that a statement names and the catalog lacks.
//!
//! DataFusion reports one as a planning error like any other, and only its text says which kind it
//! is. withy has a reason of its own for it, `TABLE_NOT_FOUND`, so it looks the names up itself.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::execution::SessionState;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{ObjectName, Query, Statement, TableFactor, Visit, Visitor};

use crate::plan::{CATALOG, SCHEMA};

/// The first such name in the statement. It has its catalog and schema, unless those are the usual
/// ones.
pub(super) fn first(statement: &Statement, state: &SessionState) -> Option<String> {
    let mut finder = Finder {
        state,
        open: Vec::new(),
        is_at_function: false,
    };
    statement.visit(&mut finder).break_value()
}

/// The common tables of a query that is being visited.
struct OpenQuery {
    /// Those whose own queries have not ended yet. They are visited in order, before all else.
    awaited: VecDeque<String>,
    defined: Vec<String>,
    is_recursive: bool,
}

impl OpenQuery {
    fn has(&self, name: &str) -> bool {
        let is_being_defined = self.awaited.front().is_some_and(|it| it == name);
        self.defined.iter().any(|it| it == name) || (self.is_recursive && is_being_defined)
    }
}

struct Finder<'a> {
    state: &'a SessionState,
    /// The innermost is last.
    open: Vec<OpenQuery>,
    /// Whether the next name is that of a table function, such as `generate_series`.
    is_at_function: bool,
}

impl Finder<'_> {
    /// `name` as [`first`] returns it, if it is neither a common table nor in the catalog.
    fn unknown(&self, name: &ObjectName) -> Option<String> {
        let reference = object_name_to_table_reference(name.clone(), true).ok()?;
        let table = reference.table();
        if reference.schema().is_none() && self.open.iter().any(|query| query.has(table)) {
            return None;
        }
        let schema = self.state.schema_for_ref(reference.clone());
        if schema.is_ok_and(|schema| schema.table_exist(table)) {
            return None;
        }
        let catalog = reference.catalog().unwrap_or(CATALOG);
        let schema = reference.schema().unwrap_or(SCHEMA);
        Some(if catalog == CATALOG && schema == SCHEMA {
            table.to_owned()
        } else {
            format!("{catalog}.{schema}.{table}")
        })
    }
}

impl Visitor for Finder<'_> {
    type Break = String;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.open.push(OpenQuery {
            awaited: tables
                .map(|table| table.alias.name.value.to_lowercase())
                .collect(),
            defined: Vec::new(),
            is_recursive: query.with.as_ref().is_some_and(|with| with.recursive),
        });
        Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<String> {
        self.open.pop();
        if let Some(outer) = self.open.last_mut() {
            outer.defined.extend(outer.awaited.pop_front());
        }
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<String> {
        self.is_at_function = matches!(table, TableFactor::Table { args: Some(_), .. });
        Continue(())
    }

    fn pre_visit_relation(&mut self, name: &ObjectName) -> ControlFlow<String> {
        if std::mem::take(&mut self.is_at_function) {
            return Continue(());
        }
        self.unknown(name).map_or(Continue(()), Break)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::execution::SessionStateBuilder;
    use datafusion::sql::sqlparser::dialect::GenericDialect;
    use datafusion::sql::sqlparser::parser::Parser;

    use super::*;

    /// With a catalog that has no tables.
    fn first_in(sql: &str) -> Option<String> {
        let statements = Parser::parse_sql(&GenericDialect, sql).unwrap();
        first(&statements[0], &SessionStateBuilder::new().build())
    }

    #[test]
    fn a_name_is_given_with_its_schema_unless_that_is_the_usual_one() {
        assert_eq!(first_in("select * from Public.Ghosts").unwrap(), "ghosts");
        assert_eq!(first_in("select * from other.t").unwrap(), "withy.other.t");
        assert_eq!(first_in("describe ghosts").unwrap(), "ghosts");
    }

    #[test]
    fn a_table_function_is_no_table() {
        assert_eq!(first_in("select * from generate_series(1, 3)"), None);
        assert_eq!(first_in("select * from range(3), t").unwrap(), "t");
    }

    #[test]
    fn a_common_table_is_known_only_within_its_scope() {
        assert_eq!(
            first_in("with a as (select 1), b as (select * from a) select * from b"),
            None
        );
        assert_eq!(
            first_in("with recursive a as (select 1 union select * from a) select 1"),
            None
        );
        for sql in [
            "with a as (select * from a) select 1",
            "with b as (select * from a), a as (select 1) select 1",
            "select * from (with a as (select 1) select 1) as b, a",
        ] {
            assert_eq!(first_in(sql).unwrap(), "a", "{sql}");
        }
    }
}
