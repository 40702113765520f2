//! Runs SQL statements one at a time in one session, and prints their results.

use std::io;

use withy_client::{Client, Session, Sql};
use withy_model::{Error, limits};

use super::statements::Statements;
use crate::exit::Failure;
use crate::flags::querying::{LineBreaks, Querying, print_rows};
use crate::output::{self, Output, counted, progress};

pub(super) struct Runner {
    pub client: Client,
    pub session: Session,
    querying: Querying,
    pub output: Output,
    /// In the shell, each result is followed by its size.
    is_shell: bool,
    /// Whether a blank line must set the next table apart from the last.
    follows_table: bool,
}

impl Runner {
    pub fn new(client: Client, querying: Querying, output: Output, is_shell: bool) -> Self {
        Self {
            session: client.session(),
            client,
            querying,
            output,
            is_shell,
            follows_table: false,
        }
    }

    /// Runs each statement once its end is read, and stops at the first error. Returns how many
    /// there were.
    pub async fn run_script(
        &mut self,
        lines: impl IntoIterator<Item = io::Result<String>>,
    ) -> Result<usize, Failure> {
        let mut statements = Statements::default();
        let mut count = 0;
        for line in lines {
            for statement in statements.push(&line?) {
                self.run(&statement).await?;
                count += 1;
            }
            if statements.unfinished().len() > limits::SQL_BYTES {
                let limit = limits::SQL_BYTES;
                let message = format!("a statement is over the limit of {limit} bytes");
                return Err(Error::limit(message).into());
            }
        }
        if !statements.unfinished().is_empty() {
            self.run(statements.unfinished()).await?;
            count += 1;
        }
        Ok(count)
    }

    /// Rolls back a transaction that the statements have left open, and fails if there was one.
    pub async fn finish(&mut self) -> Result<(), Failure> {
        if !self.session.in_transaction() {
            return Ok(());
        }
        self.session.sql(Sql::new("rollback")).await?;
        Err(Failure::usage(
            "a transaction was still open at the end, and was rolled back; end it with COMMIT",
        ))
    }

    pub async fn run(&mut self, statement: &str) -> Result<(), Failure> {
        let sql = Sql::new(statement).strategy(self.querying.strategy);
        let mut result = self.session.sql(sql).await?;
        let summary = if result.columns().is_empty() {
            while result.next().await?.is_some() {}
            "done".to_owned()
        } else {
            if self.follows_table {
                output::line("")?;
            }
            self.follows_table = self.output == Output::Table && !self.is_shell;
            let is_plan = statement
                .get(.."explain".len())
                .is_some_and(|word| word.eq_ignore_ascii_case("explain"));
            let breaks = if is_plan {
                LineBreaks::Kept
            } else {
                LineBreaks::Escaped
            };
            let count = print_rows(&mut result, self.output, breaks).await?;
            counted(count, "row")
        };
        if self.is_shell {
            progress::notice(format_args!("({summary})"));
        }
        self.querying.print_stats(&result);
        Ok(())
    }
}
