//! The interactive SQL shell, with line editing and history.
//!
//! An error or Ctrl-C ends only what was just entered, never the shell. Within a transaction,
//! either also fails that, unless the Ctrl-C only drops what is typed.

use std::env;
use std::fs::DirBuilder;
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use tokio::signal::unix::SignalKind;
use withy_client::Session;
use withy_model::{Error, parse_names};

use super::runner::Runner;
use super::statements::Statements;
use crate::exit::{Failure, Signals};
use crate::flags::readable::Readable;
use crate::output::progress;
use crate::reports::{tables, views};

const HISTORY_ENTRIES: usize = 1_000;
const GREETING: &str = "End a statement with a semicolon. Type help for more, and exit to leave.";
const HELP: &str = r"A statement ends with a semicolon, and may span lines.
  \d                lists the tables
  \d TABLE          describes one
  help, \?          shows this
  exit, quit, \q    leaves, as Ctrl-D does
  Ctrl-C            cancels the running query, or drops what is typed
The prompt is withy*> in a transaction, and withy!> in one that has failed and needs ROLLBACK.";

/// The line editor, and the file that keeps its history.
struct Prompt {
    editor: DefaultEditor,
    /// The editor lets only its owner read this file.
    history: Option<PathBuf>,
}

/// What the user entered at one prompt, over one line or several.
enum Entry {
    Statements(Vec<String>),
    /// One of the shell's own commands, without its backslash.
    Command(String),
}

pub(super) async fn run(runner: &mut Runner) -> Result<(), Failure> {
    let mut prompt = Prompt::open().map_err(terminal_error)?;
    progress::notice(GREETING);
    while let Some(entry) = prompt.read(&runner.session).map_err(terminal_error)? {
        // A new listener for each entry forgets any Ctrl-C that came too late for the entry before.
        let mut interrupts = Signals::listen(&[SignalKind::interrupt()])?;
        let outcome = tokio::select! {
            biased;
            signal = interrupts.next() => Err(Failure::Interrupted(signal)),
            outcome = execute(runner, entry) => outcome,
        };
        match outcome {
            Ok(()) => {}
            Err(Failure::ClosedPipe) => break,
            Err(Failure::Interrupted(_)) if runner.session.in_transaction() => {
                runner.session.fail_transaction();
                progress::notice(
                    "\ncancelled; the transaction has failed, unless its COMMIT was under way; \
                     end it with ROLLBACK",
                )
            }
            Err(Failure::Interrupted(_)) => {
                progress::notice("\ncancelled; a write may or may not be applied")
            }
            Err(failure) => {
                // The shell goes on, so the exit status is not used.
                let _status = failure.report(runner.output);
            }
        }
    }
    Ok(())
}

async fn execute(runner: &mut Runner, entry: Entry) -> Result<(), Failure> {
    match entry {
        Entry::Statements(statements) => {
            for statement in statements {
                runner.run(&statement).await?;
            }
        }
        Entry::Command(command) => run_command(runner, &command).await?,
    }
    Ok(())
}

/// Runs `\d`. Any other command prints the help.
async fn run_command(runner: &Runner, command: &str) -> Result<(), Failure> {
    let split = command.split_once(char::is_whitespace);
    match split.unwrap_or((command, "")) {
        ("d", "") => tables::print_list(
            &runner.client.tables().await?,
            &runner.client.views().await?,
            runner.output,
        )?,
        ("d", names) => {
            for name in parse_names(names)? {
                match Readable::open(&runner.client, &name, true).await? {
                    Readable::Table(table) => tables::describe(table.definition(), runner.output)?,
                    Readable::View(view) => views::describe(view.definition(), runner.output)?,
                }
            }
        }
        _ => progress::notice(HELP),
    }
    Ok(())
}

impl Prompt {
    fn open() -> rustyline::Result<Self> {
        // Prompts stay out of results that go to a file.
        let behavior = if io::stdout().is_terminal() {
            Behavior::Stdio
        } else {
            Behavior::PreferTerm
        };
        let config = Config::builder()
            .max_history_size(HISTORY_ENTRIES)?
            .behavior(behavior)
            .build();
        let mut editor = DefaultEditor::with_config(config)?;
        let history = history_file();
        if let Some(file) = &history {
            // The file does not exist on the first run.
            editor.load_history(file).ok();
        }
        Ok(Self { editor, history })
    }

    /// Reads lines until no statement is left open. `None` means that the user is done.
    fn read(&mut self, session: &Session) -> rustyline::Result<Option<Entry>> {
        let mut statements = Statements::default();
        let mut ended = Vec::new();
        let mut typed = Vec::new();
        loop {
            let prompt = if typed.is_empty() {
                first_prompt(session)
            } else {
                "    -> "
            };
            let line = match self.editor.readline(prompt) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => return Ok(Some(Entry::Statements(Vec::new()))),
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(error),
            };
            match command_in(&line, typed.is_empty()) {
                Some("q") => return Ok(None),
                Some(command) => {
                    self.remember(&line);
                    return Ok(Some(Entry::Command(command.to_owned())));
                }
                None => {}
            }
            ended.extend(statements.push(&line));
            typed.push(line);
            if statements.unfinished().is_empty() {
                self.remember(&typed.join("\n"));
                return Ok(Some(Entry::Statements(ended)));
            }
        }
    }

    /// Adds `entry` to the history, and saves that at once, so that a shell that is killed loses
    /// nothing.
    fn remember(&mut self, entry: &str) {
        self.editor.add_history_entry(entry.trim()).ok();
        let Some(file) = &self.history else { return };
        if let Err(cause) = self.editor.append_history(file) {
            progress::notice(format_args!(
                "the history is not saved to {}: {cause}",
                file.display()
            ));
            self.history = None;
        }
    }
}

/// The prompt for the first line of an entry, which shows the state of the transaction.
fn first_prompt(session: &Session) -> &'static str {
    if session.has_failed() {
        "withy!> "
    } else if session.in_transaction() {
        "withy*> "
    } else {
        "withy> "
    }
}

/// The shell's own command on a line, as it is spelled after a backslash.
///
/// Within a statement only `\q` is one, since a line there may well be a column called `help` or
/// `exit`.
fn command_in(line: &str, starts_entry: bool) -> Option<&str> {
    let text = line.trim().trim_end_matches(';').trim_end();
    match text.to_ascii_lowercase().as_str() {
        r"\q" | r"\quit" => Some("q"),
        _ if !starts_entry => None,
        "exit" | "quit" => Some("q"),
        "help" => Some("?"),
        _ => text.strip_prefix('\\').map(str::trim),
    }
}

/// The path of the history file in the XDG state folder, which is created. If there is no such
/// folder, the history lasts only as long as the shell.
fn history_file() -> Option<PathBuf> {
    let absolute = |variable: &str| {
        env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let state = absolute("XDG_STATE_HOME")
        .or_else(|| absolute("HOME").map(|home| home.join(".local/state")))?;
    let folder = state.join("withy");
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .ok()?;
    Some(folder.join("sql_history"))
}

fn terminal_error(cause: ReadlineError) -> Error {
    Error::internal(format!("cannot use the terminal: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::command_in;

    #[test]
    fn words_are_commands_only_outside_a_statement() {
        for (line, outside, inside) in [
            ("exit", Some("q"), None),
            (" QUIT ;", Some("q"), None),
            (r"\q", Some("q"), Some("q")),
            ("help;", Some("?"), None),
            (r"\?", Some("?"), None),
            (r"\d Towns", Some("d Towns"), None),
            ("exit_code,", None, None),
        ] {
            assert_eq!(
                (command_in(line, true), command_in(line, false)),
                (outside, inside),
                "{line}"
            );
        }
    }
}
