//! The binder: a traversal of the query that tracks which tables and columns are visible, and
//! applies the other modules' rewrites to each SELECT.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::sql::sqlparser::ast::{
    Cte, Expr, Ident, ObjectName, Query, Select, SetExpr, SetQuantifier, TableAlias, TableFactor,
    TableWithJoins, Values, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::parser::Parser;
use withy_model::{Error, Result, View};

use super::super::dialect::Grammar;
use super::namespace::{ColumnNames, Namespace, Relation};
use super::relations::{self, name_columns};
use super::select_list::{self, OutputColumn};
use super::syntax::{fold_case, last_part, quoted};
use super::using::{self, JoinKind};
use super::views::{self, Expansion};
use super::{PRIME, expansions, grouping, keys, output_names, references, wildcards};
use crate::plan::{SCHEMA, Scope};
use crate::sql::define::table_name;
use crate::values::{VALUES_EXPR, call};

/// What binding a query has shown.
#[derive(Default)]
pub(crate) struct Bound {
    /// The names of its columns, if they are known.
    pub names: Option<Vec<String>>,
    /// Each use of a stored table or a view in its own text.
    pub uses: Vec<Use>,
    /// How its views spell their columns, by the name in lower case.
    pub spellings: HashMap<String, String>,
}

pub(crate) struct Use {
    /// In lower case.
    pub name: String,
    /// What its columns are qualified with. `None` if an alias renames them.
    pub qualifier: Option<String>,
}

/// Resolves the names of `query` against the catalog, and rewrites it in place.
pub(crate) fn bind(query: &mut Query, scope: &Scope) -> Result<Bound> {
    let mut binder = Binder::new(scope);
    let outputs = binder.query(query)?;
    Ok(Bound {
        names: outputs.map(|all| all.into_iter().map(|it| it.sql_name).collect()),
        ..binder.bound
    })
}

/// The bound query that takes the place of a view's name.
pub(crate) fn expand(view: &View, scope: &Scope) -> Result<Box<Query>> {
    let query = Binder::new(scope).view(view)?;
    query.ok_or_else(|| Error::internal("an external table has no query"))
}

/// The output columns of a query, or `None` if they are not known.
type Outputs = Option<Vec<OutputColumn>>;

struct CommonTable {
    name: String,
    /// The name that DataFusion gets, if the table hides an outer one, which it would refuse.
    new_name: Option<Ident>,
    columns: ColumnNames,
}

struct Binder<'a> {
    scope: &'a Scope,
    /// The visible tables of WITH, the innermost last.
    common_tables: Vec<CommonTable>,
    /// The visible namespaces, the innermost last.
    namespaces: Vec<Namespace>,
    /// The subqueries in FROM so far. It numbers the aliases of those that have none.
    subquery_count: usize,
    expansion: Expansion,
    bound: Bound,
}

impl<'a> Binder<'a> {
    fn new(scope: &'a Scope) -> Self {
        Self {
            scope,
            common_tables: Vec::new(),
            namespaces: Vec::new(),
            subquery_count: 0,
            expansion: Expansion::new(scope),
            bound: Bound::default(),
        }
    }

    fn query(&mut self, query: &mut Query) -> Result<Outputs> {
        let outer_tables = self.common_tables.len();
        if let Some(with) = &mut query.with {
            for table in &mut with.cte_tables {
                let name = fold_case(&table.alias.name);
                let outer = &self.common_tables[..outer_tables];
                let hides = outer.iter().any(|other| other.name == name);
                let new_name = hides.then(|| quoted(&format!("{name}{PRIME}{outer_tables}")));
                self.common_table(table, new_name, with.recursive)?;
            }
        }
        let has_pipes = !query.pipe_operators.is_empty();
        let mut sort_keys = keys::sort_keys(query.order_by.as_mut());
        let outputs = match &mut *query.body {
            SetExpr::Select(select) => self.select(select, &mut sort_keys, has_pipes)?,
            body => {
                let outputs = self.body(body)?;
                for key in sort_keys {
                    keys::sort_by_position(key, outputs.as_deref())?;
                }
                outputs
            }
        };
        self.walk(&mut query.pipe_operators)?;
        self.common_tables.truncate(outer_tables);
        Ok(outputs.filter(|_| !has_pipes))
    }

    /// Binds a table of WITH, and makes it visible.
    fn common_table(
        &mut self,
        table: &mut Cte,
        new_name: Option<Ident>,
        is_recursive: bool,
    ) -> Result<()> {
        let name = fold_case(&table.alias.name);
        if let Some(new_name) = &new_name {
            table.alias.name = new_name.clone();
        }
        if is_recursive && let SetExpr::SetOperation { left, right, .. } = &mut *table.query.body {
            // The non-recursive term names the columns, and the recursive term can see the table.
            let outputs = self.body(left)?;
            let columns = name_columns(&mut table.alias, outputs);
            self.common_tables.push(CommonTable {
                name,
                new_name,
                columns,
            });
            **right = selected_from(std::mem::replace(right, SetExpr::Values(NO_ROWS)))?;
            self.body(right)?;
            return Ok(());
        }
        let outputs = self.query(&mut table.query)?;
        let columns = name_columns(&mut table.alias, outputs);
        self.common_tables.push(CommonTable {
            name,
            new_name,
            columns,
        });
        Ok(())
    }

    fn body(&mut self, body: &mut SetExpr) -> Result<Outputs> {
        match body {
            SetExpr::Select(select) => self.select(select, &mut [], false),
            SetExpr::Query(query) => self.query(query),
            SetExpr::SetOperation {
                left,
                right,
                set_quantifier,
                ..
            } => {
                let is_by_position = matches!(
                    set_quantifier,
                    SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None
                );
                let outputs = self.set_operand(left, is_by_position)?;
                self.set_operand(right, is_by_position)?;
                Ok(outputs.filter(|_| is_by_position))
            }
            SetExpr::Values(values) => self.values(values),
            _ => Ok(None),
        }
    }

    /// Binds one side of a set operation. Under BY NAME its aliases must stay as they are.
    fn set_operand(&mut self, side: &mut SetExpr, is_by_position: bool) -> Result<Outputs> {
        match side {
            SetExpr::Select(select) => self.select(select, &mut [], !is_by_position),
            other => self.body(other),
        }
    }

    fn values(&mut self, values: &mut Values) -> Result<Outputs> {
        self.walk(values)?;
        for row in &mut values.rows {
            for expr in row.iter_mut() {
                if !matches!(expr, Expr::Value(_)) {
                    *expr = call(VALUES_EXPR, vec![expr.clone()]);
                }
            }
        }
        let output = |position: usize| OutputColumn::named(format!("column{position}"));
        let first_row = values.rows.first();
        Ok(first_row.map(|row| (1..=row.len()).map(output).collect()))
    }

    /// Binds a SELECT, with the keys of its ORDER BY. With `keeps_aliases`, a clause that is not
    /// bound here may name its items, so their aliases get no prime.
    fn select(
        &mut self,
        select: &mut Select,
        sort_keys: &mut [&mut Expr],
        keeps_aliases: bool,
    ) -> Result<Outputs> {
        let namespace = self.sources(&mut select.from)?;
        wildcards::expand(&mut select.projection, &namespace)?;
        let sql_names = output_names::of_items(&select.projection);
        let mut expression_keys = keys::resolve(select, sort_keys, &sql_names, &namespace)?;

        self.namespaces.push(namespace);
        self.walk(&mut select.projection)?;
        self.walk(&mut select.selection)?;
        self.walk(&mut select.group_by)?;
        self.walk(&mut select.having)?;
        self.walk(&mut select.qualify)?;
        self.walk(&mut select.distinct)?;
        self.walk(&mut select.named_window)?;
        for key in &mut expression_keys {
            self.walk(&mut **key)?;
        }
        let namespace = self.namespaces.pop().unwrap_or_default();

        grouping::check_keys(select)?;
        grouping::rewrite(select, &expression_keys, &namespace);
        let keeps_aliases = keeps_aliases || select.qualify.is_some();
        let is_column = |name: &str| {
            !keeps_aliases
                && (namespace.has(name) || self.namespaces.iter().any(|outer| outer.has(name)))
        };
        Ok(select_list::assign_aliases(
            &mut select.projection,
            sql_names,
            &namespace,
            is_column,
        ))
    }

    /// Binds a FROM clause.
    fn sources(&mut self, from: &mut [TableWithJoins]) -> Result<Namespace> {
        let mut namespace = Namespace::default();
        for table in from {
            // A lateral subquery can name what comes before it.
            self.namespaces.push(namespace);
            let joined = self.joined(table)?;
            namespace = self.namespaces.pop().unwrap_or_default();
            namespace.extend(joined);
        }
        Ok(namespace)
    }

    /// Binds a table and its joins.
    fn joined(&mut self, table: &mut TableWithJoins) -> Result<Namespace> {
        let mut left = self.factor(&mut table.relation)?;
        for join in &mut table.joins {
            self.namespaces.push(left.clone());
            let mut right = self.factor(&mut join.relation)?;
            let mut join_kind = JoinKind::Inner;
            if let Some((kind, constraint)) = using::constraint_of(&mut join.join_operator) {
                // The join condition sees both sides.
                if let Some(visible) = self.namespaces.last_mut() {
                    visible.extend(right.clone());
                }
                self.walk(constraint)?;
                using::merge(&mut left, &mut right, kind, constraint)?;
                join_kind = kind;
            }
            self.namespaces.pop();
            match join_kind {
                JoinKind::OnlyLeft => {}
                JoinKind::OnlyRight => left = right,
                _ => left.extend(right),
            }
        }
        Ok(left)
    }

    /// Binds one item of FROM.
    fn factor(&mut self, factor: &mut TableFactor) -> Result<Namespace> {
        let is_scalar = expansions::rewrite(factor)?;
        let relation = match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => {
                let (relation, view) = self.table(name, alias)?;
                if let Some(subquery) = view {
                    *factor = TableFactor::Derived {
                        lateral: false,
                        subquery,
                        alias: alias.take(),
                        sample: None,
                    };
                }
                relation
            }
            TableFactor::Derived {
                subquery, alias, ..
            } => {
                let outputs = self.query(subquery)?;
                self.subquery_count += 1;
                let name = format!("subquery {}", self.subquery_count);
                let alias = alias.get_or_insert_with(|| relations::new_alias(&name));
                let columns = name_columns(alias, outputs);
                let relation = Relation::new(fold_case(&alias.name), columns);
                if is_scalar {
                    relation.scalar()
                } else {
                    relation
                }
            }
            TableFactor::NestedJoin {
                table_with_joins,
                alias: None,
            } => return self.joined(table_with_joins),
            TableFactor::NestedJoin {
                table_with_joins,
                alias,
            } => {
                let joined = self.joined(table_with_joins)?;
                joined.check_no_expiry("a join with an alias")?;
                if joined.has_merged_column() {
                    return Err(Error::invalid(
                        "a join with USING takes no alias; put it in a subquery",
                    ));
                }
                relations::from_alias(alias.as_ref())
            }
            TableFactor::Table {
                name,
                alias,
                args: Some(arguments),
                ..
            } => {
                relations::check_constant(&arguments.args)?;
                let function = last_part(name).unwrap_or_default();
                return Ok(relations::table_function(&function, alias));
            }
            TableFactor::Function {
                name, alias, args, ..
            } => {
                relations::check_constant(args)?;
                let function = last_part(name).unwrap_or_default();
                return Ok(relations::table_function(&function, alias));
            }
            TableFactor::UNNEST { alias, .. } => relations::from_alias(alias.as_ref()),
            _ => Relation::default(),
        };
        Ok(Namespace::of(relation))
    }

    /// Resolves a table name, and gives the query that takes its place if it is a view's. A table of WITH
    /// hides a stored one, unless the name has a schema.
    fn table(
        &mut self,
        name: &mut ObjectName,
        alias: &mut Option<TableAlias>,
    ) -> Result<(Relation, Option<Box<Query>>)> {
        let table = last_part(name).unwrap_or_default();
        let schema_part = name.0.iter().rev().nth(1);
        let schema = schema_part.and_then(|part| part.as_ident()).map(fold_case);
        let visible = &self.common_tables[self.expansion.outer_tables()..];
        let innermost = visible.iter().rfind(|other| other.name == table);
        if let Some(common) = innermost.filter(|_| schema.is_none()) {
            if let Some(new_name) = &common.new_name {
                *name = new_name.clone().into();
                alias.get_or_insert_with(|| relations::new_alias(&table));
            }
            let relation = Relation::new(table, common.columns.clone());
            return Ok((relations::with_alias(relation, alias), None));
        }
        let is_ours = table_name(name).is_ok() && !self.scope.temporaries.contains_key(&table);
        let source = if is_ours {
            self.expansion.source(&table)?
        } else {
            None
        };
        let stored = source
            .as_ref()
            .map_or_else(|| table.clone(), |it| it.name.to_lowercase());
        if is_ours && source.is_none() {
            let own = alias.as_ref();
            let qualifier = own.map_or_else(|| table.clone(), |it| fold_case(&it.name));
            self.bound.uses.push(Use {
                name: table.clone(),
                qualifier: own
                    .is_none_or(|it| it.columns.is_empty())
                    .then_some(qualifier),
            });
        }
        let view = self.scope.snapshot.view(&stored).filter(|_| is_ours);
        let query = view.as_ref().map(|it| self.view(it)).transpose()?.flatten();
        let relation = match &view {
            Some(view) => views::relation_of(view),
            None => relations::stored_table(self.scope, stored.clone(), schema),
        };
        if source.is_none() && view.is_none() {
            return Ok((relations::with_alias(relation, alias), None));
        }
        // With its schema, so that no table of WITH around the view is taken for it.
        *name = ObjectName::from(vec![quoted(SCHEMA), quoted(&stored)]);
        let alias = alias.get_or_insert_with(|| relations::new_alias(&table));
        Ok((views::rename(relation, source.as_ref(), alias)?, query))
    }

    /// The bound query of a view, which sees nothing of the statement around it. An external table has none.
    fn view(&mut self, view: &View) -> Result<Option<Box<Query>>> {
        let names = view
            .columns
            .iter()
            .map(|it| (it.name.to_lowercase(), it.name.clone()));
        if view.files.is_some() {
            self.bound.spellings.extend(names);
            return Ok(None);
        }
        let mut query = self
            .expansion
            .enter(view, self.common_tables.len(), self.scope)?;
        let outer = std::mem::take(&mut self.namespaces);
        self.query(&mut query)?;
        self.namespaces = outer;
        self.expansion.leave();
        self.bound.spellings.extend(names);
        Ok(Some(query))
    }

    /// Binds the subqueries in some expressions, and resolves the references in them.
    fn walk(&mut self, syntax: &mut impl VisitMut) -> Result<()> {
        let mut walker = Walker {
            binder: self,
            depth: 0,
        };
        match syntax.visit(&mut walker) {
            Break(error) => Err(error),
            Continue(()) => Ok(()),
        }
    }
}

const NO_ROWS: Values = Values {
    explicit_row: false,
    value_keyword: false,
    rows: Vec::new(),
};

/// Wraps `rows` as `SELECT * FROM (rows)`.
fn selected_from(rows: SetExpr) -> Result<SetExpr> {
    let parsed = Parser::new(&Grammar)
        .try_with_sql("SELECT * FROM (SELECT 1)")
        .and_then(|mut it| it.parse_select());
    let mut select = parsed.map_err(|cause| Error::internal(cause.to_string()))?;
    if let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation {
        *subquery.body = rows;
    }
    Ok(SetExpr::Select(Box::new(select)))
}

struct Walker<'a, 'b> {
    binder: &'a mut Binder<'b>,
    /// How many subqueries the visit is within. Each was bound on entry, so its contents are
    /// skipped.
    depth: usize,
}

impl VisitorMut for Walker<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.depth += 1;
        if self.depth == 1
            && let Err(error) = self.binder.query(query)
        {
            return Break(error);
        }
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.depth -= 1;
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if self.depth == 0
            && let Err(error) = references::resolve(expr, &self.binder.namespaces)
        {
            return Break(error);
        }
        Continue(())
    }
}
