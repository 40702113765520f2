//! The clients of `benches/versus-sql.sh` for which Python is too slow. They use a cluster that
//! is running, and print their figures as JSON. A failed request or a wrong answer ends the
//! program with an error.

mod changes;
mod points;
mod writer;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand};
use withy_client::Client;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Point statements and steady writes for benches/versus-sql.sh
#[derive(Parser)]
struct Args {
    /// The nodes of the cluster
    #[arg(long, required = true, value_delimiter = ',', value_name = "ADDR,..")]
    endpoints: Vec<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Time one client's point statements beside its gets
    Points {
        /// For how long, such as 5s
        #[arg(value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Write at a steady rate, as the lines of stdin say
    Write {
        /// The folder that gets the changed rows when stdin ends
        folder: PathBuf,
        /// The tables that may be written, as a JSON array
        tables: String,
    },
}

// One thread, which leaves the most CPU to the nodes.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    let client = Client::connect(&args.endpoints).await?;
    match args.command {
        Command::Points { duration } => points::measure(&client, duration).await,
        Command::Write { folder, tables } => {
            writer::serve(client, serde_json::from_str(&tables)?, &folder).await
        }
    }
}
