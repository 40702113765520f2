//! Errors as PostgreSQL reports them: with a SQLSTATE, and the constraint or the place at fault.

use std::io;
use std::sync::LazyLock;

use regex::Regex;
use withy_model::{Error, Field, Reason};
use withy_query::sessions::key_name;

pub(crate) type Outcome<T> = Result<T, Failure>;

pub(crate) const FEATURE_NOT_SUPPORTED: &str = "0A000";
pub(crate) const SYNTAX_ERROR: &str = "42601";
pub(crate) const UNDEFINED_TABLE: &str = "42P01";
pub(crate) const UNDEFINED_COLUMN: &str = "42703";
pub(crate) const UNDEFINED_FUNCTION: &str = "42883";
pub(crate) const UNDEFINED_OBJECT: &str = "42704";
pub(crate) const INVALID_TEXT: &str = "22P02";
pub(crate) const OUT_OF_RANGE: &str = "22003";
pub(crate) const INVALID_PARAMETER_VALUE: &str = "22023";
pub(crate) const LIMIT_EXCEEDED: &str = "54000";
pub(crate) const COMPLETION_UNKNOWN: &str = "40003";
pub(crate) const QUERY_CANCELED: &str = "57014";

/// The tags of an error's fields.
pub(crate) const POSITION: u8 = b'P';
pub(crate) const CONTEXT: u8 = b'W';
pub(crate) const ROUTINE: u8 = b'R';
const CONSTRAINT: u8 = b'n';
const COLUMN: u8 = b'c';
const TABLE: u8 = b't';

/// withy's reasons are coarser than SQLSTATEs, so its messages tell the rest. The first line that
/// matches counts.
const REFINEMENTS: &[(Reason, &str, &str)] = &[
    (Reason::InvalidArgument, "^syntax error", SYNTAX_ERROR),
    (Reason::InvalidArgument, "^division by zero", "22012"),
    (
        Reason::InvalidArgument,
        "^there is no function",
        UNDEFINED_FUNCTION,
    ),
    (Reason::InvalidArgument, "^there is no savepoint", "3B001"),
    (Reason::InvalidArgument, "^a savepoint needs", "25P01"),
    (Reason::InvalidArgument, "^a read-only transaction", "25006"),
    (Reason::InvalidArgument, "cannot be rolled back", "25001"),
    (
        Reason::InvalidArgument,
        "is not a valid (date|timestamp)",
        "22007",
    ),
    (
        Reason::InvalidArgument,
        "is not a valid|cannot be read as",
        INVALID_TEXT,
    ),
    (
        Reason::InvalidArgument,
        "(?i)(cannot be|must not be|is never) null",
        "23502",
    ),
    (Reason::InvalidArgument, "characters, too many for", "22001"),
    (Reason::InvalidArgument, "(?i)ambiguous", "42702"),
    (Reason::InvalidArgument, "GROUP BY", "42803"),
    (
        Reason::InvalidArgument,
        "not supported",
        FEATURE_NOT_SUPPORTED,
    ),
    (Reason::AlreadyExists, "a column", "42701"),
    (Reason::Refused, " needs (the column|table|view) ", "2BP01"),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub sqlstate: &'static str,
    pub message: String,
    /// Whether it ends the connection.
    pub is_fatal: bool,
    /// Each with its tag in the protocol.
    pub fields: Vec<(u8, String)>,
}

impl Failure {
    pub fn new(sqlstate: &'static str, message: impl Into<String>) -> Self {
        Self {
            sqlstate,
            message: message.into(),
            is_fatal: false,
            fields: Vec::new(),
        }
    }

    pub fn unsupported(what: impl std::fmt::Display) -> Self {
        Self::new(FEATURE_NOT_SUPPORTED, format!("{what} is not supported"))
    }

    /// The client has broken the protocol.
    pub fn violation(message: impl Into<String>) -> Self {
        Self::new("08P01", message)
    }

    pub fn fatal(self) -> Self {
        Self {
            is_fatal: true,
            ..self
        }
    }

    pub fn with(mut self, tag: u8, value: impl ToString) -> Self {
        self.fields.push((tag, value.to_string()));
        self
    }

    /// The name that the statement has and nothing else does, if that is what is wrong.
    pub fn missing_name(&self) -> Option<&str> {
        static NAME: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"no (?:table|column|function) "?([^\s;"]+)"#));
        first_group(&NAME, &self.message)
    }

    /// The line and the column of a syntax error.
    pub fn location(&self) -> Option<(usize, usize)> {
        let (_, place) = self.message.rsplit_once(" at Line: ")?;
        let (line, column) = place.split_once(", Column: ")?;
        line.parse().ok().zip(column.parse().ok())
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns here are valid")
}

fn first_group<'a>(pattern: &Regex, text: &'a str) -> Option<&'a str> {
    Some(
        pattern
            .captures(text)?
            .iter()
            .skip(1)
            .flatten()
            .next()?
            .as_str(),
    )
}

fn sqlstate_of(error: &Error) -> &'static str {
    use Reason::*;
    static PATTERNS: LazyLock<Vec<Regex>> =
        LazyLock::new(|| REFINEMENTS.iter().map(|it| pattern(it.1)).collect());
    let mut refinements = REFINEMENTS.iter().zip(PATTERNS.iter());
    if let Some((found, _)) =
        refinements.find(|(it, words)| it.0 == error.reason && words.is_match(&error.message))
    {
        return found.2;
    }
    match error.reason {
        UniqueViolation => "23505",
        CheckViolation => "23514",
        TransactionFailed => "25P02",
        TableNotFound => UNDEFINED_TABLE,
        ColumnNotFound => UNDEFINED_COLUMN,
        IndexNotFound => UNDEFINED_OBJECT,
        AlreadyExists => "42P07",
        Overflow => OUT_OF_RANGE,
        InvalidArgument => "42000",
        LimitExceeded => LIMIT_EXCEEDED,
        Unauthenticated => "28P01",
        PermissionDenied => "42501",
        // Nothing is written, and another try may succeed.
        SerializationFailure | Contended | SnapshotExpired | QueryInterrupted | TableChanged
        | StaleRoute => "40001",
        OutcomeUnknown => COMPLETION_UNKNOWN,
        NoMajority | Unreachable => "57P03",
        Overloaded => "53000",
        DiskFull => "53100",
        Refused | IndexNotReady => "55000",
        LockHeld => "55P03",
        QueryCancelled => QUERY_CANCELED,
        _ => "XX000",
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let failure = Self::new(sqlstate_of(&error), &error.message);
        let named = |field| error.field(field).map(str::to_owned);
        let key = || named(Field::Table).filter(|_| error.reason == Reason::UniqueViolation);
        let constraint = named(Field::Index)
            .or_else(|| named(Field::Check))
            .or_else(|| key().map(|it| key_name(&it)));
        let fields = [
            (TABLE, named(Field::Table)),
            (CONSTRAINT, constraint),
            (COLUMN, named(Field::Column)),
        ];
        Self {
            fields: Vec::from_iter(
                fields
                    .into_iter()
                    .filter_map(|(tag, name)| Some((tag, name?))),
            ),
            ..failure
        }
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::new("08006", cause.to_string()).fatal()
    }
}
