//! Transactions as the protocol has them. Besides those that a client begins, there is an *implicit* one
//! around the statements of one message, or between two Syncs. A statement that stands alone needs none.

use withy_query::sessions::SessionState;

use super::Connection;
use super::interrupts::Effect;
use crate::failure::{Failure, Outcome};
use crate::settings::Settings;
use crate::statement::{Control, Definition, Statement};

pub(super) const ACTIVE_TRANSACTION: &str = "25001";
const NO_TRANSACTION: &str = "25P01";

#[derive(Default)]
pub(super) struct Transaction {
    is_implicit: bool,
    /// How many definitions it has run, which no rollback undoes.
    definitions: usize,
    /// The settings at its start.
    settings: Option<Settings>,
}

async fn send(connection: &mut Connection, text: &str) -> Outcome<()> {
    Ok(connection.sql.execute(text, Vec::new()).await.map(drop)?)
}

async fn begin(connection: &mut Connection, text: &str, is_implicit: bool) -> Outcome<()> {
    let settings = Some(connection.caller.settings.clone());
    connection.transaction = Transaction {
        is_implicit,
        settings,
        ..Transaction::default()
    };
    send(connection, text).await
}

/// `text` is a COMMIT or a ROLLBACK.
async fn end(connection: &mut Connection, text: &str, commits: bool) -> Outcome<()> {
    connection.prepared.close_portals();
    let outcome = send(connection, text).await;
    if connection.sql.state() != SessionState::Idle {
        return outcome;
    }
    let Transaction {
        settings,
        definitions,
        ..
    } = std::mem::take(&mut connection.transaction);
    connection.caller.settings.end_transaction();
    if !commits || outcome.is_err() {
        if let Some(settings) = settings {
            connection.caller.settings = settings;
        }
        if definitions > 0 {
            let message = format!(
                "the transaction's rows are rolled back, but its {definitions} statements of CREATE, ALTER or DROP stay in effect"
            );
            connection.notify("WARNING", "01000", message)?;
        }
    }
    outcome
}

/// Refuses a statement in a transaction that has failed, and begins an implicit one if it `needs_one`.
pub(super) async fn enter(connection: &mut Connection, needs_one: bool) -> Outcome<()> {
    match connection.sql.state() {
        SessionState::Idle if needs_one => begin(connection, "begin", true).await,
        _ => Ok(connection.sql.check()?),
    }
}

pub(super) async fn commit_implicit(connection: &mut Connection) -> Outcome<()> {
    if connection.transaction.is_implicit {
        end(connection, "commit", true).await
    } else {
        Ok(())
    }
}

/// After any error.
pub(super) async fn fail(connection: &mut Connection) -> Outcome<()> {
    connection.sql.fail();
    if connection.transaction.is_implicit {
        end(connection, "rollback", false).await
    } else {
        Ok(())
    }
}

/// Returns the command tag.
pub(super) async fn control(
    connection: &mut Connection,
    control: Control,
    statement: &Statement,
) -> Outcome<String> {
    let state = connection.sql.state();
    let is_explicit = state != SessionState::Idle && !connection.transaction.is_implicit;
    let text = &statement.text;
    match control {
        Control::Begin if state == SessionState::Idle => begin(connection, text, false).await?,
        Control::Begin => {
            send(connection, text).await?;
            connection.transaction.is_implicit = false;
            if is_explicit {
                connection.notify(
                    "WARNING",
                    ACTIVE_TRANSACTION,
                    "there is already a transaction in progress",
                )?;
            }
        }
        Control::Commit | Control::Rollback => {
            if !is_explicit {
                connection.notify(
                    "WARNING",
                    NO_TRANSACTION,
                    "there is no transaction in progress",
                )?;
            }
            let has_failed = state == SessionState::Failed;
            let commits = control == Control::Commit && !has_failed;
            // A transaction that has expired or was cancelled has told the client of no error, so its COMMIT must.
            let is_silent = has_failed && !connection.sql.was_ended();
            end(
                connection,
                if is_silent { "rollback" } else { text },
                commits,
            )
            .await?;
            return Ok(if commits { "COMMIT" } else { "ROLLBACK" }.to_owned());
        }
        Control::Savepoint | Control::Release | Control::RollbackTo if !is_explicit => {
            return Err(Failure::new(
                NO_TRANSACTION,
                "a savepoint needs a transaction; send BEGIN first",
            ));
        }
        _ => send(connection, text).await?,
    }
    Ok(statement.tag.clone())
}

/// A definition takes effect at once, even in a transaction. Returns the command tag.
pub(super) async fn define(
    connection: &mut Connection,
    definition: &Definition,
) -> Outcome<String> {
    let is_within = connection.sql.state() != SessionState::Idle;
    let Connection {
        sql,
        interrupts,
        wire,
        ..
    } = connection;
    let names = (!definition.has_query).then_some(&definition.names);
    let defining = sql.define(&definition.text, names);
    let written = interrupts.guard(wire, Effect::Unknown, defining).await?;
    connection.transaction.definitions += usize::from(is_within);
    definition
        .notices
        .iter()
        .try_for_each(|it| connection.notice(it))?;
    if is_within && !connection.transaction.is_implicit {
        connection.notice(format!(
            "{} has taken effect, and a rollback will not undo it",
            definition.tag
        ))?;
    }
    Ok(written.map_or_else(|| definition.tag.clone(), |rows| format!("SELECT {rows}")))
}
