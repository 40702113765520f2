//! `withy join`: streams, counts or explains a join of two tables.

use std::io;

use serde_json::json;
use withy_client::{Client, Explanation, Join, JoinType, QueryResult};
use withy_model::{Error, Filter, parse_names};

use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::querying::{LineBreaks, Querying, print_rows};
use crate::flags::readable::Readable;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The left table or view
    left: String,

    /// The right table or view
    right: String,

    /// A left and a right column that must be equal, or one name that both have; repeats must all
    /// hold
    #[arg(long, required = true, value_name = "LCOL=RCOL", value_parser = parse_pair)]
    on: Vec<Pair>,

    /// inner, left, right, full, semi (left rows with a match) or anti (left rows with none)
    #[arg(long = "type", value_name = "TYPE", default_value = "inner")]
    join_type: JoinType,

    /// As in "town = 'Leeds' and size >= 10", with = != < <= > >=; repeats must all hold of a
    /// joined row
    #[arg(long = "where", value_name = "FILTER")]
    filters: Vec<String>,

    /// The columns to show, in this order [default: the left table's, then the right's]
    #[arg(long, value_name = "A,B")]
    columns: Option<String>,

    /// Stop after this many rows
    #[arg(long, value_name = "N")]
    limit: Option<u64>,

    /// Print only how many rows there are
    #[arg(long)]
    count: bool,

    /// Print no rows, but which strategy is chosen, why, and what moves. The join runs only if
    /// --stats is given too
    #[arg(long)]
    explain: bool,

    #[command(flatten)]
    querying: Querying,
}

/// The columns of one `--on`, which must be equal.
#[derive(Clone, Debug, PartialEq)]
struct Pair {
    left: String,
    right: String,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let output = context.output;
    let client = context.connect().await?;
    let join = args.to_join(args.read_filters(&client).await?)?;
    if args.explain {
        print_explanation(&client.explain_join(join.clone()).await?, output)?;
        if !args.querying.stats {
            return Ok(());
        }
    }
    let mut result = client.join(join).await?;
    if args.explain {
        // The join runs only for its stats, so its rows are discarded.
        while result.next().await?.is_some() {}
    } else if args.count {
        print_count(&mut result, output).await?;
    } else {
        print_rows(&mut result, output, LineBreaks::Escaped).await?;
    }
    args.querying.print_stats(&result);
    Ok(())
}

impl Args {
    /// Parses `--where`. That needs the tables' definitions, to tell a column's name from a value.
    async fn read_filters(&self, client: &Client) -> Result<Vec<Filter>, Error> {
        let mut filters = Vec::new();
        if self.filters.is_empty() {
            return Ok(filters);
        }
        let left = Readable::open(client, &self.left, false).await?;
        let right = Readable::open(client, &self.right, false).await?;
        for text in &self.filters {
            filters.extend(Filter::parse_all(text, &[left.shape(), right.shape()])?);
        }
        Ok(filters)
    }

    fn to_join(&self, filters: Vec<Filter>) -> Result<Join, Error> {
        let mut join = Join::new(&self.left, &self.right)
            .join_type(self.join_type)
            .strategy(self.querying.strategy);
        for pair in &self.on {
            join = join.on(&pair.left, &pair.right);
        }
        for filter in filters {
            join = join.filter(filter);
        }
        if let Some(names) = &self.columns {
            join = join.columns(parse_names(names)?);
        }
        if let Some(rows) = self.limit {
            join = join.limit(rows);
        }
        Ok(if self.count { join.count_only() } else { join })
    }
}

/// Reads `a=b`, or `a` for `a=a`. A name that holds `=` or a comma goes in double quotes.
fn parse_pair(text: &str) -> Result<Pair, Error> {
    let malformed = || {
        Error::invalid(
            "write LCOL=RCOL, or one name that both tables have; repeat --on for more pairs",
        )
    };
    let name = |side: &str| match parse_names(side)?.as_slice() {
        [name] => Ok(name.clone()),
        _ => Err(malformed()),
    };
    let mut quoted = false;
    let parts = text.split(|c: char| {
        quoted ^= c == '"';
        c == '=' && !quoted
    });
    let sides: Vec<&str> = parts.collect();
    match sides[..] {
        [both] => Ok(Pair {
            left: name(both)?,
            right: name(both)?,
        }),
        [left, right] => Ok(Pair {
            left: name(left)?,
            right: name(right)?,
        }),
        _ => Err(malformed()),
    }
}

async fn print_count(result: &mut QueryResult, output: Output) -> Result<(), Failure> {
    let mut count = None;
    while let Some(row) = result.next().await? {
        count = row.into_values().pop();
    }
    let count = count.ok_or_else(|| Error::internal("a node's reply lacks its count"))?;
    Ok(output.report(&json!({"count": count}), count)?)
}

fn print_explanation(explanation: &Explanation, output: Output) -> io::Result<()> {
    let Explanation {
        strategy,
        reason,
        moves,
        plan,
        ..
    } = explanation;
    let words = match strategy.as_str() {
        "" => "The answer needs no rows joined.".to_owned(),
        _ => format!("Strategy:   {strategy}\nWhy:        {reason}\nWhat moves: {moves}"),
    };
    let object = json!({"strategy": strategy, "reason": reason, "moves": moves, "plan": plan});
    output.report(&object, format_args!("{words}\n\n{plan}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_is_two_names_or_one_for_both() {
        for (text, left, right) in [
            ("name", "name", "name"),
            ("a = t.b", "a", "t.b"),
            (r#""x=y"=z"#, "x=y", "z"),
        ] {
            assert_eq!(
                parse_pair(text).unwrap(),
                Pair {
                    left: left.to_owned(),
                    right: right.to_owned()
                }
            );
        }
        for text in ["", "a=", "=b", "a=b=c", "a,b", "a=b,c=d"] {
            assert!(parse_pair(text).is_err(), "{text}");
        }
    }
}
