//! `withy sql`: runs the statements of its argument or of stdin in turn, or a shell on a terminal.

mod shell;
mod statements;

use std::io::{self, IsTerminal};

use withy_client::{Client, Sql};
use withy_model::{Error, limits};

use self::statements::Statements;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Output, counted};
use crate::progress;
use crate::querying::{Breaks, Querying, print_rows};

#[derive(clap::Args)]
pub struct Args {
    /// Statements with semicolons between them [default: those on stdin, or a shell on a terminal]
    query: Option<String>,

    #[command(flatten)]
    querying: Querying,
}

struct Runner {
    client: Client,
    querying: Querying,
    output: Output,
    /// In the shell, each result is followed by its size.
    is_shell: bool,
    /// Whether a blank line must set the next table apart from the last.
    follows_table: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let is_shell = args.query.is_none() && io::stdin().is_terminal();
    let client = context.connect().await?;
    let mut runner = Runner { client, querying: args.querying, output: context.output, is_shell, follows_table: false };
    match args.query {
        Some(query) => match runner.run_script([Ok(query)]).await? {
            0 => Err(Failure::usage("the query holds no statement")),
            _ => Ok(()),
        },
        None if is_shell => shell::run(runner).await,
        None => runner.run_script(io::stdin().lines()).await.map(drop),
    }
}

impl Runner {
    /// Runs each statement once its end is read, and stops at the first error. Returns how many there were.
    async fn run_script(&mut self, lines: impl IntoIterator<Item = io::Result<String>>) -> Result<usize, Failure> {
        let mut statements = Statements::default();
        let mut count = 0;
        for line in lines {
            for statement in statements.push(&line?) {
                self.run(&statement).await?;
                count += 1;
            }
            if statements.unfinished().len() > limits::SQL_BYTES {
                return Err(
                    Error::limit(format!("a statement is over the limit of {} bytes", limits::SQL_BYTES)).into()
                );
            }
        }
        if !statements.unfinished().is_empty() {
            self.run(statements.unfinished()).await?;
            count += 1;
        }
        Ok(count)
    }

    async fn run(&mut self, statement: &str) -> Result<(), Failure> {
        let mut result = self.client.sql(Sql::new(statement).strategy(self.querying.strategy)).await?;
        let summary = if result.columns().is_empty() {
            while result.next().await?.is_some() {}
            "done".to_owned()
        } else {
            if self.follows_table {
                output::line("")?;
            }
            self.follows_table = self.output == Output::Table && !self.is_shell;
            let is_plan = statement.get(.."explain".len()).is_some_and(|word| word.eq_ignore_ascii_case("explain"));
            let breaks = if is_plan { Breaks::Kept } else { Breaks::Escaped };
            counted(print_rows(&mut result, self.output, breaks).await?, "row")
        };
        if self.is_shell {
            progress::notice(format_args!("({summary})"));
        }
        self.querying.print_stats(&result);
        Ok(())
    }
}
