//! The flags that choose rows by their keys and values.

use withy_client::{Scan, Watch};
use withy_model::{Error, Table, Value};

use super::retention::names_expiry;
use super::values::parse_filters;

#[derive(clap::Args)]
pub struct Selection {
    /// The whole value of the key's first column; repeat it for the next ones
    #[arg(long = "eq", value_name = "VALUE", allow_hyphen_values = true, value_parser = unquoted)]
    equal: Vec<String>,

    /// The start of the text or bytes column of the key that follows those of --eq
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, value_parser = unquoted)]
    prefix: Option<String>,

    /// The lowest value, included, of the key's column after those of --eq; repeat it for the next
    /// ones
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, value_parser = unquoted)]
    from: Vec<String>,

    /// The value, excluded, that the key's column after those of --eq stays below; repeat it for
    /// the next ones
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true, value_parser = unquoted)]
    to: Vec<String>,

    /// As in "town = 'Leeds' and size >= 10 and note is not null", with = != < <= > >=; repeats
    /// must all hold
    #[arg(long = "where", value_name = "FILTER")]
    filters: Vec<String>,
}

/// The value parser for a part of a key, which is taken literally. Quotes around it are refused,
/// since they were most likely meant as in a filter and would match the wrong rows.
pub fn unquoted(text: &str) -> Result<String, &'static str> {
    match text.as_bytes() {
        [first @ (b'\'' | b'"'), .., last] if first == last => Err(
            "leave the quotes out; if they are part of the key, write a filter such as --where \"k \
             >= '''m'''\"",
        ),
        _ => Ok(text.to_owned()),
    }
}

impl Selection {
    /// Whether every row is selected. An empty prefix or lower bound, as from an unset shell
    /// variable, narrows nothing.
    pub fn is_everything(&self) -> bool {
        self.equal.is_empty()
            && self.to.is_empty()
            && self.filters.is_empty()
            && self.prefix.iter().chain(&self.from).all(String::is_empty)
    }

    pub fn names_expiry(&self) -> bool {
        self.filters.iter().any(|text| names_expiry(text))
    }

    pub fn into_watch(self, table: &Table) -> Result<Watch, Error> {
        let scan = self.into_scan(table)?;
        let mut watch = Watch::default();
        watch.equal = scan.equal;
        watch.prefix = scan.prefix;
        watch.from = scan.from;
        watch.to = scan.to;
        watch.filters = scan.filters;
        Ok(watch)
    }

    pub fn into_scan(self, table: &Table) -> Result<Scan, Error> {
        let values =
            |words: Vec<String>| -> Vec<Value> { words.into_iter().map(Value::Text).collect() };
        let mut scan = Scan::default();
        scan.equal = values(self.equal);
        scan.prefix = self.prefix.map(Value::Text);
        scan.from = values(self.from);
        scan.to = values(self.to);
        for text in &self.filters {
            scan.filters.extend(parse_filters(table, text)?);
        }
        Ok(scan)
    }
}
