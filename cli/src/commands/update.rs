//! `withy update`: changes columns of one row, atomically.

use withy_client::{Condition, Update};
use withy_model::{Error, Value, parse_names};

use crate::arguments::unmarked;
use crate::context::Context;
use crate::failure::Failure;
use crate::target::{self, Target, print_row, typed};

#[derive(clap::Args)]
pub struct Args {
    /// The key: one value for each of its columns
    #[arg(required = true, value_parser = unmarked)]
    key: Vec<String>,

    #[command(flatten)]
    target: Target,

    /// Set a column; all that follows the = is its value
    #[arg(long, value_name = "COLUMN=VALUE", value_parser = parse_change)]
    set: Vec<(String, String)>,

    /// Add to a number column. NULL counts as 0, and a sum that does not fit is refused
    #[arg(long, value_name = "COLUMN=DELTA", value_parser = parse_change)]
    add: Vec<(String, String)>,

    /// Set a column to NULL
    #[arg(long, value_name = "COLUMN")]
    unset: Vec<String>,

    /// Write only if the stored row has this _version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    if args.set.is_empty() && args.add.is_empty() && args.unset.is_empty() {
        return Err(Failure::usage("an update needs --set, --add or --unset"));
    }
    let table = args.target.open(context).await?;
    let definition = table.definition();
    let mut update = Update::default();
    for (column, text) in args.set {
        let value = typed(definition, &column, Value::Text(text));
        update = update.set(column, value);
    }
    update = args.add.into_iter().fold(update, |update, (column, delta)| update.plus(column, delta));
    update = args.unset.into_iter().fold(update, |update, column| update.set(column, Value::Null));
    let condition = args.if_version.map(Condition::version).unwrap_or_default();
    let stored = table.update(target::key(definition, args.key)?, update, condition).await?;
    Ok(print_row(definition, context.output, stored)?)
}

/// Splits at the first `=` outside the double quotes of a name.
fn parse_change(text: &str) -> Result<(String, String), Error> {
    let mut quoted = false;
    let split = text.split_once(|c: char| {
        quoted ^= c == '"';
        c == '=' && !quoted
    });
    let malformed = || Error::invalid("write one column, =, and its value, as in size=10");
    let (name, value) = split.ok_or_else(malformed)?;
    let [column] = <[String; 1]>::try_from(parse_names(name)?).map_err(|_| malformed())?;
    Ok((column, value.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_splits_after_its_name() {
        assert_eq!(parse_change("note=a=\"b").unwrap(), ("note".to_owned(), "a=\"b".to_owned()));
        assert_eq!(parse_change("\"a=b\"=").unwrap(), ("a=b".to_owned(), String::new()));
        assert!(parse_change("size").is_err() && parse_change("=1").is_err() && parse_change("a,b=1").is_err());
    }
}
