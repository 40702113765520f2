//! Names for the items of a select list that DataFusion could not otherwise plan.
//!
//! DataFusion finds a column by its name, and names an expression by its text. So it refuses two items of one name,
//! which SQL allows, and after grouping it loses an expression that ORDER BY names by position. Such an item gets an
//! alias here: PostgreSQL's name for it and then its position, as in `count_2`. Other items keep their names.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, ObjectName, OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind,
    SetExpr, SetQuantifier, Statement, TableFactor, TableWithJoins, Value, VisitMut, VisitorMut, visit_expressions,
    visit_expressions_mut,
};

use crate::session::Scope;

/// `state` tells which functions are aggregates.
pub(super) fn add_aliases(statement: &mut Statement, scope: &Scope, state: &SessionState) {
    let Continue(()) = statement.visit(&mut Namer { scope, state, common_tables: HashSet::new() });
}

fn lower(name: &Ident) -> String {
    name.value.to_lowercase()
}

fn last_part(name: &ObjectName) -> Option<String> {
    name.0.last()?.as_ident().map(lower)
}

/// Brackets and casts are no part of a name.
fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => bare(inner),
        other => other,
    }
}

fn column_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Identifier(name) => Some(name),
        Expr::CompoundIdentifier(parts) => parts.last(),
        _ => None,
    }
}

/// The first item of a query, or its alias as if that were a column.
fn first_item(body: &SetExpr) -> Option<Expr> {
    match body {
        SetExpr::Select(select) => match select.projection.first()? {
            SelectItem::UnnamedExpr(expr) => Some(expr.clone()),
            SelectItem::ExprWithAlias { alias, .. } => Some(Expr::Identifier(alias.clone())),
            _ => None,
        },
        SetExpr::Query(query) => first_item(&query.body),
        SetExpr::SetOperation { left, .. } => first_item(left),
        _ => None,
    }
}

/// What PostgreSQL calls the expression, if anything.
fn title(expr: &Expr) -> Option<String> {
    match bare(expr) {
        Expr::Function(call) => last_part(&call.name),
        Expr::Subquery(query) => title(&first_item(&query.body)?),
        Expr::Exists { .. } => Some("exists".to_owned()),
        Expr::Case { .. } => Some("case".to_owned()),
        other => column_name(other).map(lower),
    }
}

fn rename(item: &mut SelectItem, position: usize) {
    let (expr, title) = match &*item {
        SelectItem::UnnamedExpr(expr) => (expr.clone(), title(expr)),
        SelectItem::ExprWithAlias { expr, alias } => (expr.clone(), Some(lower(alias))),
        _ => return,
    };
    let alias = Ident::with_quote('"', format!("{}_{position}", title.as_deref().unwrap_or("column")));
    *item = SelectItem::ExprWithAlias { expr, alias };
}

/// As much of DataFusion's name for an item as can be told before it is planned.
struct Name {
    /// Without the tables of its columns.
    text: String,
    /// Those tables. If there are none, they may be any.
    tables: Vec<String>,
    is_column: bool,
}

impl Name {
    fn of(item: &SelectItem) -> Option<Self> {
        match item {
            SelectItem::UnnamedExpr(expr) => Some(Self::of_expr(expr)),
            SelectItem::ExprWithAlias { expr, alias } if column_name(expr).map(lower) == Some(lower(alias)) => {
                Some(Self::of_expr(expr))
            }
            SelectItem::ExprWithAlias { alias, .. } => {
                Some(Self { text: lower(alias), tables: Vec::new(), is_column: false })
            }
            _ => None,
        }
    }

    fn of_expr(expr: &Expr) -> Self {
        let word = |text: &str| Expr::Identifier(Ident::new(text));
        let mut plain = expr.clone();
        let mut tables = Vec::new();
        let mut has_subquery = false;
        let Continue(()) = visit_expressions_mut(&mut plain, |part| {
            has_subquery |= matches!(part, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. });
            let simpler = match &*part {
                Expr::Identifier(name) => word(&name.value),
                Expr::CompoundIdentifier(names) if names.len() > 1 => {
                    tables.push(lower(&names[names.len() - 2]));
                    word(&names[names.len() - 1].value)
                }
                Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => Expr::clone(inner),
                Expr::Subquery(query) => first_item(&query.body).unwrap_or_else(|| word("column")),
                Expr::Exists { .. } => word("exists"),
                Expr::InSubquery { .. } => word("in"),
                Expr::AnyOp { .. } | Expr::AllOp { .. } => word("any"),
                _ => return ControlFlow::<Infallible>::Continue(()),
            };
            *part = simpler;
            Continue(())
        });
        if has_subquery {
            tables.clear();
        }
        Self { text: plain.to_string().to_lowercase(), tables, is_column: column_name(bare(expr)).is_some() }
    }
}

/// The names that a select list has so far.
#[derive(Default)]
struct Taken {
    tables_by_text: HashMap<String, HashSet<Vec<String>>>,
    /// Whether a `*` stands for every column in sight.
    has_all_columns: bool,
    /// Those that a `*` stands for every column of.
    whole_tables: HashSet<String>,
}

impl Taken {
    fn has(&self, name: &Name) -> bool {
        let is_starred = self.has_all_columns || name.tables.iter().any(|table| self.whole_tables.contains(table));
        let may_match = |seen: &HashSet<Vec<String>>| {
            name.tables.is_empty() || seen.contains(&name.tables) || seen.contains(&Vec::<String>::new())
        };
        (name.is_column && is_starred) || self.tables_by_text.get(&name.text).is_some_and(may_match)
    }

    fn insert(&mut self, text: String, tables: Vec<String>) {
        self.tables_by_text.entry(text).or_default().insert(tables);
    }
}

fn factors(from: &TableWithJoins) -> impl Iterator<Item = &TableFactor> {
    from.joins.iter().map(|join| &join.relation).chain([&from.relation])
}

/// The position that a term of GROUP BY or ORDER BY gives, from 1.
fn position_in(term: &Expr) -> Option<usize> {
    let Expr::Value(literal) = term else { return None };
    let Value::Number(digits, _) = &literal.value else { return None };
    digits.parse().ok()
}

fn has_wildcard(select: &Select) -> bool {
    select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)))
}

/// DataFusion gives the expressions of a later operand the names of the first, which its columns may have too.
fn name_later_operands(body: &mut SetExpr, is_later: bool) {
    match body {
        SetExpr::SetOperation { left, right, set_quantifier, .. } => {
            let is_by_position =
                matches!(set_quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None);
            name_later_operands(left, is_later && is_by_position);
            name_later_operands(right, is_by_position);
        }
        SetExpr::Query(query) if is_later => name_later_operands(&mut query.body, true),
        SetExpr::Select(select) if is_later && select.projection.len() > 1 => {
            for (position, item) in (1..).zip(&mut select.projection) {
                if matches!(&*item, SelectItem::UnnamedExpr(expr) if column_name(expr).is_none()) {
                    rename(item, position);
                }
            }
        }
        _ => {}
    }
}

struct Namer<'a> {
    scope: &'a Scope,
    state: &'a SessionState,
    /// All that were met so far. They hide the tables of their names.
    common_tables: HashSet<String>,
}

impl Namer<'_> {
    fn is_aggregate(&self, expr: &Expr) -> bool {
        let Expr::Function(call) = expr else { return false };
        let is_known = last_part(&call.name).is_some_and(|name| self.state.aggregate_functions().contains_key(&name));
        is_known && call.over.is_none()
    }

    fn has_aggregate(&self, select: &Select) -> bool {
        visit_expressions(select, |expr| if self.is_aggregate(expr) { Break(()) } else { Continue(()) }).is_break()
    }

    /// Names the items at `positions` that are worked out after grouping.
    fn name_sorted_items(&self, select: &mut Select, positions: Vec<usize>) {
        let groups = match &select.group_by {
            GroupByExpr::Expressions(groups, _) => groups.clone(),
            GroupByExpr::All(_) => Vec::new(),
        };
        if positions.is_empty() || has_wildcard(select) || (groups.is_empty() && !self.has_aggregate(select)) {
            return;
        }
        for position in positions {
            let Some(item) = position.checked_sub(1).and_then(|index| select.projection.get_mut(index)) else {
                continue;
            };
            let SelectItem::UnnamedExpr(expr) = &*item else { continue };
            let is_group = groups.iter().any(|group| group == expr || position_in(group) == Some(position));
            if !is_group && column_name(bare(expr)).is_none() && !self.is_aggregate(bare(expr)) {
                rename(item, position);
            }
        }
    }

    /// What the query calls a stored table, and its columns.
    fn stored_columns(&self, factor: &TableFactor) -> Option<(String, Vec<String>)> {
        let TableFactor::Table { name, alias, args: None, .. } = factor else { return None };
        let name = last_part(name).filter(|name| !self.common_tables.contains(name))?;
        let table = self.scope.find(&name)?;
        let label = match alias {
            Some(alias) if !alias.columns.is_empty() => return None,
            Some(alias) => lower(&alias.name),
            None => name,
        };
        Some((label, table.columns().iter().map(|column| column.name.to_lowercase()).collect()))
    }

    /// The names that the wildcards of a select list take, wherever in it they stand.
    fn starred(&self, select: &Select) -> Taken {
        let mut taken = Taken::default();
        let sources: Vec<&TableFactor> = select.from.iter().flat_map(factors).collect();
        for item in &select.projection {
            let (table, options) = match item {
                SelectItem::Wildcard(options) => (None, options),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    (last_part(name), options)
                }
                _ => continue,
            };
            if options.opt_exclude.is_none() && options.opt_except.is_none() {
                taken.has_all_columns |= table.is_none() || sources.len() == 1;
                taken.whole_tables.extend(table);
            }
        }
        for (table, columns) in sources.into_iter().filter_map(|source| self.stored_columns(source)) {
            if taken.has_all_columns || taken.whole_tables.contains(&table) {
                for column in columns {
                    taken.insert(column, vec![table.clone()]);
                }
            }
        }
        taken
    }
}

impl VisitorMut for Namer<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        self.common_tables.extend(tables.map(|table| lower(&table.alias.name)));
        name_later_operands(&mut query.body, false);
        if let SetExpr::Select(select) = &mut *query.body
            && let Some(OrderByKind::Expressions(terms)) = query.order_by.as_ref().map(|order| &order.kind)
        {
            self.name_sorted_items(select, terms.iter().filter_map(|term| position_in(&term.expr)).collect());
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        if select.projection.len() < 2 {
            return Continue(());
        }
        let mut taken = self.starred(select);
        for (position, item) in (1..).zip(&mut select.projection) {
            match Name::of(item) {
                Some(name) if taken.has(&name) => rename(item, position),
                Some(name) => taken.insert(name.text, name.tables),
                None => {}
            }
        }
        Continue(())
    }

    /// A lateral subquery may select a column of the outer query, which DataFusion would give another name.
    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        let TableFactor::Derived { lateral: true, subquery, .. } = factor else { return Continue(()) };
        let SetExpr::Select(select) = &mut *subquery.body else { return Continue(()) };
        let names: Vec<Option<Name>> = select.projection.iter().map(Name::of).collect();
        let mut uses = HashMap::<&str, usize>::new();
        for name in names.iter().flatten() {
            *uses.entry(&name.text).or_default() += 1;
        }
        for (item, name) in select.projection.iter_mut().zip(&names) {
            if name.as_ref().is_some_and(|name| uses[name.text.as_str()] == 1)
                && let SelectItem::UnnamedExpr(expr) = &*item
                && let Some(alias) = column_name(expr)
            {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: alias.clone() };
            }
        }
        Continue(())
    }
}
