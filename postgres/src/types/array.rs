//! Arrays of one dimension as text, such as `{1,NULL,"a b"}`.

use withy_model::Value;
use withy_query::sessions::Datum;

use super::{Base, Ty, text};

pub(super) fn format(items: &[Datum], ty: Ty) -> String {
    let item = |datum: &Datum| {
        if *datum == Datum::Value(Value::Null) {
            return "NULL".to_owned();
        }
        let plain = text::format(datum, ty.base.into());
        let is_special = |it: char| it.is_ascii_whitespace() || "{},\"\\".contains(it);
        let needs_quotes =
            plain.is_empty() || plain.eq_ignore_ascii_case("null") || plain.contains(is_special);
        if needs_quotes && !matches!(datum, Datum::List(_)) {
            return format!("\"{}\"", plain.replace('\\', r"\\").replace('"', "\\\""));
        }
        plain.into_owned()
    };
    let items: Vec<_> = items.iter().map(item).collect();
    match ty.base {
        Base::Int2Vector => items.join(" "),
        Base::Record if !ty.is_array => format!("({})", items.join(",")),
        _ => format!("{{{}}}", items.join(",")),
    }
}

/// The text of each item, or `None` for a NULL.
pub(crate) fn split(text: &str) -> Option<Vec<Option<String>>> {
    let inner = text
        .trim()
        .strip_prefix('{')?
        .strip_suffix('}')?
        .trim_start();
    let mut items = Vec::new();
    let mut rest = inner.chars().peekable();
    let mut has_more = !inner.is_empty();
    while has_more {
        while rest.next_if(char::is_ascii_whitespace).is_some() {}
        let mut item = String::new();
        // How much of the item is kept even if it is white space.
        let mut protected = None;
        let mut is_quoted = false;
        has_more = loop {
            match rest.next() {
                None if is_quoted => return None,
                None => break false,
                Some(',') if !is_quoted => break true,
                Some('{' | '}') if !is_quoted => return None,
                Some('"') => is_quoted = !is_quoted,
                Some('\\') => item.push(rest.next()?),
                Some(plain) => {
                    item.push(plain);
                    continue;
                }
            }
            protected = Some(item.len());
        };
        item.truncate(item.trim_ascii_end().len().max(protected.unwrap_or(0)));
        items.push(match protected {
            None if item.is_empty() => return None,
            None if item.eq_ignore_ascii_case("null") => None,
            _ => Some(item),
        });
    }
    Some(items)
}

#[test]
fn quotes_and_escapes_protect_what_they_cover() {
    let items = split(r#"{ a b , "NULL",null,"",  " \"x\\ " ,\,}"#).unwrap();
    let expected = [
        Some("a b"),
        Some("NULL"),
        None,
        Some(""),
        Some(r#" "x\ "#),
        Some(","),
    ];
    assert_eq!(Vec::from_iter(items.iter().map(Option::as_deref)), expected);
    assert_eq!(split("{ }"), Some(Vec::new()));
    assert_eq!(
        ["{a,}", "{{1}}", "{\"a}", "1"].map(split),
        [None, None, None, None]
    );
}
