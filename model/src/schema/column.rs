//! Column definitions: a name, a type, constraints and a default.
//!
//! `varchar(n)` is a text column whose values have at most `n` characters. The limit belongs to the
//! column and not to its type, so such values are stored, compared and sent as any text is. A
//! character is a Unicode code point, as in PostgreSQL. PostgreSQL cuts off excess that is all
//! spaces, but here it is refused too: clients route a row by its key as they spelled it, so a node
//! must not change that.

use super::{Filter, check, filter};
use crate::{Error, Feature, Result, Type, Value, excerpt, levels, limits};

/// The generated key of a round-robin table.
pub const ID_COLUMN: &str = "_id";

/// The definition of one column.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// For text: the most characters that a stored value may have. It is the `n` of `varchar(n)`.
    pub max_chars: Option<u32>,
    pub not_null: bool,
    pub default: Option<ColumnDefault>,
    /// Set by the cluster on a column that was added after its table was created.
    pub added: Option<Added>,
}

/// What a put that leaves a column out stores there.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnDefault {
    Constant(Value),
    Now,
    Uuid,
}

/// When a column was added. Adding one rewrites no rows: those that were stored under a version of
/// the table before `version` read `fill` in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Added {
    pub version: u32,
    pub fill: Value,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            max_chars: None,
            not_null: false,
            default: None,
            added: None,
        }
    }

    /// A column whose type is given by name: that of a [`Type`], or `varchar(n)`.
    pub fn declare(name: impl Into<String>, type_name: &str) -> Result<Self> {
        let spelled = type_name.trim().to_ascii_lowercase();
        let size = spelled
            .strip_prefix("varchar")
            .and_then(|rest| rest.trim_start().strip_prefix('(')?.strip_suffix(')'));
        let Some(size) = size else {
            return Ok(Self::new(name, type_name.parse()?));
        };
        let mut column = Self::new(name, Type::Text);
        column.max_chars = Some(size.trim().parse().map_err(|_| bad_size())?);
        column.check_max_chars()?;
        Ok(column)
    }

    /// The inverse of [`Self::declare`].
    pub fn type_name(&self) -> String {
        self.max_chars.map_or_else(
            || self.ty.to_string(),
            |max_chars| format!("varchar({max_chars})"),
        )
    }

    /// Converts a value to this column's type.
    pub fn coerce(&self, value: Value) -> Result<Value> {
        value.coerce(self.ty).map_err(|error| self.blame(error))
    }

    /// Converts a value that is to be stored in this column, and enforces `not null` and
    /// `varchar(n)`.
    pub fn admit(&self, value: Value) -> Result<Value> {
        let value = self.admit_any_length(value)?;
        self.check_length(&value)
            .map_err(|error| self.blame(error))?;
        Ok(value)
    }

    /// Converts a value that is looked for, or that bounds a range. One that is too long to store
    /// just matches no row.
    pub(super) fn admit_any_length(&self, value: Value) -> Result<Value> {
        match self.coerce(value)? {
            Value::Null if self.not_null => Err(Error::invalid(format!(
                "column {} cannot be null",
                self.name
            ))),
            value => Ok(value),
        }
    }

    /// Refuses text that is too long to be stored here. The error does not name the column.
    pub fn check_length(&self, value: &Value) -> Result<()> {
        let Some(max_chars) = self.max_chars else {
            return Ok(());
        };
        let Value::Text(text) = value else {
            return Ok(());
        };
        let chars = text.chars().count();
        if chars <= max_chars as usize {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{} has {chars} characters, too many for varchar({max_chars})",
            excerpt(text)
        )))
    }

    /// The filter that passes the same cells as `filter`, and whose value has this column's type.
    pub fn normalize(&self, filter: Filter) -> Result<Filter> {
        filter::normalize(self, filter)
    }

    /// Of the features that the column uses, the one of the highest level. `None` if level 1 has
    /// them all.
    pub fn newest_feature(&self) -> Option<Feature> {
        if self.max_chars.is_some() {
            return Some(levels::MAX_CHARS);
        }
        let Some(ColumnDefault::Constant(default)) = &self.default else {
            return None;
        };
        let default = self.coerce(default.clone()).ok()?;
        default.is_json_null().then_some(levels::JSON_NULL)
    }

    /// Names this column in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.context(format_args!("column {}", self.name))
    }

    /// Checks the definition, and converts a constant default to the column's type. A default of
    /// NULL is dropped.
    pub(super) fn check(&mut self) -> Result<()> {
        check::name("column", &self.name)?;
        let is_own_name = |reserved: &str| reserved.eq_ignore_ascii_case(&self.name);
        if is_own_name(ID_COLUMN) || is_own_name("_version") {
            return Err(Error::invalid(format!(
                "the column name {} is reserved; choose another",
                self.name
            )));
        }
        self.check_max_chars().map_err(|error| self.blame(error))?;
        self.default = match self.default.take() {
            Some(ColumnDefault::Constant(value)) => match self.admit(value)? {
                Value::Null => None,
                value if value.size_bytes() > limits::DEFAULT_BYTES => {
                    return Err(self.blame(Error::limit("the default is over the limit of 1 KiB")));
                }
                value => Some(ColumnDefault::Constant(value)),
            },
            Some(ColumnDefault::Now) if !matches!(self.ty, Type::Timestamp | Type::Date) => {
                return Err(self.blame(Error::invalid("now() needs a timestamp or a date")));
            }
            Some(ColumnDefault::Uuid) if self.ty != Type::Uuid => {
                return Err(self.blame(Error::invalid("uuid() needs the type uuid")));
            }
            default => default,
        };
        Ok(())
    }

    fn check_max_chars(&self) -> Result<()> {
        match self.max_chars {
            Some(_) if self.ty != Type::Text => Err(Error::invalid(
                "only text can have a limit on its characters",
            )),
            None | Some(1..=limits::VARCHAR_CHARS) => Ok(()),
            Some(_) => Err(bad_size()),
        }
    }
}

fn bad_size() -> Error {
    Error::invalid(format!(
        "varchar(n) needs a number of characters from 1 to {}",
        limits::VARCHAR_CHARS
    ))
}
