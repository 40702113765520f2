//! The simple and the extended protocol: what each message does.

use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    BindComplete, CloseComplete, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};
use withy_model::Value;
use withy_query::sessions::{Datum, SessionState};

use super::execute::{self, Reply, Rows};
use super::prepared::{Expected, Portal, PreparedStatement, Progress};
use super::{Connection, transaction};
use crate::failure::{COMPLETION_UNKNOWN, CONTEXT, Failure, Outcome, SYNTAX_ERROR};
use crate::statement::{self, Command};
use crate::types::{Base, Field, Format, Ty, changed_result};
use crate::wire::{Bind, Message, Target};

/// Ends when the client says so, or with a failure that ends the connection.
pub(super) async fn serve(connection: &mut Connection) -> Outcome<()> {
    connection.ready().await?;
    // After an error in the extended protocol, all up to the next Sync is dropped.
    let mut is_skipping = false;
    loop {
        let message = connection.next().await?;
        let ends_request = match message {
            Message::Terminate => return Ok(()),
            Message::Sync => true,
            _ if is_skipping => continue,
            Message::Query(_) | Message::Malformed(_, true) => true,
            _ => false,
        };
        let outcome = Box::pin(take(connection, message)).await;
        is_skipping = outcome.is_err() && !ends_request;
        if let Err(failure) = outcome {
            if failure.is_fatal {
                return Err(failure);
            }
            connection.wire.send_failure(failure)?;
            Box::pin(transaction::fail(connection)).await?;
        }
        match (ends_request, is_skipping) {
            (true, _) => connection.ready().await?,
            // The Flush that the client waits on may be among what is dropped.
            (_, true) => connection.flush().await?,
            _ => connection.flush_if_full().await?,
        }
    }
}

async fn take(connection: &mut Connection, message: Message) -> Outcome<()> {
    match message {
        Message::Query(text) => query(connection, &text).await,
        Message::Parse { name, text, oids } => parse(connection, name, &text, &oids).await,
        Message::Bind(message) => bind(connection, message),
        Message::Describe(Target::Statement, name) => describe_statement(connection, &name).await,
        Message::Describe(Target::Portal, name) => describe_portal(connection, name).await,
        Message::Execute { portal, most_rows } => {
            execute_portal(connection, portal, most_rows, false).await
        }
        Message::Close(target, name) => {
            match target {
                Target::Statement => connection.prepared.close_statement(&name),
                Target::Portal => connection.prepared.take_portal(&name).is_ok(),
            };
            connection.wire.send(CloseComplete::new())
        }
        Message::Flush => connection.flush().await,
        Message::Sync => transaction::commit_implicit(connection).await,
        Message::Malformed(failure, _) => Err(failure),
        Message::Password(_) => Err(Failure::violation("no password was asked for").fatal()),
        // What is left of a COPY that has failed.
        Message::CopyData(_) | Message::CopyDone | Message::CopyFail(_) | Message::Terminate => {
            Ok(())
        }
    }
}

/// The last statement of an implicit transaction is complete only once that has committed.
async fn complete(connection: &mut Connection, tag: String, has_more: bool) -> Outcome<()> {
    if !has_more {
        transaction::commit_implicit(connection).await?;
    }
    connection.wire.send(CommandComplete::new(tag))
}

async fn query(connection: &mut Connection, text: &str) -> Outcome<()> {
    let statements = statement::parse(text, &[])?;
    // A message with a syntax error does nothing, though a definition or a COMMIT may come before it.
    for statement in statements.iter().skip(1) {
        if let Some(text) = statement.sql_text() {
            let checked = connection.service.sessions.check_syntax(text).await;
            checked.map_err(|error| statement.locate(error.into()))?;
        }
    }
    for (place, statement) in statements.iter().enumerate() {
        let has_more = place + 1 < statements.len();
        let tag = match execute::run(connection, statement, Vec::new(), has_more).await? {
            Reply::Empty => return connection.wire.send(EmptyQueryResponse::new()),
            Reply::Done(tag) => tag,
            Reply::Rows(mut rows) => {
                connection.wire.send_fields(&rows.fields, &[])?;
                rows.send(connection, &[], 0).await?.unwrap_or_default()
            }
        };
        complete(connection, tag, has_more).await?;
    }
    transaction::commit_implicit(connection).await
}

async fn parse(connection: &mut Connection, name: String, text: &str, oids: &[u32]) -> Outcome<()> {
    if name.is_empty() {
        connection.prepared.close_statement("");
    }
    let declared = |&oid: &u32| match Ty::with_oid(oid) {
        None if oid != 0 => Err(Failure::unsupported(format_args!(
            "a parameter of the type with oid {oid}"
        ))),
        ty => Ok(ty.filter(|it| it.base != Base::Unknown)),
    };
    let mut statements = statement::parse(
        text,
        &oids.iter().map(declared).collect::<Outcome<Vec<_>>>()?,
    )?;
    let only = statements.pop().filter(|_| statements.is_empty());
    let statement = only.ok_or_else(|| {
        Failure::new(
            SYNTAX_ERROR,
            "a prepared statement cannot hold several statements",
        )
    })?;
    let inferred = match statement.command {
        Command::Sql(_) if statement.parameters.contains(&None) => {
            connection
                .service
                .parameter_types(&statement.text, connection.pass.rights())
                .await?
        }
        _ => [].into(),
    };
    let ty = |(place, given): (usize, &Option<Ty>)| {
        given
            .or(inferred.get(place).copied())
            .unwrap_or(Base::Text.into())
    };
    let types = statement.parameters.iter().enumerate().map(ty).collect();
    connection.prepared.add_statement(
        name,
        PreparedStatement {
            statement,
            types,
            expected: None.into(),
        },
    )?;
    connection.wire.send(ParseComplete::new())
}

fn bind(connection: &mut Connection, bind: Bind) -> Outcome<()> {
    let prepared = connection.prepared.statement(&bind.statement)?;
    let (given, wanted) = (bind.parameters.len(), prepared.types.len());
    if given != wanted || ![0, 1, given].contains(&bind.parameter_formats.len()) {
        let formats = bind.parameter_formats.len();
        return Err(Failure::violation(format!(
            "the statement has {wanted} parameters, but {given} were given, in {formats} formats"
        )));
    }
    let read = |(place, &ty): (usize, &Ty)| {
        let datum =
            Format::at(&bind.parameter_formats, place).read(bind.parameters[place].as_deref(), ty);
        datum.map_err(|it| it.with(CONTEXT, format_args!("parameter ${}", place + 1)))
    };
    let parameters = prepared
        .types
        .iter()
        .enumerate()
        .map(read)
        .collect::<Outcome<_>>()?;
    let bytes = bind.portal.len()
        + bind
            .parameters
            .iter()
            .flatten()
            .map(|it| it.len())
            .sum::<usize>();
    if bind.portal.is_empty() {
        connection.prepared.take_portal("").ok();
    }
    let portal = Portal {
        prepared,
        formats: bind.result_formats,
        progress: Progress::Bound(parameters),
        bytes,
    };
    connection.prepared.add_portal(bind.portal, portal)?;
    connection.wire.send(BindComplete::new())
}

/// The fields that the client expects of a statement, unless those are no longer right.
async fn current_fields(
    connection: &mut Connection,
    prepared: &PreparedStatement,
) -> Outcome<Option<Vec<Field>>> {
    let catalog_version = connection.service.sessions.catalog_version();
    let fields = Box::pin(execute::describe(
        connection,
        &prepared.statement,
        &prepared.types,
    ))
    .await?;
    let mut expected = prepared.expected.lock();
    if expected
        .as_ref()
        .is_some_and(|it| Some(&it.fields) != fields.as_ref())
    {
        return Err(changed_result());
    }
    *expected = fields.clone().map(|fields| Expected {
        fields,
        catalog_version,
    });
    Ok(fields)
}

fn send_description(
    connection: &mut Connection,
    fields: Option<&[Field]>,
    formats: &[Format],
) -> Outcome<()> {
    match fields {
        Some(fields) => connection.wire.send_fields(fields, formats),
        None => connection.wire.send(NoData::new()),
    }
}

async fn describe_statement(connection: &mut Connection, name: &str) -> Outcome<()> {
    let prepared = connection.prepared.statement(name)?;
    let fields = current_fields(connection, &prepared).await?;
    connection.wire.send(ParameterDescription::new(
        prepared.types.iter().map(|it| it.oid()).collect(),
    ))?;
    send_description(connection, fields.as_deref(), &[])
}

/// Mostly an Execute follows. The result then describes itself, which spares a plan.
async fn describe_portal(connection: &mut Connection, name: String) -> Outcome<()> {
    if let Message::Execute { portal, most_rows } = connection.peek().await?
        && *portal == name
    {
        let most_rows = *most_rows;
        connection.peeked = None;
        return execute_portal(connection, name, most_rows, true).await;
    }
    let portal = connection.prepared.take_portal(&name)?;
    let fields = current_fields(connection, &portal.prepared).await?;
    send_description(connection, fields.as_deref(), &portal.formats)?;
    connection.prepared.add_portal(name, portal)
}

/// Holds a result to what the client expects. A NULL has no type in withy, so with one among the parameters
/// the types may differ.
fn conform(
    rows: &mut Rows,
    prepared: &PreparedStatement,
    has_null: bool,
    catalog_version: u64,
) -> Outcome<()> {
    let mut expected = prepared.expected.lock();
    match &*expected {
        None if has_null => {}
        None => {
            *expected = Some(Expected {
                fields: rows.fields.clone(),
                catalog_version,
            })
        }
        Some(Expected { fields, .. }) => {
            let is_same = |(old, new): (&Field, &Field)| {
                old.name == new.name && (old.ty == new.ty || has_null)
            };
            if fields.len() != rows.fields.len() || !fields.iter().zip(&rows.fields).all(is_same) {
                return Err(changed_result());
            }
            rows.fields.clone_from(fields);
        }
    }
    Ok(())
}

async fn start(
    connection: &mut Connection,
    prepared: &PreparedStatement,
    parameters: Vec<Datum>,
    has_more: bool,
) -> Outcome<Reply> {
    let catalog_version = connection.service.sessions.catalog_version();
    let writes = prepared.statement.writes();
    let has_null = parameters.contains(&Datum::Value(Value::Null));
    let known = prepared
        .expected
        .lock()
        .as_ref()
        .map(|it| it.catalog_version);
    // A driver runs a statement again whose result has changed, so a write must find that out first.
    if known.is_some_and(|it| it != catalog_version) && (writes || has_null) {
        current_fields(connection, prepared).await?;
    }
    let mut reply = execute::run(connection, &prepared.statement, parameters, has_more).await?;
    if let Reply::Rows(rows) = &mut reply {
        let is_committed = writes && connection.sql.state() == SessionState::Idle;
        conform(rows, prepared, has_null, catalog_version).map_err(|failure| match is_committed {
            true => Failure::new(COMPLETION_UNKNOWN, "the statement has taken effect, but the columns of its result have just changed"),
            false => failure,
        })?;
    }
    Ok(reply)
}

fn check_formats(fields: Option<&[Field]>, formats: &[Format]) -> Outcome<()> {
    if fields.is_some_and(|it| ![0, 1, it.len()].contains(&formats.len())) {
        return Err(Failure::violation(
            "the result has not as many columns as there are formats",
        ));
    }
    Ok(())
}

async fn execute_portal(
    connection: &mut Connection,
    name: String,
    most_rows: usize,
    describes: bool,
) -> Outcome<()> {
    let mut portal = connection.prepared.take_portal(&name)?;
    let has_more = !matches!(connection.peek().await?, Message::Sync);
    let is_copy = matches!(portal.prepared.statement.command, Command::Copy(_));
    if describes && is_copy {
        send_description(connection, None, &[])?;
    }
    let reply = match std::mem::replace(&mut portal.progress, Progress::Done) {
        Progress::Bound(parameters) => {
            if portal.formats.len() > 1 && portal.prepared.statement.writes() {
                let fields = current_fields(connection, &portal.prepared).await?;
                check_formats(fields.as_deref(), &portal.formats)?;
            }
            start(connection, &portal.prepared, parameters, has_more).await?
        }
        Progress::Sending(rows) => {
            connection.sql.check()?;
            connection
                .interrupts
                .begin(connection.caller.settings.statement_timeout());
            Reply::Rows(rows)
        }
        Progress::Done => return Err(Failure::new("55000", "the portal has run already")),
    };
    let fields = if let Reply::Rows(rows) = &reply {
        Some(&rows.fields[..])
    } else {
        None
    };
    check_formats(fields, &portal.formats)?;
    if describes && !is_copy {
        send_description(connection, fields, &portal.formats)?;
    }
    let tag = match reply {
        Reply::Empty => return connection.wire.send(EmptyQueryResponse::new()),
        Reply::Done(tag) => Some(tag),
        Reply::Rows(mut rows) => {
            let tag = rows.send(connection, &portal.formats, most_rows).await?;
            portal.progress = Progress::Sending(rows);
            tag
        }
    };
    connection.prepared.add_portal(name, portal)?;
    match tag {
        // The Sync behind a COPY was dropped with its data, and another is still to come.
        Some(tag) => complete(connection, tag, has_more || is_copy).await,
        None => connection.wire.send(PortalSuspended::new()),
    }
}
