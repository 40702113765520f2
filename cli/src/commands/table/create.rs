//! The flags that define a table.

use std::time::Duration;

use withy_model::{Check, Error, Partitioning, TableSpec, Value, parse_columns};

use crate::flags::retention::parse_ttl;
use crate::flags::values::optional_names;

/// How a table's rows are keyed and spread.
#[derive(clap::Args)]
pub struct Layout {
    /// The columns of the key, in order. A table with no key is round-robin
    #[arg(long, value_name = "A,B")]
    key: Option<String>,

    /// hash (of the whole key; the default), hash:A,B (of its leading columns), range, round-robin
    /// or replicated
    #[arg(long, value_name = "HOW")]
    partition: Option<Partitioning>,

    /// A boundary between ranges, on the key's first column; repeat it for more. Implies
    /// --partition range
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    split_at: Vec<String>,
}

impl Layout {
    pub fn key(&self) -> Result<Vec<String>, Error> {
        optional_names(self.key.as_deref())
    }

    pub fn partitioning(self) -> Result<Option<Partitioning>, Error> {
        let points: Vec<Value> = self.split_at.into_iter().map(Value::Text).collect();
        match self.partition {
            given if points.is_empty() => Ok(given),
            None | Some(Partitioning::Range(_)) => Ok(Some(Partitioning::Range(points))),
            Some(other) => Err(Error::invalid(format!(
                "--split-at needs --partition range, not {other}"
            ))),
        }
    }
}

#[derive(clap::Args)]
pub struct Definition {
    /// The table's name
    table: String,

    /// The columns, such as 'id uuid default uuid(), town text not null'
    ///
    /// Types: bool, int, float, decimal(p,s), text, varchar(n), bytes, date, timestamp, uuid, json.
    /// A default is a constant, now() or uuid(), or serial() or identity() for ids that SQL's INSERT
    /// draws. A name with a space goes in double quotes, and a text constant in single quotes.
    #[arg(long)]
    columns: String,

    #[command(flatten)]
    layout: Layout,

    /// A condition in SQL that no row may violate, such as 'price > 0', or with a name,
    /// 'positive: price > 0'; repeat it for more
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    check: Vec<String>,

    /// Each row that is put with no --ttl of its own expires after this long, such as 30d
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = parse_ttl)]
    ttl: Option<Duration>,
}

impl Definition {
    pub fn into_spec(self) -> Result<TableSpec, Error> {
        let key = self.layout.key()?;
        let mut spec = TableSpec::new(self.table, parse_columns(&self.columns)?, &key);
        spec.ttl = self.ttl;
        spec.checks = self
            .check
            .iter()
            .map(|it| Check::from(it.as_str()))
            .collect();
        Ok(match self.layout.partitioning()? {
            Some(partitioning) => spec.partitioned(partitioning),
            None => spec,
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};
    use withy_model::{Table, TableId};

    use super::*;
    use crate::reports::tables;

    fn create(command: &str) -> Table {
        let words = shlex::split(command).unwrap();
        let matches = Definition::augment_args(clap::Command::new("create"))
            .try_get_matches_from(&words[2..])
            .unwrap();
        let definition = Definition::from_arg_matches(&matches).unwrap();
        Table::new(TableId::KV, 1, definition.into_spec().unwrap()).unwrap()
    }

    #[test]
    fn the_described_command_makes_the_same_table() {
        for command in [
            concat!(
                "withy table create 'a b'",
                r#" --columns "\"x,y\" int, note text default 'it''s \$5'""#,
                r#" --key '"x,y"' --split-at -5"#,
            ),
            "withy table create t --columns 'a text, b uuid default uuid()' --key a,b --partition \
             hash:a",
            "withy table create t --columns 'a text' --key a --ttl '1d 500ms'",
            "withy table create t --columns 'a int default serial(), b text' --key a \
             --check '-a < 0' --check \"short: b <> 'x: y'\"",
            "withy table create --columns 'at timestamp default now()' -- -t",
        ] {
            let table = create(command);
            assert_eq!(create(&tables::create_command(&table).unwrap()), table);
        }
    }
}
