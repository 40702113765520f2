//! Checks a file's rows against the table's indexes, as far as the file alone can show: that no
//! indexed values are too large, and that no two rows share those of a unique index.

use std::borrow::Cow;

use withy_model::{Error, Index, Reason, Result, Table, Value, excerpt};

use super::duplicates::Duplicate;
use super::rows::RowReader;
use super::source::Source;

/// The current row's values for an index. `None` if it has none, or if the file does not decide them all.
fn term<'r>(reader: &'r RowReader<'_>, index: &Index) -> Result<Option<Vec<Cow<'r, Value>>>> {
    if index
        .inputs()
        .iter()
        .any(|&it| reader.final_value(it).is_none())
    {
        return Ok(None);
    }
    let term = index.term_of(|position| reader.final_value(position).unwrap_or(&Value::Null));
    term.map_err(|error| error.context(format_args!("line {}", reader.line())))
}

/// What the current row claims in unique indexes: for each, its id and the encoded values. Fails if
/// the row's values for any index are over the limit.
pub(super) fn unique_terms<'t>(
    reader: &RowReader<'_>,
    table: &'t Table,
) -> Result<Vec<(&'t Index, Vec<u8>)>> {
    let mut claims = Vec::new();
    for index in table.indexes() {
        let Some(values) = term(reader, index)? else {
            continue;
        };
        let name = &index.spec().name;
        let blame = |error: Error| error.context(format!("line {}, index {name}", reader.line()));
        let mut encoded = Index::encode_term(values.iter().map(|it| &**it)).map_err(blame)?;
        // NULL equals nothing, so any number of rows may have it.
        if index.spec().unique && !values.iter().any(|value| value.is_null()) {
            encoded.extend(index.id().0.to_be_bytes());
            claims.push((index, encoded));
        }
    }
    Ok(claims)
}

/// The error for two rows with the same values in a unique index. Only a hash of those was kept, so
/// the file is read again up to the later line.
pub(super) fn explain_duplicate(
    source: &Source,
    table: &Table,
    duplicate: Duplicate,
) -> Result<Error> {
    let Duplicate {
        line,
        earlier_line,
        count,
    } = duplicate;
    let mut reader = RowReader::open(source, table)?;
    reader.skip_to(earlier_line)?;
    let earlier = unique_terms(&reader, table)?;
    reader.skip_to(line)?;
    let mut later = unique_terms(&reader, table)?.into_iter();
    let (index, _) = later
        .find(|(_, term)| earlier.iter().any(|(_, other)| other == term))
        .ok_or_else(|| Error::invalid("the file changed while it was being checked"))?;
    let values = term(&reader, index)?.unwrap_or_default();
    let values: Vec<_> = values.iter().map(|it| excerpt(&it.to_string())).collect();
    let spec = index.spec();
    let message = format!(
        "index {} is unique, but line {line} repeats ({}) = ({}) of line {earlier_line} (repeats \
         in all: {count})",
        spec.name,
        spec.columns.join(", "),
        values.join(", ")
    );
    Ok(Error::new(Reason::UniqueViolation, message))
}
