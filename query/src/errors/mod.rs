//! Conversions between withy's errors and DataFusion's.
//!
//! An error that crosses between nodes keeps only its DataFusion variant and its text. So a withy
//! error is encoded as an `Execution` error whose text is a marker, the name of its [`Reason`] and
//! its message, and is decoded from that. Any other error gets its reason from its variant alone;
//! `wording` changes only what the user reads.

mod wording;

use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use withy_model::{EXPIRY_COLUMN, Error, Reason};

/// Starts the text of an error that [`to_datafusion`] encoded.
const MARK: &str = "withy-reason ";
/// The most columns that the error for an unknown one lists.
const LISTED_COLUMNS: usize = 24;

pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::Execution(format!("{MARK}{} {}", error.reason.name(), error.message))
}

/// The error for a query that was cut short, and may succeed if it runs again.
pub(crate) fn interrupted(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Reason::QueryInterrupted,
        format!("the query was interrupted: {cause}"),
    )
}

/// The inverse of [`to_datafusion`]. `None` if DataFusion itself made the error.
fn decode(text: &str) -> Option<Error> {
    let (reason, message) = text.strip_prefix(MARK)?.split_once(' ')?;
    Some(Error::new(Reason::from_name(reason)?, message))
}

pub(crate) fn from_datafusion(error: DataFusionError) -> Error {
    let root = error.find_root();
    let message = wording::plain(&root.message());
    match root {
        DataFusionError::Execution(text) => decode(text).unwrap_or_else(|| Error::invalid(message)),
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound {
                field,
                valid_fields,
            } => no_such_column(field, valid_fields),
            _ => Error::invalid(message),
        },
        DataFusionError::ArrowError(cause, _) => match &**cause {
            ArrowError::ArithmeticOverflow(_) => Error::new(
                Reason::Overflow,
                "overflow: a result is out of its type's range",
            ),
            ArrowError::DivideByZero => Error::invalid("division by zero"),
            _ => Error::invalid(message),
        },
        DataFusionError::ResourcesExhausted(_) => Error::limit(format!(
            "the query needs more than a node can give it: {message}. Narrow it, run fewer at \
             once, or raise --memory"
        )),
        DataFusionError::NotImplemented(_) => Error::invalid(format!("not supported: {message}")),
        DataFusionError::Internal(text) => Error::internal(text),
        DataFusionError::IoError(_) | DataFusionError::ExecutionJoin(_) => Error::internal(message),
        _ => Error::invalid(message),
    }
}

fn no_such_column(wanted: &Column, present: &[Column]) -> Error {
    let mut names: Vec<_> = present.iter().map(Column::flat_name).collect();
    if names.len() > LISTED_COLUMNS {
        names.truncate(LISTED_COLUMNS);
        names.push("and more".to_owned());
    }
    let mut message = format!("there is no column {}", wanted.flat_name());
    if wanted.name == EXPIRY_COLUMN {
        message += ": a table lacks it if no row of it has ever had a time to live, and a subquery \
                    if it does not select it by name";
    }
    if !names.is_empty() {
        message += &format!("; the columns there are {}", names.join(", "));
    }
    Error::new(Reason::ColumnNotFound, wording::plain(&message))
}

pub(crate) fn from_arrow(error: ArrowError) -> Error {
    from_datafusion(error.into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_reason_survives_being_wrapped() {
        let error = Error::new(Reason::SnapshotExpired, "it ran out");
        let wrapped =
            DataFusionError::Shared(Arc::new(to_datafusion(error.clone()).context("in a stage")));
        assert_eq!(from_datafusion(wrapped), error);
    }
}
