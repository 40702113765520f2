//! The rules that turn a column's profile into its type, or into a refusal that names the flag to
//! pass.

use withy_model::{Error, Result, Type, Value, excerpt, limits, quote_name};

use super::kind::{DATES, Kind, NUMBERS};
use super::profile::{Example, Profile};
use crate::values::number::{Separators, advise_on_non_number};
use crate::values::{date_hints, dates};

/// The most decimal places that a currency has. A spreadsheet drops the zeros at the end of a
/// price, so numbers whose places differ are still taken for exact amounts if none has more than
/// this. With more, they are taken for measurements.
const AMOUNT_PLACES: usize = 4;

/// The type of the column called `name`. If a column that looks like something else becomes text,
/// `notices` gets the reason.
pub(crate) fn choose_type(
    profile: &Profile,
    name: &str,
    is_key: bool,
    notices: &mut Vec<String>,
) -> Result<Type> {
    let ty = type_by_meaning(profile, name, notices)?;
    if is_key
        && (ty.is_number() || matches!(ty, Type::Bool | Type::Uuid))
        && let Some(example) = &profile.respelled
    {
        notices.push(format!(
            "column {name} is text, because it is part of the key and as {ty} its cells would not \
             all keep their spelling (see {}); to change them, pass {}",
            example.cite(),
            columns_flag(name, ty)
        ));
        return Ok(Type::Text);
    }
    if ty == Type::Float
        && let Some(example) = &profile.code_like
    {
        notices.push(format!(
            "column {name} is float, so {} is a number with an exponent; if it is a code, import \
             with {}",
            example.cite(),
            columns_flag(name, Type::Text)
        ));
    }
    Ok(ty)
}

/// The type in which every cell keeps its meaning, though perhaps not its spelling.
fn type_by_meaning(profile: &Profile, name: &str, notices: &mut Vec<String>) -> Result<Type> {
    if profile.first(Kind::Nested).is_some() {
        return Ok(Type::Json);
    }
    if let Some(ty) = profile.formatted
        && profile.unformatted.is_none()
    {
        let has_times = profile.first(Kind::Timestamp).is_some();
        return Ok(if has_times { Type::Timestamp } else { ty });
    }
    // The first rule also makes a column with no values text.
    let rules: [(&[Kind], Type); 5] = [
        (&[Kind::NonFinite, Kind::QuotedNumber], Type::Text),
        (&[Kind::Bool], Type::Bool),
        (&[Kind::Uuid], Type::Uuid),
        (&[Kind::Date], Type::Date),
        (&[Kind::Date, Kind::Timestamp], Type::Timestamp),
    ];
    for (kinds, ty) in rules {
        if profile.has_only(kinds) {
            return Ok(ty);
        }
    }
    if profile.has_only(&NUMBERS) {
        check_separators(profile, name)?;
        return Ok(number_type(profile, name, notices));
    }
    if profile.has_only(&DATES)
        && let Some(example) = profile.first(Kind::NonIsoDate)
    {
        return Err(refuse_dates(profile, name, example));
    }
    notices.extend(explain_text(profile, name));
    Ok(Type::Text)
}

/// Refuses numbers with separators that no flag accounts for. A cell with only one reading decides
/// the advice for those that have two.
fn check_separators(profile: &Profile, name: &str) -> Result<()> {
    if let Some(example) = profile.first(Kind::ConflictingSeparators) {
        let problem = "has another decimal mark than the flag says: --decimal-comma reads 1.234,5, \
                       and --thousands alone reads 1,234.5";
        return Err(refuse(example, name, problem));
    }
    if let Some(decimal) = profile.first(Kind::DecimalComma)
        && let Some(thousands) = profile.first(Kind::ThousandsComma)
    {
        let problem = format!(
            "has a decimal comma, but {} has commas between thousands",
            thousands.cite()
        );
        return Err(refuse(decimal, name, &problem));
    }
    for (kind, separators) in [
        (Kind::DecimalComma, Separators::DecimalComma),
        (Kind::ThousandsComma, Separators::Thousands),
        (Kind::AmbiguousComma, Separators::Ambiguous),
    ] {
        if let Some(example) = profile.first(kind) {
            return Err(refuse(example, name, separators.advice()));
        }
    }
    Ok(())
}

/// The type of a column of numbers: `int`, `decimal` or `float`, or `text` if each of those would
/// lose digits.
fn number_type(profile: &Profile, name: &str, notices: &mut Vec<String>) -> Type {
    let is_exact = !profile.has_exponent && profile.count(&[Kind::NonFinite]) == 0;
    if is_exact && profile.most_places == 0 {
        return Type::Int;
    }
    let is_amount = !profile.places_differ || profile.most_places <= AMOUNT_PLACES;
    let digits = profile.most_whole + profile.most_places;
    let fits_decimal = is_exact && digits <= usize::from(limits::DECIMAL_DIGITS);
    if fits_decimal && (is_amount || profile.too_long.is_some()) {
        // Rows that are written later may be larger than these, so the precision leaves room.
        let precision = if digits <= 15 {
            18
        } else {
            limits::DECIMAL_DIGITS
        };
        return Type::Decimal {
            precision,
            scale: profile.most_places as u8,
        };
    }
    let Some(example) = &profile.too_long else {
        return Type::Float;
    };
    notices.push(format!(
        "column {name} is text, because {} has more digits than a float keeps; to round it, pass \
         {}",
        example.cite(),
        columns_flag(name, Type::Float)
    ));
    Type::Text
}

/// The error for a column of dates that needs a `--date-format`. `first` is its first date that is
/// not in ISO 8601.
fn refuse_dates(profile: &Profile, name: &str, first: &Example) -> Error {
    let fallback = "no usual --date-format reads the whole column, which may hold a day or time \
                    that does not exist, or both orders of day and month";
    let hint = profile.format_hints.advice();
    let advice = hint.as_deref().unwrap_or(fallback);
    match &profile.unformatted {
        Some(unmatched) => {
            let problem = format!("suits no --date-format (which may be repeated): {advice}");
            refuse(unmatched, name, &problem)
        }
        None => refuse(first, name, &format!("looks like a date: {advice}")),
    }
}

/// A notice for a column of text that was close to having another type.
fn explain_text(profile: &Profile, name: &str) -> Option<String> {
    let example = profile.first(Kind::Text)?;
    if let Some(error) = near_miss(&example.text) {
        return Some(format!(
            "column {name} is text, because of line {}: {error}",
            example.line
        ));
    }
    let doubtful = profile.count(&[Kind::QuotedNumber, Kind::NonFinite]);
    let typed = profile.count(&NUMBERS) + profile.count(&DATES) - doubtful;
    if typed * 2 < profile.total() {
        return None;
    }
    let cited = example.cite();
    let advice = match advise_on_non_number(&example.text) {
        Some(advice) => format!("; {advice}"),
        None => String::new(),
    };
    Some(format!(
        "column {name} is text, though many of its cells are numbers or dates, because of \
         {cited}{advice}"
    ))
}

/// Why `text` is no valid timestamp or float, if it is written like one.
fn near_miss(text: &str) -> Option<Error> {
    if dates::starts_as_iso(text) && text.contains(':') {
        let error = Value::parse(text, Type::Timestamp).err()?;
        return Some(date_hints::explain(text, &[], error));
    }
    text.parse::<f64>().ok()?;
    Value::parse(text, Type::Float).err()
}

/// The error for a cell of the column `name`. `problem` is the rest of a sentence that starts with
/// the cell.
fn refuse(example: &Example, name: &str, problem: &str) -> Error {
    let place = format!("line {}, column {name}", example.line);
    let keep = columns_flag(name, Type::Text);
    Error::invalid(format!(
        "{place}: {} {problem}; to keep it as text, pass {keep}",
        excerpt(&example.text)
    ))
}

/// The flag that gives the column `name` the type `ty`.
fn columns_flag(name: &str, ty: Type) -> String {
    format!("--columns '{} {ty}'", quote_name(name))
}
