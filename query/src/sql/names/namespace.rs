//! The namespace of a FROM clause: the relations and columns that its query can name. All names in
//! it are in lower case.

use datafusion::sql::sqlparser::ast::{Expr, Value};
use withy_model::{EXPIRY_COLUMN, Error, Result, Type};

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
    /// Whether the last column is the hidden `_expires`, which no wildcard stands for.
    pub has_expiry: bool,
    /// Whether the first column is an `_id` that no wildcard stands for.
    pub hides_id: bool,
    /// What its own name stands for, if it is a function that gives one column.
    pub value: Option<Expr>,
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

    /// The same, with its name standing for its first column.
    pub fn scalar(self) -> Self {
        let first = self.columns.iter().flatten().next();
        Self {
            value: first.map(|name| qualified(&self.qualifier, name)),
            ..self
        }
    }

    /// What `t.*` stands for.
    pub fn star(&self) -> Vec<Column> {
        let column = |name: &String| Column {
            name: without_suffix(name).to_owned(),
            expr: qualified(&self.qualifier, name),
            is_merged: false,
        };
        let mut columns: Vec<Column> = self.columns.iter().flatten().map(column).collect();
        if self.has_expiry {
            columns.pop();
        }
        if self.hides_id {
            columns.remove(0);
        }
        columns
    }

    /// Refuses a `construct` that is left to DataFusion, which would include the hidden `_expires`.
    pub fn check_no_expiry(&self, construct: &str) -> Result<()> {
        if !self.has_expiry {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{construct} cannot leave out {}.{EXPIRY_COLUMN}; select that table's columns in a \
             subquery",
            self.qualifier
        )))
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

    /// The expression that must replace a bare `name`, if that names just one column, a merged one, or else a
    /// function of one column.
    pub fn merged(&self, name: &str) -> Option<&Expr> {
        let merged = self.only(name).filter(|column| column.is_merged);
        let is_column = || self.relations.iter().any(|relation| relation.has(name));
        let scalar = || self.relation(name).filter(|_| !is_column())?.value.as_ref();
        merged.map(|column| &column.expr).or_else(scalar)
    }

    /// The column of this name, unless there is none or more than one.
    pub fn only(&self, name: &str) -> Option<&Column> {
        let mut found = self.star.iter().filter(|column| column.name == name);
        let first = found.next()?;
        found.next().is_none().then_some(first)
    }

    /// What `name` means in USING: the only column of that name, which may be a hidden `_expires`.
    pub fn join_column(&self, name: &str) -> Option<Expr> {
        if name != EXPIRY_COLUMN || self.star.iter().any(|column| column.name == name) {
            return self.only(name).map(|column| column.expr.clone());
        }
        let mut owners = self.relations.iter().filter(|it| it.has_expiry);
        let owner = owners.next()?;
        let is_only = owners.next().is_none();
        is_only.then(|| qualified(&owner.qualifier, name))
    }

    /// [`Relation::check_no_expiry`] for every relation.
    pub fn check_no_expiry(&self, construct: &str) -> Result<()> {
        let mut relations = self.relations.iter();
        relations.try_for_each(|relation| relation.check_no_expiry(construct))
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

#[cfg(test)]
mod tests {
    use super::*;

    fn table(qualifier: &str, has_expiry: bool) -> Namespace {
        let columns = vec!["id".to_owned(), EXPIRY_COLUMN.to_owned()];
        Namespace::of(Relation {
            has_expiry,
            ..Relation::new(qualifier.to_owned(), Some(columns))
        })
    }

    #[test]
    fn the_hidden_expiry_can_be_named_but_is_in_no_wildcard() {
        let mut namespace = table("t", true);
        assert_eq!(namespace.star.len(), 1);
        assert!(namespace.has(EXPIRY_COLUMN));
        assert!(namespace.check_no_expiry("*").is_err());
        assert_eq!(
            namespace.join_column(EXPIRY_COLUMN),
            Some(qualified("t", EXPIRY_COLUMN))
        );
        namespace.extend(table("u", true));
        assert_eq!(namespace.join_column(EXPIRY_COLUMN), None);
    }

    #[test]
    fn a_declared_column_of_that_name_is_in_the_wildcard() {
        let namespace = table("t", false);
        assert_eq!(namespace.star.len(), 2);
        assert!(namespace.check_no_expiry("*").is_ok());
    }
}
