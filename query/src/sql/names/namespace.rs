//! The namespace of a FROM clause: the relations and columns that its query can name. All names in
//! it are in lower case.

use datafusion::sql::sqlparser::ast::{Expr, Value};
use withy_model::Type;

use super::PRIME;
use super::syntax::{fold_case, qualified};

/// The names of a relation's columns, or `None` if they are not known.
pub(super) type ColumnNames = Option<Vec<String>>;

/// An item of FROM: a table, a subquery or a function.
#[derive(Clone, Default)]
pub(super) struct Relation {
    /// The alias, or else the table's name.
    pub qualifier: String,
    pub columns: ColumnNames,
    /// The columns of the primary key. Empty unless it is a stored table with one.
    pub key: Vec<String>,
    /// The type of each column. Empty unless it is a stored table.
    pub types: Vec<Type>,
}

/// A column that `*` stands for.
#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    pub expr: Expr,
    /// Whether DataFusion would not find it by its bare name, as with a column of USING.
    pub is_merged: bool,
}

/// The column that a reference resolves to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ColumnId {
    /// Empty if the column must belong to a relation whose columns are not known.
    pub qualifier: String,
    pub name: String,
}

/// The relations and columns that a FROM clause, or a part of one, makes visible.
#[derive(Clone, Default)]
pub(super) struct Namespace {
    pub relations: Vec<Relation>,
    /// What `*` stands for, as far as it is known.
    pub star: Vec<Column>,
}

/// A column's name without the suffix that tells apart columns of one name in a subquery.
fn without_suffix(name: &str) -> &str {
    match name.rsplit_once(PRIME) {
        Some((sql_name, suffix)) if suffix.parse::<usize>().is_ok() => sql_name,
        _ => name,
    }
}

impl Relation {
    /// A relation with no known key or types.
    pub fn new(qualifier: String, columns: ColumnNames) -> Self {
        Self {
            qualifier,
            columns,
            ..Self::default()
        }
    }

    /// What `t.*` stands for.
    pub fn star(&self) -> Vec<Column> {
        let column = |name: &String| Column {
            name: without_suffix(name).to_owned(),
            expr: qualified(&self.qualifier, name),
            is_merged: false,
        };
        self.columns.iter().flatten().map(column).collect()
    }

    fn has(&self, name: &str) -> bool {
        self.columns.iter().flatten().any(|column| column == name)
    }
}

impl Namespace {
    pub fn of(relation: Relation) -> Self {
        Self {
            star: relation.star(),
            relations: vec![relation],
        }
    }

    /// Whether the columns of every relation are known.
    pub fn is_known(&self) -> bool {
        self.relations
            .iter()
            .all(|relation| relation.columns.is_some())
    }

    pub fn extend(&mut self, other: Self) {
        self.relations.extend(other.relations);
        self.star.extend(other.star);
    }

    pub fn relation(&self, qualifier: &str) -> Option<&Relation> {
        self.relations
            .iter()
            .find(|relation| relation.qualifier == qualifier)
    }

    pub fn has_table(&self, qualifier: &str) -> bool {
        self.relation(qualifier).is_some()
    }

    pub fn has(&self, name: &str) -> bool {
        self.relations.iter().any(|relation| relation.has(name)) || self.merged(name).is_some()
    }

    pub fn may_have(&self, name: &str) -> bool {
        self.has(name) || !self.is_known()
    }

    pub fn has_merged_column(&self) -> bool {
        self.star.iter().any(|column| column.is_merged)
    }

    /// The expression that must replace a bare `name`, if that names just one column, a merged one.
    pub fn merged(&self, name: &str) -> Option<&Expr> {
        self.only(name)
            .filter(|column| column.is_merged)
            .map(|column| &column.expr)
    }

    /// The column of this name, unless there is none or more than one.
    pub fn only(&self, name: &str) -> Option<&Column> {
        let mut found = self.star.iter().filter(|column| column.name == name);
        let first = found.next()?;
        found.next().is_none().then_some(first)
    }

    /// Resolves `expr`, if it is a reference to a column of this namespace.
    pub fn column(&self, expr: &Expr) -> Option<ColumnId> {
        match expr {
            Expr::Identifier(name) => {
                let name = fold_case(name);
                let qualifier = match self.relations.iter().find(|relation| relation.has(&name)) {
                    Some(owner) => owner.qualifier.clone(),
                    None if self.is_known() => return None,
                    None => String::new(),
                };
                Some(ColumnId { qualifier, name })
            }
            Expr::CompoundIdentifier(parts) => {
                let [.., qualifier, name] = &parts[..] else {
                    return None;
                };
                let column = ColumnId {
                    qualifier: fold_case(qualifier),
                    name: fold_case(name),
                };
                self.has_table(&column.qualifier).then_some(column)
            }
            _ => None,
        }
    }

    /// The type of `expr`, if it is a column of a stored table.
    pub fn type_of(&self, expr: &Expr) -> Option<Type> {
        let column = self.column(expr)?;
        let relation = self.relation(&column.qualifier)?;
        let names = relation.columns.as_ref()?;
        let index = names.iter().position(|name| *name == column.name)?;
        relation.types.get(index).copied()
    }

    /// An expression that is NULL in just those rows where an outer join found no row of a table.
    pub fn presence_marker(&self, qualifier: &str) -> Option<Expr> {
        let relation = self.relation(qualifier)?;
        if self.relations.len() == 1 {
            return Some(Expr::value(Value::Boolean(true)));
        }
        Some(qualified(qualifier, relation.key.first()?))
    }

    /// Whether an unexpanded wildcard may stand for this column too.
    pub fn may_be_in_wildcard(&self, column: &ColumnId) -> bool {
        self.relations
            .iter()
            .all(|relation| relation.qualifier != column.qualifier || relation.columns.is_none())
    }
}
