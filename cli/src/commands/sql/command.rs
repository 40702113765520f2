//! The flags of `withy sql`, and the choice of where its statements come from.

use std::io::{self, IsTerminal};
use std::time::Duration;

use withy_client::Sql;

use super::runner::Runner;
use super::shell;
use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::querying::Querying;

#[derive(clap::Args)]
pub struct Args {
    /// Statements with semicolons between them [default: those on stdin, or a shell on a terminal]
    query: Option<String>,

    /// End each statement that runs for longer, such as 30s, until a SET statement_timeout says otherwise
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    statement_timeout: Option<Duration>,

    #[command(flatten)]
    querying: Querying,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let is_shell = args.query.is_none() && io::stdin().is_terminal();
    let client = context.connect().await?;
    let mut runner = Runner::new(client, args.querying, context.output, is_shell);
    if let Some(time) = args.statement_timeout {
        let millis = time.as_micros().div_ceil(1_000);
        runner
            .session
            .sql(Sql::new(format!("set statement_timeout = {millis}")))
            .await?;
    }
    let outcome = match args.query {
        None if is_shell => shell::run(&mut runner).await,
        None => runner.run_script(io::stdin().lines()).await.map(drop),
        Some(query) => match runner.run_script([Ok(query)]).await {
            Ok(0) => Err(Failure::usage("the query holds no statement")),
            outcome => outcome.map(drop),
        },
    };
    let ending = runner.finish().await;
    match outcome {
        // A closed pipe counts as success, which would hide that the transaction did not commit.
        Err(Failure::ClosedPipe) => ending.and(outcome),
        _ => outcome.and(ending),
    }
}
