//! `varchar(n)`: a text column whose values have at most `n` characters.
//!
//! The limit belongs to the column and not to its type, so such values are stored, compared and sent as any text is. A
//! character is a Unicode code point, as in PostgreSQL. PostgreSQL cuts off excess that is all spaces, but here it is
//! refused too: clients route a row by its key as they spelled it, so a node must not change that.

use crate::{Column, Error, Result, Type, Value, excerpt, limits};

impl Column {
    /// A column whose type is given by name: that of a [`Type`], or `varchar(n)`.
    pub fn declare(name: impl Into<String>, type_name: &str) -> Result<Self> {
        let spelled = type_name.trim().to_ascii_lowercase();
        let size = spelled.strip_prefix("varchar").and_then(|it| it.trim_start().strip_prefix('(')?.strip_suffix(')'));
        let Some(size) = size else { return Ok(Self::new(name, type_name.parse()?)) };
        let mut column = Self::new(name, Type::Text);
        column.max_chars = Some(size.trim().parse().map_err(|_| bad_size())?);
        column.check_max_chars()?;
        Ok(column)
    }

    /// The inverse of [`Self::declare`].
    pub fn type_name(&self) -> String {
        self.max_chars.map_or_else(|| self.ty.to_string(), |max_chars| format!("varchar({max_chars})"))
    }

    /// Refuses text that is too long to be stored here. The error does not name the column.
    pub fn check_length(&self, value: &Value) -> Result<()> {
        let (Some(max_chars), Value::Text(text)) = (self.max_chars, value) else { return Ok(()) };
        let chars = text.chars().count();
        if chars <= max_chars as usize {
            return Ok(());
        }
        Err(Error::invalid(format!("{} has {chars} characters, too many for varchar({max_chars})", excerpt(text))))
    }

    pub(crate) fn check_max_chars(&self) -> Result<()> {
        match self.max_chars {
            Some(_) if self.ty != Type::Text => Err(Error::invalid("only text can have a limit on its characters")),
            None | Some(1..=limits::VARCHAR_CHARS) => Ok(()),
            Some(_) => Err(bad_size()),
        }
    }
}

fn bad_size() -> Error {
    Error::invalid(format!("varchar(n) needs a number of characters from 1 to {}", limits::VARCHAR_CHARS))
}
