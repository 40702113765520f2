//! What `join` and `sql` share: their flags, and printing a result as it arrives.

use std::io;

use serde_json::json;
use tokio::task::coop::consume_budget;
use withy_client::{QueryResult, Strategy};
use withy_model::{Error, Value};

use crate::exit::Failure;
use crate::output::{Output, Rows, progress};

#[derive(clap::Args)]
pub struct Querying {
    /// How the rows of a join meet: auto, colocated, repartition, broadcast or lookup
    ///
    /// auto chooses from the tables' layouts and sizes. One that cannot give the right answer is
    /// refused.
    #[arg(long, value_name = "HOW", default_value = "auto")]
    pub strategy: Strategy,

    /// End stderr with a JSON object that names the strategies and counts what crossed between
    /// nodes
    #[arg(long)]
    pub stats: bool,
}

/// How a table shows text of several lines.
#[derive(Clone, Copy, PartialEq)]
pub enum LineBreaks {
    /// On one line, with `\n` for each break.
    Escaped,
    /// On several lines, as a query plan needs.
    Kept,
}

impl Querying {
    /// Prints the stats of a result that was read to its end, if they were asked for.
    pub fn print_stats(&self, result: &QueryResult) {
        if self.stats
            && let Some(stats) = result.stats()
        {
            progress::notice(json!(stats));
        }
    }
}

/// Prints the header and every row, and returns how many there were. The rows before an error are
/// printed too.
pub async fn print_rows(
    result: &mut QueryResult,
    output: Output,
    breaks: LineBreaks,
) -> Result<u64, Failure> {
    let names: Vec<&str> = result
        .columns()
        .iter()
        .map(|column| column.name.as_str())
        .collect();
    let mut rows = output.rows(&names)?;
    let mut count = 0;
    let outcome: Result<u64, Error> = loop {
        match result.next().await {
            Ok(Some(row)) if output == Output::Table && breaks == LineBreaks::Kept => {
                push_lines(&mut rows, row.values())?
            }
            Ok(Some(row)) => rows.push(row.values())?,
            Ok(None) => break Ok(count),
            Err(error) => break Err(error),
        }
        count += 1;
        // Yields to the runtime now and then. Otherwise rows that come faster than they are printed
        // would keep Ctrl-C from being seen.
        consume_budget().await;
    };
    rows.finish()?;
    Ok(outcome?)
}

/// Prints one row on as many lines as its tallest cell has.
fn push_lines(rows: &mut Rows, values: &[Value]) -> io::Result<()> {
    let texts: Vec<String> = values.iter().map(ToString::to_string).collect();
    let mut cells: Vec<_> = texts.iter().map(|text| text.lines()).collect();
    let heights = texts.iter().map(|text| text.lines().count());
    let height = heights.max().unwrap_or(0).max(1);
    for _ in 0..height {
        let line: Vec<Value> = cells
            .iter_mut()
            .map(|lines| Value::from(lines.next().unwrap_or("")))
            .collect();
        rows.push(&line)?;
    }
    Ok(())
}
