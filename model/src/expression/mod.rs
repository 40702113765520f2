//! Stored expressions: the part of SQL in which a table's definition computes on a row.
//!
//! Clients and replicas of different releases evaluate the same expression on the same row, and
//! must agree. So a result depends on nothing but the row: no clock, locale, or Unicode table that could change. What
//! was accepted once is accepted by every later release, with the same results. They are those of
//! PostgreSQL with the C collation, the zone UTC and 64-bit integers, and all that could differ is
//! refused when the expression is defined.
//!
//! Text becomes `tokens`, the `parser` makes a tree of those, and the `binder` looks up its columns
//! and checks its types. That gives a `node`, which evaluates to a `datum`.

mod arithmetic;
mod binder;
mod datum;
mod exact;
mod function;
mod json;
mod kind;
mod like;
mod node;
mod parser;
mod rename;
mod syntax;
mod tokens;

use std::sync::Arc;

use self::binder::Binder;
use self::kind::Kind;
pub(crate) use self::node::Cells;
use self::node::Node;
pub(crate) use self::rename::rename_column;
use self::syntax::Syntax;
use crate::{Error, Result, Type, Value, limits};

/// Gives the position and the type of the column with a name.
pub(crate) type FindColumn<'a> = &'a dyn Fn(&str) -> Result<(usize, Type)>;

/// An expression that was checked against a table.
#[derive(Clone, Debug)]
pub(crate) struct Expression {
    text: String,
    syntax: Arc<Syntax>,
    root: Node,
    /// The positions of the columns that it names, in order and without repeats.
    columns: Vec<usize>,
}

impl Expression {
    /// Reads an expression of the type `bool`.
    pub fn condition(text: &str, find: FindColumn<'_>) -> Result<Self> {
        let syntax = parse(text)?;
        let mut binder = Binder::new(find);
        let root = binder.bind_as(&syntax, Kind::Bool, "a condition")?;
        Ok(Self::new(text, syntax, root, binder))
    }

    /// Reads an expression whose values an index can store, and returns their type too.
    pub fn term(text: &str, find: FindColumn<'_>) -> Result<(Self, Type)> {
        let syntax = parse(text)?;
        let mut binder = Binder::new(find);
        let (root, kind) = binder.bind_value(&syntax)?;
        Ok((Self::new(text, syntax, root, binder), kind.stored()?))
    }

    fn new(text: &str, syntax: Syntax, root: Node, binder: Binder<'_>) -> Self {
        Self {
            text: text.to_owned(),
            syntax: Arc::new(syntax),
            root,
            columns: binder.into_columns(),
        }
    }

    /// The name of the column that `text` is, perhaps in parentheses.
    pub fn only_column(text: &str) -> Option<String> {
        if let Ok(Syntax::Column(name)) = parse(text) {
            Some(name)
        } else {
            None
        }
    }

    /// Whether `text` is the same expression, but for space, parentheses and letter case.
    pub fn is_spelled(&self, text: &str) -> bool {
        parse(text).is_ok_and(|other| other == *self.syntax)
    }

    /// Its value for a row. `ty` is what [`Self::term`] gave.
    pub fn value(&self, cells: Cells<'_, '_>, ty: Type) -> Result<Value> {
        self.root.evaluate(cells)?.into_value(ty)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// Whether the condition holds of a row. `None` is NULL.
    pub fn test(&self, cells: Cells<'_, '_>) -> Result<Option<bool>> {
        self.root.test(cells)
    }
}

fn parse(text: &str) -> Result<Syntax> {
    if text.len() > limits::EXPRESSION_BYTES {
        return Err(Error::limit(format!(
            "the expression is {} bytes, over the limit of 4 KiB",
            text.len()
        )));
    }
    parser::parse(text)
}

/// The tree follows from the text, and a NaN in it would not equal itself.
impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.columns == other.columns
    }
}

/// The refusal of something that SQL has and stored expressions lack.
pub(crate) fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what} is not supported in a stored expression"))
}
