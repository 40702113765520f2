//! `withy index`: creates, lists and drops indexes.

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use withy_model::{Error, IndexKind, IndexSpec, parse_terms};

use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::values::optional_names;
use crate::{reports, wait};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create an index, and wait until it is built
    ///
    /// Reads and writes go on meanwhile, and the build goes on without this command. The wait has
    /// no limit unless --timeout is given.
    Create(Definition),
    /// List the indexes, and how far their builds are
    List,
    /// Remove an index, built or not
    Drop {
        /// The index's name
        name: String,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("kind").required(true).args(["local", "global"]))]
struct Definition {
    /// The index's name, distinct within the cluster
    name: String,

    /// The table to index
    #[arg(long, short, value_parser = NonEmptyStringValueParser::new())]
    table: String,

    /// The columns to look rows up by, in order, or expressions such as lower(email)
    #[arg(long, value_name = "A,B")]
    on: String,

    /// Index only the rows for which this condition in SQL is true
    #[arg(long = "where", value_name = "CONDITION", value_parser = NonEmptyStringValueParser::new())]
    condition: Option<String>,

    /// Keep entries beside their rows: a write costs no extra round, and a lookup asks every group
    #[arg(long)]
    local: bool,

    /// Partition entries by their values: a write costs more, and a lookup asks only where they lie
    #[arg(long)]
    global: bool,

    /// How a global index is partitioned [default: hash]
    #[arg(long, value_enum, value_name = "HOW", conflicts_with = "local")]
    partition: Option<IndexPartitioning>,

    /// Refuse a row with the same values as another, unless one of them is NULL
    #[arg(long)]
    unique: bool,

    /// More columns for the entries to hold, so that a lookup of only those fetches no rows
    #[arg(long, value_name = "C,D")]
    include: Option<String>,

    /// The most rows to index in a second; 0 means no limit [default: 50000]
    #[arg(long, value_name = "ROWS")]
    rate: Option<u32>,

    /// Return once the build has started
    #[arg(long)]
    no_wait: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum IndexPartitioning {
    /// For lookups with --eq on every column
    Hash,
    /// For --prefix, --from and --to as well
    Range,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let output = context.output;
    match args.action {
        Action::Create(definition) => create(definition, context).await?,
        Action::List => {
            let indexes = context.connect().await?.indexes().await?;
            reports::indexes::print_list(&indexes, output)?;
        }
        Action::Drop { name } => {
            context.connect().await?.drop_index(&name).await?;
            output.report(
                &json!({"name": name, "dropped": true}),
                format_args!("dropped index {name}"),
            )?;
        }
    }
    Ok(())
}

async fn create(definition: Definition, context: &Context) -> Result<(), Failure> {
    let spec = definition.spec()?;
    let client = context.connect().await?;
    let started = match definition.rate {
        Some(rate_rows) => client.create_index_at(spec, rate_rows).await?,
        None => client.create_index(spec).await?,
    };
    let status = if definition.no_wait {
        started
    } else {
        wait::build::wait(&client, &started, context).await?
    };
    Ok(reports::indexes::print_created(&status, context.output)?)
}

impl Definition {
    fn spec(&self) -> Result<IndexSpec, Error> {
        let kind = match (self.local, self.global, self.partition) {
            (true, false, None) => IndexKind::Local,
            (false, true, None | Some(IndexPartitioning::Hash)) => IndexKind::GlobalHash,
            (false, true, Some(IndexPartitioning::Range)) => IndexKind::GlobalRange,
            _ => {
                return Err(Error::invalid(
                    "give --local, or else --global with any --partition",
                ));
            }
        };
        let columns = parse_terms(&self.on)?;
        let mut spec = IndexSpec::new(&self.name, &self.table, &columns, kind);
        spec.unique = self.unique;
        spec.condition.clone_from(&self.condition);
        spec.include = optional_names(self.include.as_deref())?;
        Ok(spec)
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args as _, FromArgMatches};

    use super::*;

    fn read(command: &str) -> Option<IndexSpec> {
        let words = shlex::split(command).unwrap();
        let matches = Definition::augment_args(clap::Command::new("create"))
            .try_get_matches_from(&words[2..])
            .ok()?;
        Definition::from_arg_matches(&matches).unwrap().spec().ok()
    }

    #[test]
    fn the_described_command_makes_the_same_index() {
        for command in [
            r#"withy index create 'a b' --table t --on '"x,y",z' --global --unique --include c,d"#,
            "withy index create i --table t --on a --global --partition range",
            r#"withy index create i --table t --on "coalesce(a, b),c->>'x,y',it's" --where=-a=1 --local"#,
            "withy index create --table=-t --on a --local -- -i",
        ] {
            let spec = read(command).unwrap();
            assert_eq!(
                read(&reports::indexes::create_command(&spec).unwrap()),
                Some(spec)
            );
        }
    }

    #[test]
    fn an_index_is_either_local_or_global() {
        for flags in [
            "",
            "--local --global",
            "--local --partition hash",
            "--partition range",
        ] {
            assert_eq!(
                read(&format!("withy index create i --table t --on a {flags}")),
                None,
                "{flags}"
            );
        }
    }
}
