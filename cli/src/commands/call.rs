//! `withy call`: spreads a list of calls of a user's function over the nodes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use futures::{FutureExt, StreamExt, stream};
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use withy_model::{Error, Function, Result, Value, limits};

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{Output, counted, progress};

#[derive(clap::Args)]
pub struct Args {
    /// The function
    name: String,

    /// A JSON array of arguments on each line, such as [1, "a"]; bytes are base64 [default: stdin]
    file: Option<PathBuf>,

    /// Use only this node; repeat it for more [default: all]
    #[arg(long = "node", value_name = "NAME")]
    nodes: Vec<String>,
}

fn arguments_in(line: &str, function: &Function) -> Result<Vec<Value>> {
    if line.len() > limits::REQUEST_BYTES {
        return Err(Error::limit("it is over the limit of 16 MiB"));
    }
    let items: Vec<&RawValue> = serde_json::from_str(line).map_err(|cause| {
        Error::invalid(format!("expected a JSON array such as [1, 2]: {cause}"))
    })?;
    function.check_count(items.len())?;
    let typed = items.iter().zip(&function.arguments);
    typed
        .map(|(item, &ty)| Value::from_json(item.get(), ty))
        .collect()
}

/// Sends the arguments on each line that is not blank, up to the first that is wrong.
fn read_calls(
    input: impl Read,
    function: &Function,
    calls: &mpsc::Sender<Vec<Value>>,
) -> Result<()> {
    let mut input = BufReader::new(input);
    for number in 1_u64.. {
        let on_line = |error: Error| error.context(format_args!("line {number}"));
        let mut line = String::new();
        let read = (&mut input)
            .take(limits::REQUEST_BYTES as u64 + 1)
            .read_line(&mut line);
        if read.map_err(|cause| on_line(Error::invalid(cause.to_string())))? == 0 {
            break;
        }
        let line = line.trim_start_matches('\u{feff}');
        if !line.trim().is_empty()
            && calls
                .blocking_send(arguments_in(line, function).map_err(on_line)?)
                .is_err()
        {
            break;
        }
    }
    Ok(())
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let input: Box<dyn Read + Send> = match args.file.filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            let unreadable =
                |cause| Error::invalid(format!("cannot read {}: {cause}", path.display()));
            Box::new(File::open(&path).map_err(unreadable)?)
        }
        None => Box::new(io::stdin()),
    };
    let client = context.connect().await?;
    let function = client.function(&args.name).await?;
    let (sender, mut receiver) = mpsc::channel(1);
    let nodes: Vec<_> = args.nodes.iter().map(String::as_str).collect();
    let calls = stream::poll_fn(move |context| receiver.poll_recv(context));
    let mut results = client.call(&function, calls, &nodes).await?;
    let (done, read) = oneshot::channel();
    // Not a blocking task, since the program would wait for that at its end.
    std::thread::spawn(move || done.send(read_calls(input, &function, &sender)));

    let mut rows = context.output.rows(&["result", "node"])?;
    let mut first_error = None;
    let mut failed = 0;
    for number in 1_u64.. {
        let next = match results.next().now_or_never() {
            Some(next) => next,
            None => {
                // A table is aligned by the rows that it has when it is first shown.
                if context.output != Output::Table {
                    rows.flush()?;
                }
                results.next().await
            }
        };
        let called = match next {
            Some(Ok(called)) => called,
            Some(Err(error)) => return rows.finish().map_err(Failure::from).and(Err(error.into())),
            None => break,
        };
        let result = called.result.unwrap_or_else(|error| {
            let error = error.context(format_args!("call {number}"));
            progress::notice(&error);
            first_error.get_or_insert(error);
            failed += 1;
            Value::Null
        });
        rows.push(&[result, called.node.into()])?;
    }
    rows.finish()?;
    read.await.unwrap_or(Ok(()))?;
    match first_error {
        Some(error) => Err(error
            .context(format_args!(
                "{} failed, of which the first is",
                counted(failed, "call")
            ))
            .into()),
        None => Ok(()),
    }
}
