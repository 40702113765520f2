//! `withy function`: creates, lists and drops users' functions.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::json;
use withy_model::{Error, Function, Type, limits};

use crate::exit::Failure;
use crate::flags::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store a WebAssembly module, and make its function callable
    Create {
        /// What the module exports it as, and what SQL calls it
        name: String,

        /// The module, binary or text. It may import nothing
        #[arg(long, value_name = "FILE")]
        wasm: PathBuf,

        /// The types of its arguments: int, float, bool, text or bytes [default: none]
        #[arg(
            long,
            value_name = "TYPE,..",
            default_value = "",
            hide_default_value = true
        )]
        args: String,

        /// The type of its result
        #[arg(long, value_name = "TYPE")]
        returns: Type,
    },
    /// List the functions
    List,
    /// Remove a function
    Drop {
        /// The function's name
        name: String,
    },
}

fn read_module(path: &Path) -> Result<Vec<u8>, Error> {
    let mut module = Vec::new();
    let read = File::open(path).and_then(|it| {
        it.take(limits::MODULE_BYTES as u64 + 1)
            .read_to_end(&mut module)
    });
    read.map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))?;
    Ok(module)
}

fn fields(function: &Function) -> serde_json::Value {
    let arguments: Vec<_> = function.arguments.iter().map(Type::to_string).collect();
    json!({
        "name": function.name,
        "args": arguments,
        "returns": function.returns.to_string(),
        "bytes": function.module.len(),
    })
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let output = context.output;
    match args.action {
        Action::Create {
            name,
            wasm,
            args,
            returns,
        } => {
            let types = args.split(',').filter(|_| !args.trim().is_empty());
            let function = Function {
                name,
                arguments: types.map(str::parse).collect::<Result<_, _>>()?,
                returns,
                module: read_module(&wasm)?,
            };
            context
                .connect()
                .await?
                .create_function(function.clone())
                .await?;
            let sentence = format!(
                "created function {}, which gives {returns}",
                function.signature()
            );
            output.report(&fields(&function), sentence)?;
        }
        Action::List => {
            let functions = context.connect().await?.functions().await?;
            output.list(
                &["name", "args", "returns", "bytes"],
                functions.iter().map(fields),
            )?;
        }
        Action::Drop { name } => {
            context.connect().await?.drop_function(&name).await?;
            output.report(
                &json!({"dropped": name}),
                format_args!("dropped function {name}"),
            )?;
        }
    }
    Ok(())
}
