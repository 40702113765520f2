//! The flags that choose rows by their keys and values.

use withy_client::Scan;
use withy_model::{Filter, Table, Value};

use crate::target::typed;

#[derive(clap::Args)]
pub struct Selection {
    /// The whole value of the key's first column; repeat it for the next ones
    #[arg(long = "eq", value_name = "VALUE", allow_hyphen_values = true)]
    equal: Vec<String>,

    /// The start of the text or bytes column of the key that follows those of --eq
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    prefix: Option<String>,

    /// The lowest value, included, of the key's column after those of --eq; repeat it for the next ones
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    from: Vec<String>,

    /// The value, excluded, that the key's column after those of --eq stays below; repeat it for the next ones
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    to: Vec<String>,

    /// 'COLUMN OP VALUE' with = != < <= > >=, or 'COLUMN is [not] null'; repeats must all hold
    #[arg(long = "where", value_name = "FILTER")]
    filters: Vec<Filter>,
}

impl Selection {
    /// Whether no flag narrows it. An empty prefix or lower bound, as from an unset shell variable, does not.
    pub fn is_everything(&self) -> bool {
        self.equal.is_empty()
            && self.to.is_empty()
            && self.filters.is_empty()
            && self.prefix.iter().chain(&self.from).all(String::is_empty)
    }

    pub fn into_scan(self, table: &Table) -> Scan {
        let values = |words: Vec<String>| -> Vec<Value> { words.into_iter().map(Value::Text).collect() };
        let filter =
            |Filter { column, comparison, value }| Filter { value: typed(table, &column, value), column, comparison };
        let mut scan = Scan::default();
        scan.equal = values(self.equal);
        scan.prefix = self.prefix.map(Value::Text);
        scan.from = values(self.from);
        scan.to = values(self.to);
        scan.filters = self.filters.into_iter().map(filter).collect();
        scan
    }
}
