//! A piece of SQL, as withy and as PostgreSQL are given it.

/// The two differ only where PostgreSQL lacks a form, or where docs/sql.md names a difference.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spelling {
    pub withy: String,
    pub postgres: String,
}

impl Spelling {
    pub fn is_empty(&self) -> bool {
        self.withy.is_empty()
    }

    pub fn bracketed(self) -> Self {
        Self::filled("({})", &[self])
    }

    /// Only PostgreSQL gets the text around it.
    pub fn within(self, before: &str, after: &str) -> Self {
        Self {
            postgres: format!("{before}{}{after}", self.postgres),
            ..self
        }
    }

    pub fn joined(parts: &[Self], separator: &str) -> Self {
        let side =
            |text: fn(&Self) -> &str| parts.iter().map(text).collect::<Vec<_>>().join(separator);
        Self {
            withy: side(|part| &part.withy),
            postgres: side(|part| &part.postgres),
        }
    }

    /// Puts `parts` in place of each `{}`.
    pub fn filled(template: &str, parts: &[Self]) -> Self {
        let mut pieces = Vec::new();
        for (place, text) in template.split("{}").enumerate() {
            pieces.push(text.into());
            pieces.extend(parts.get(place).cloned());
        }
        Self::joined(&pieces, "")
    }
}

impl From<&str> for Spelling {
    fn from(text: &str) -> Self {
        Self {
            withy: text.to_owned(),
            postgres: text.to_owned(),
        }
    }
}

impl From<String> for Spelling {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<&Self> for Spelling {
    fn from(other: &Self) -> Self {
        other.clone()
    }
}

/// As `format!`, for both spellings at once.
macro_rules! sql {
    ($template:expr $(, $part:expr)* $(,)?) => {
        Spelling::filled($template, &[$(Spelling::from($part)),*])
    };
}
pub(super) use sql;
