//! `withy token`: makes, lists and revokes tokens.

use std::path::PathBuf;

use serde_json::json;
use withy_client::{Options, Role, Tls, Token, Value};

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{Output, progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// Show this folder's node certificate in place of an admin token, such as when all are lost
    #[arg(long, global = true, value_name = "DIR")]
    certs_dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token, and print its secret this once
    Create {
        /// What to call it in lists
        name: String,

        /// read; write, which also changes rows; or admin, which also changes tables, nodes and
        /// tokens
        #[arg(long, value_name = "read|write|admin")]
        role: Role,

        /// Let it use only this table, whatever that is later called; repeat it for more. Not for an
        /// admin [default: all]
        #[arg(long = "table", short, value_name = "TABLE")]
        tables: Vec<String>,
    },
    /// List the tokens, without their secrets
    List,
    /// End a token on every node
    Revoke {
        /// The token's name
        name: String,
    },
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let client = match args.certs_dir {
        Some(dir) => {
            let options = Options::default()
                .timeout(context.request_time())
                .tls(Tls::of_node(dir)?);
            context.connect_with(options).await?
        }
        None => context.connect().await?,
    };
    match args.action {
        Action::Create { name, role, tables } => {
            let tables: Vec<_> = tables.iter().map(String::as_str).collect();
            let secret = match tables[..] {
                [] => client.create_token(&name, role).await?,
                _ => client.create_token_for(&name, role, &tables).await?,
            };
            context.output.report(
                &json!({"name": name, "role": role.to_string(), "token": secret}),
                &secret,
            )?;
            progress::notice(format_args!(
                "made the token {name} with the role {role}; it is not shown again"
            ));
        }
        Action::List => {
            let tokens = client.tokens().await?;
            let rows = tokens.iter().map(|it| token_fields(it, context.output));
            context
                .output
                .list(&["name", "role", "created", "tables"], rows)?;
        }
        Action::Revoke { name } => {
            client.revoke_token(&name).await?;
            context.output.report(
                &json!({"revoked": name}),
                format_args!("revoked the token {name}"),
            )?;
        }
    }
    Ok(())
}

fn token_fields(token: &Token, output: Output) -> serde_json::Value {
    let created = Value::Timestamp(token.create_micros).to_string();
    let tables = match &token.tables {
        None if output != Output::Json => json!("(all)"),
        tables => json!(tables),
    };
    json!({"name": token.name, "role": token.role, "created": created, "tables": tables})
}
