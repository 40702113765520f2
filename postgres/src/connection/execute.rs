//! Describing and running one statement, and sending its rows.

use std::collections::VecDeque;

use bytes::BytesMut;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use pgwire::messages::data::DataRow;
use withy_model::Value;
use withy_query::sessions::{self, Datum, ResultColumn, SessionState};

use super::interrupts::Effect;
use super::{Connection, copy, transaction};
use crate::catalog;
use crate::failure::{Failure, Outcome};
use crate::statement::{Command, Statement, Verb};
use crate::types::{Base, Field, Format, Ty, as_value};

type Row = Vec<Datum>;

pub(super) enum Reply {
    Empty,
    /// With its command tag.
    Done(String),
    Rows(Rows),
}

/// A result that is being sent.
pub(super) struct Rows {
    pub fields: Vec<Field>,
    batches: BoxStream<'static, withy_model::Result<Vec<Row>>>,
    pending: VecDeque<Row>,
    /// `None` for a SHOW.
    verb: Option<Verb>,
    written: Option<u64>,
}

pub(super) fn fields_of(columns: Vec<ResultColumn>) -> Vec<Field> {
    columns
        .into_iter()
        .map(|it| Field {
            name: it.name,
            ty: it.ty.into(),
        })
        .collect()
}

impl Rows {
    fn at_hand(fields: Vec<Field>, rows: Vec<Row>, verb: Option<Verb>) -> Self {
        Self {
            fields,
            batches: stream::empty().boxed(),
            pending: rows.into(),
            verb,
            written: None,
        }
    }

    pub fn of(answer: sessions::Answer, verb: Verb) -> Self {
        Self {
            fields: fields_of(answer.columns.unwrap_or_default()),
            batches: answer.rows,
            pending: VecDeque::new(),
            verb: Some(verb),
            written: answer.written,
        }
    }

    pub async fn next(&mut self, connection: &mut Connection) -> Outcome<Option<Row>> {
        while self.pending.is_empty() {
            let Connection {
                interrupts, wire, ..
            } = connection;
            // A write is done by the time that it has rows.
            if self.written.is_none() {
                interrupts.check().await?;
            }
            match interrupts
                .guard(wire, Effect::Nothing, self.batches.try_next())
                .await?
            {
                Some(batch) => self.pending = batch.into(),
                None => {
                    self.batches = stream::empty().boxed();
                    break;
                }
            }
        }
        Ok(self.pending.pop_front())
    }

    /// Sends all rows, or at most `most_rows` if that is not 0. Returns the command tag once it has sent all.
    pub async fn send(
        &mut self,
        connection: &mut Connection,
        formats: &[Format],
        most_rows: usize,
    ) -> Outcome<Option<String>> {
        let mut sent = 0;
        let mut bytes = Vec::new();
        while most_rows == 0 || sent < most_rows {
            let Some(row) = self.next(connection).await? else {
                let rows = self.written.unwrap_or(sent as u64);
                return Ok(Some(
                    self.verb.map_or("SHOW".to_owned(), |verb| verb.tag(rows)),
                ));
            };
            bytes.clear();
            for (place, (datum, field)) in row.iter().zip(&self.fields).enumerate() {
                Format::at(formats, place).write(datum, field.ty, &mut bytes)?;
            }
            connection
                .wire
                .send(DataRow::new(BytesMut::from(&bytes[..]), row.len() as i16))?;
            connection.flush_if_full().await?;
            sent += 1;
        }
        Ok(None)
    }
}

fn show(connection: &Connection, name: Option<&str>) -> Outcome<Rows> {
    let settings = &connection.caller.settings;
    let field = |name: &str| Field {
        name: name.to_owned(),
        ty: Base::Text.into(),
    };
    let datum = |text: &str| Datum::Value(Value::from(text));
    Ok(match name.map(|name| settings.get(name)).transpose()? {
        Some((name, value)) => Rows::at_hand(vec![field(name)], vec![vec![datum(value)]], None),
        None => {
            let rows = settings
                .all()
                .map(|(name, value)| vec![datum(name), datum(value)]);
            Rows::at_hand(vec![field("name"), field("setting")], rows.collect(), None)
        }
    })
}

/// With no `values` it is only described.
async fn ask_catalog(
    connection: &mut Connection,
    statement: &Statement,
    values: Option<Vec<Datum>>,
) -> Outcome<Rows> {
    let Connection {
        service,
        pass,
        interrupts,
        wire,
        caller,
        ..
    } = connection;
    let (text, types, own) = (
        statement.text.clone(),
        statement.parameters.clone(),
        caller.clone(),
    );
    let asking = service
        .sessions
        .with_catalog(pass.rights(), move |snapshot| {
            catalog::answer(&text, &types, values, snapshot, own)
        });
    let answer = interrupts.guard(wire, Effect::Nothing, asking).await??;
    caller.settings = answer.settings;
    Ok(Rows::at_hand(
        answer.fields,
        answer.rows,
        Some(Verb::Select),
    ))
}

/// The fields of a statement's result, with parameters of these types. `None` if it gives no rows.
pub(super) async fn describe(
    connection: &mut Connection,
    statement: &Statement,
    types: &[Ty],
) -> Outcome<Option<Vec<Field>>> {
    let described = match &statement.command {
        Command::Show(name) => show(connection, name.as_deref()).map(|it| Some(it.fields)),
        Command::Catalog => ask_catalog(connection, statement, None)
            .await
            .map(|it| Some(it.fields)),
        Command::Sql(_) => {
            let examples = types
                .iter()
                .take(statement.used_parameters)
                .map(|it| as_value(it.example()));
            let columns = connection.service.sessions.columns(
                &statement.text,
                examples.collect(),
                connection.pass.rights(),
            );
            columns
                .await
                .map(|it| it.map(fields_of))
                .map_err(Failure::from)
        }
        _ => Ok(None),
    };
    described.map_err(|failure| statement.locate(failure))
}

async fn run_sql(
    connection: &mut Connection,
    statement: &Statement,
    verb: Verb,
    parameters: Vec<Datum>,
) -> Outcome<Reply> {
    let Connection {
        sql,
        interrupts,
        wire,
        ..
    } = connection;
    let is_alone = sql.state() == SessionState::Idle;
    let effect = if is_alone && verb.writes() {
        Effect::Unknown
    } else {
        Effect::Nothing
    };
    let values = parameters
        .into_iter()
        .take(statement.used_parameters)
        .map(as_value)
        .collect();
    // Only the session knows whether a write has begun to commit.
    let timeout = (effect == Effect::Unknown)
        .then(|| interrupts.hand_over_timeout())
        .flatten();
    let answer = interrupts
        .guard(
            wire,
            effect,
            sql.execute_within(&statement.text, values, timeout),
        )
        .await?;
    Ok(match answer.columns {
        Some(_) => Reply::Rows(Rows::of(answer, verb)),
        None => Reply::Done(verb.tag(answer.written.unwrap_or(0))),
    })
}

/// The statements about the connection itself.
fn run_own(connection: &mut Connection, command: &Command) -> Outcome<()> {
    let settings = &mut connection.caller.settings;
    match command {
        Command::Set {
            name: Some(name),
            value,
            is_local,
        } => settings.set(name, value.as_deref(), *is_local)?,
        Command::Set { name: None, .. } => settings.reset_all(),
        Command::Deallocate(name) => connection.prepared.deallocate(name.as_deref())?,
        Command::DiscardAll if connection.sql.state() != SessionState::Idle => {
            return Err(Failure::new(
                transaction::ACTIVE_TRANSACTION,
                "DISCARD ALL cannot run in a transaction",
            ));
        }
        Command::DiscardAll => {
            settings.reset_all();
            connection.prepared = Default::default();
        }
        Command::Upkeep => connection.notice("VACUUM and ANALYZE have nothing to do in withy")?,
        _ => {}
    }
    Ok(())
}

/// `has_more` says whether other statements may follow it in the same implicit transaction.
pub(super) async fn run(
    connection: &mut Connection,
    statement: &Statement,
    parameters: Vec<Datum>,
    has_more: bool,
) -> Outcome<Reply> {
    connection
        .interrupts
        .begin(connection.caller.settings.statement_timeout());
    let _admitted = connection.pass.reserve(0).await?;
    let running = async {
        match &statement.command {
            Command::Empty => return Ok(Reply::Empty),
            Command::Control(control) => {
                return transaction::control(connection, *control, statement)
                    .await
                    .map(Reply::Done);
            }
            Command::Copy(copy) => {
                transaction::enter(connection, has_more || copy.into.is_some()).await?
            }
            _ => transaction::enter(connection, has_more).await?,
        }
        match &statement.command {
            Command::Sql(verb) => run_sql(connection, statement, *verb, parameters).await,
            Command::Catalog => Box::pin(ask_catalog(connection, statement, Some(parameters)))
                .await
                .map(Reply::Rows),
            Command::Show(name) => show(connection, name.as_deref()).map(Reply::Rows),
            Command::Define(definition) => Box::pin(transaction::define(connection, definition))
                .await
                .map(Reply::Done),
            Command::Copy(copy) => Box::pin(copy::run(connection, copy))
                .await
                .map(|rows| Reply::Done(format!("COPY {rows}"))),
            own => run_own(connection, own).map(|()| Reply::Done(statement.tag.clone())),
        }
    };
    running.await.map_err(|failure| statement.locate(failure))
}
