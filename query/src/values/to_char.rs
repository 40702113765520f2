//! `to_char` with PostgreSQL's patterns. DataFusion's takes those of `strftime`, and goes by `date_format` here.
//!
//! Ours has another name in a plan, since `to_char` in a plan from a node of level 1 is DataFusion's.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType};
use datafusion::arrow::temporal_conversions::as_datetime;
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::datetime;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, TypeSignature};
use withy_model::Type;

use super::function::function;
use crate::types::{arrow_type, cast_strictly};

#[derive(Clone, Copy)]
enum Form {
    /// FM drops its leading zeros.
    Number,
    Fraction,
    /// It has the pattern's letter case, and without FM it is padded to this width.
    Name(usize),
    /// From the number of the month.
    Quarter,
    /// From a number that counts from 0.
    Weekday,
    /// It starts like another pattern, and must not be read as that.
    Unsupported,
}

/// Each pattern, before any that it starts with, and what `strftime` calls it.
const PATTERNS: [(&str, &str, Form); 25] = [
    ("YYYY", "%Y", Form::Number),
    ("YY", "%y", Form::Number),
    ("IYYY", "%G", Form::Number),
    ("IW", "%V", Form::Number),
    ("IDDD", "", Form::Unsupported),
    ("ID", "%u", Form::Number),
    ("Q", "%m", Form::Quarter),
    ("MONTH", "%B", Form::Name(9)),
    ("MON", "%b", Form::Name(0)),
    ("MM", "%m", Form::Number),
    ("DAY", "%A", Form::Name(9)),
    ("DY", "%a", Form::Name(0)),
    ("DDD", "%j", Form::Number),
    ("DD", "%d", Form::Number),
    ("D", "%w", Form::Weekday),
    ("HH24", "%H", Form::Number),
    ("HH12", "%I", Form::Number),
    ("HH", "%I", Form::Number),
    ("MI", "%M", Form::Number),
    ("SSSS", "", Form::Unsupported),
    ("SS", "%S", Form::Number),
    ("MS", "%3f", Form::Fraction),
    ("US", "%6f", Form::Fraction),
    ("AM", "%p", Form::Name(0)),
    ("PM", "%p", Form::Name(0)),
];

pub(super) fn functions() -> [ScalarUDF; 3] {
    let strftime = |call| datetime::to_char().invoke_with_args(call);
    // As a mere alias, it would be taken for `to_char`.
    let takes = datetime::to_char().signature().type_signature.clone();
    let date_format = function("date_format", takes, |_| Ok(DataType::Utf8), strftime);
    [spell_time(), function("to_char", TypeSignature::Any(2), check_types, strftime), date_format]
}

fn spell_time() -> ScalarUDF {
    function("spell_time", TypeSignature::Any(2), check_types, spell_all)
}

pub(crate) fn align_to_char(expr: Expr) -> Expr {
    match expr {
        Expr::ScalarFunction(call) if call.name() == "to_char" => spell_time().call(call.args),
        other => other,
    }
}

fn check_types(types: &[DataType]) -> Result<DataType> {
    match types {
        [DataType::Timestamp(..) | DataType::Date32 | DataType::Null, pattern]
            if pattern.is_string() || pattern.is_null() =>
        {
            Ok(DataType::Utf8)
        }
        _ => plan_err!("to_char takes a date or a timestamp, and a pattern; cast other values to text"),
    }
}

fn spell_all(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(&call.args)?;
    let times = cast_strictly(&arrays[0], &arrow_type(Type::Timestamp))?;
    let patterns = cast_strictly(&arrays[1], &DataType::Utf8)?;
    let mut texts = Vec::new();
    for (micros, pattern) in times.as_primitive::<TimestampMicrosecondType>().iter().zip(patterns.as_string::<i32>()) {
        texts.push(micros.zip(pattern).map(|(micros, pattern)| spell(micros, pattern)).transpose()?);
    }
    Ok(ColumnarValue::Array(Arc::new(StringArray::from(texts))))
}

fn spell(micros: i64, pattern: &str) -> Result<String> {
    let mut text = String::new();
    let mut is_quoted = false;
    let mut rest = pattern.chars();
    loop {
        let here = rest.as_str();
        match rest.next() {
            None => return Ok(text),
            Some('"') => is_quoted = !is_quoted,
            Some('\\') if is_quoted || rest.as_str().starts_with('"') => text.extend(rest.next()),
            Some(other) if is_quoted => text.push(other),
            Some('%') if rest.as_str().starts_with(|it: char| it.is_ascii_alphabetic()) => {
                return exec_err!("to_char takes patterns such as YYYY-MM-DD; for those with %, use date_format");
            }
            Some(letter) if letter.is_ascii_alphabetic() => rest = spell_field(micros, here, &mut text)?.chars(),
            Some(other) => text.push(other),
        }
    }
}

/// Adds the field that `pattern` starts with to `text`, and returns the rest of the pattern.
fn spell_field<'a>(micros: i64, pattern: &'a str, text: &mut String) -> Result<&'a str> {
    let unpadded = pattern.strip_prefix("FM").or_else(|| pattern.strip_prefix("fm"));
    let is_padded = unpadded.is_none();
    let pattern = unpadded.unwrap_or(pattern);
    let found = PATTERNS.into_iter().find(|&(name, _, form)| starts_with(pattern, name, form));
    let Some((name, strftime, form)) = found.filter(|it| !matches!(it.2, Form::Unsupported)) else {
        let word: String = pattern.chars().take_while(char::is_ascii_alphanumeric).collect();
        return exec_err!("to_char does not support the pattern {word}; put plain text in double quotes");
    };
    let Some(time) = as_datetime::<TimestampMicrosecondType>(micros) else {
        return exec_err!("to_char was given a timestamp that is out of range");
    };
    let (written, rest) = pattern.split_at(name.len());
    let field = time.format(strftime).to_string();
    let number = field.parse::<i32>().unwrap_or_default();
    text.push_str(&match form {
        Form::Number if !is_padded => number.to_string(),
        Form::Name(width) if is_padded => format!("{:width$}", in_case_of(written, field)),
        Form::Name(_) => in_case_of(written, field),
        Form::Quarter => ((number - 1) / 3 + 1).to_string(),
        Form::Weekday => (number + 1).to_string(),
        Form::Number | Form::Fraction | Form::Unsupported => field,
    });
    Ok(rest)
}

/// A pattern is in upper case or in lower. That of a month's or a day's name may also have one capital.
fn starts_with(pattern: &str, name: &str, form: Form) -> bool {
    let Some(written) = pattern.get(..name.len()).filter(|it| it.eq_ignore_ascii_case(name)) else { return false };
    let may_be_capitalized = matches!(form, Form::Name(_)) && !name.ends_with('M');
    written == name || !written.bytes().skip(usize::from(may_be_capitalized)).any(|it| it.is_ascii_uppercase())
}

fn in_case_of(written: &str, name: String) -> String {
    if written.starts_with(char::is_lowercase) {
        name.to_lowercase()
    } else if written.ends_with(char::is_uppercase) {
        name.to_uppercase()
    } else {
        name
    }
}
