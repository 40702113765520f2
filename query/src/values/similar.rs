//! SIMILAR TO. DataFusion takes its pattern for a regular expression, so it is translated into one.

use std::iter::Peekable;
use std::str::Chars;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::common::{DFSchema, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Like, Operator, ScalarFunctionArgs, ScalarUDF, TypeSignature, binary_expr, lit,
};

use super::function::function;

pub(super) fn functions() -> [ScalarUDF; 1] {
    [similar_regex()]
}

/// The same test, as a match of a regular expression.
pub(crate) fn similar_to(test: &Like, schema: &DFSchema) -> Result<Expr> {
    let text = Expr::clone(&test.expr).cast_to(&Utf8, schema)?;
    let pattern = Expr::clone(&test.pattern).cast_to(&Utf8, schema)?;
    let escape = lit(test.escape_char.unwrap_or('\\').to_string());
    let operator = if test.negated { Operator::RegexNotMatch } else { Operator::RegexMatch };
    Ok(binary_expr(text, operator, similar_regex().call(vec![pattern, escape])))
}

/// It takes a pattern and its escape character.
fn similar_regex() -> ScalarUDF {
    function("similar_regex", TypeSignature::Exact(vec![Utf8, Utf8]), |_| Ok(Utf8), translate_all)
}

fn translate_all(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(&call.args)?;
    let mut regexes = Vec::new();
    for (pattern, escape) in arrays[0].as_string::<i32>().iter().zip(arrays[1].as_string::<i32>()) {
        let regex = pattern.zip(escape).map(|(pattern, escape)| translate(pattern, escape.chars().next()));
        regexes.push(regex.transpose()?);
    }
    Ok(ColumnarValue::Array(Arc::new(StringArray::from(regexes))))
}

fn translate(pattern: &str, escape: Option<char>) -> Result<String> {
    let mut regex = String::new();
    let mut rest = pattern.chars().peekable();
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == escape => regex.push_str(&escaped(rest.next())?),
            '%' => regex.push_str(".*"),
            '_' => regex.push('.'),
            '(' => regex.push_str("(?:"),
            '[' => regex.push_str(&class(&mut rest, escape)?),
            '.' | '^' | '$' | '\\' => regex.push_str(&verbatim(next)),
            _ => regex.push(next),
        }
    }
    // The pattern must match all of the text, and its wildcards match line breaks too.
    Ok(format!("(?s)^(?:{regex})$"))
}

/// Reads a list such as `[a-z]`, from after its first bracket.
fn class(rest: &mut Peekable<Chars<'_>>, escape: Option<char>) -> Result<String> {
    let mut class = String::from("[");
    class.extend(rest.next_if_eq(&'^'));
    class.extend(rest.next_if_eq(&']').map(verbatim));
    while let Some(next) = rest.next() {
        match next {
            _ if Some(next) == escape => class.push_str(&escaped(rest.next())?),
            ']' => return Ok(format!("{class}]")),
            '[' if rest.peek() == Some(&':') => {
                let name: String = rest.by_ref().take_while(|&it| it != ']').collect();
                class.push_str(&format!("[{name}]"));
            }
            '[' | '&' | '~' | '\\' => class.push_str(&verbatim(next)),
            _ => class.push(next),
        }
    }
    exec_err!("a pattern of SIMILAR TO has a [ that is not closed")
}

fn escaped(character: Option<char>) -> Result<String> {
    match character {
        Some(letter @ ('d' | 'D' | 's' | 'S' | 'w' | 'W' | 'n' | 'r' | 't')) => Ok(format!("\\{letter}")),
        Some(other) if other.is_ascii_alphanumeric() || other == '"' => {
            exec_err!("SIMILAR TO does not support {other} after its escape character")
        }
        Some(other) => Ok(verbatim(other)),
        None => exec_err!("a pattern of SIMILAR TO must not end with its escape character"),
    }
}

/// What matches only `character`, in a list or outside one.
fn verbatim(character: char) -> String {
    format!("\\x{{{:x}}}", u32::from(character))
}
