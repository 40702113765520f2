//! COPY in and out. Rows come in as INSERTs of a part each, all in one transaction.

use pgwire::messages::copy::{CopyData, CopyDone, CopyInResponse, CopyOutResponse};
use withy_model::Value;
use withy_query::sessions::Datum;

use super::Connection;
use super::execute::{Rows, fields_of};
use super::interrupts::Effect;
use crate::copy::{Reader, write_end, write_row, write_start};
use crate::failure::{Failure, Outcome, QUERY_CANCELED};
use crate::statement::{Copy, Verb};
use crate::types::as_value;
use crate::wire::Message;

/// A part has about so many bytes of the client's, and at most so many rows.
const PART_BYTES: usize = 256 << 10;
const PART_ROWS: usize = 8_192;

/// Returns how many rows were copied.
pub(super) async fn run(connection: &mut Connection, copy: &Copy) -> Outcome<usize> {
    match &copy.into {
        Some(table) => copy_in(connection, copy, table).await,
        None => copy_out(connection, copy).await,
    }
}

async fn copy_out(connection: &mut Connection, copy: &Copy) -> Outcome<usize> {
    let Connection {
        sql,
        interrupts,
        wire,
        ..
    } = connection;
    let answer = interrupts
        .guard(wire, Effect::Nothing, sql.execute(&copy.query, Vec::new()))
        .await?;
    let mut rows = Rows::of(answer, Verb::Select);
    let (format, width) = (copy.layout.format().code(), rows.fields.len());
    connection.wire.send(CopyOutResponse::new(
        format as i8,
        width as i16,
        vec![format; width],
    ))?;
    // Each row is a message, as clients expect. The signature of the binary format goes with the first.
    let mut bytes = Vec::new();
    let send = |connection: &mut Connection, bytes: &mut Vec<u8>| match bytes.is_empty() {
        true => Ok(()),
        false => connection
            .wire
            .send(CopyData::new(std::mem::take(bytes).into())),
    };
    write_start(&copy.layout, &rows.fields, &mut bytes)?;
    if copy.layout.has_header {
        send(connection, &mut bytes)?;
    }
    let mut count = 0;
    while let Some(row) = rows.next(connection).await? {
        write_row(&copy.layout, &rows.fields, &row, &mut bytes)?;
        send(connection, &mut bytes)?;
        connection.flush_if_full().await?;
        count += 1;
    }
    write_end(&copy.layout, &mut bytes);
    send(connection, &mut bytes)?;
    connection.wire.send(CopyDone::new())?;
    Ok(count)
}

/// `before` counts the rows of earlier parts.
async fn insert(
    connection: &mut Connection,
    statement: &str,
    rows: Vec<Vec<Datum>>,
    before: usize,
) -> Outcome<()> {
    let rows = Vec::from_iter(
        rows.into_iter()
            .map(|row| Vec::<Value>::from_iter(row.into_iter().map(as_value))),
    );
    let Connection {
        sql,
        interrupts,
        wire,
        ..
    } = connection;
    interrupts.check().await?;
    interrupts
        .guard(wire, Effect::Nothing, sql.insert(statement, rows, before))
        .await
}

async fn copy_in(connection: &mut Connection, copy: &Copy, table: &str) -> Outcome<usize> {
    let columns = connection
        .service
        .sessions
        .columns(&copy.query, Vec::new(), connection.pass.rights())
        .await?;
    let fields = fields_of(columns.unwrap_or_default());
    let names = Vec::from_iter(
        fields
            .iter()
            .map(|it| format!("\"{}\"", it.name.replace('"', "\"\""))),
    );
    let statement = format!("insert into {table} ({})", names.join(", "));
    // So that the client sends nothing that it may not write.
    insert(connection, &statement, Vec::new(), 0).await?;
    let (format, width) = (copy.layout.format().code(), fields.len());
    connection.wire.send(CopyInResponse::new(
        format as i8,
        width as i16,
        vec![format; width],
    ))?;
    connection.flush().await?;

    let mut reader = Reader::new(copy.layout.clone(), fields);
    let (mut part, mut part_bytes, mut count) = (Vec::new(), 0, 0);
    loop {
        match connection.next().await? {
            Message::CopyData(data) => {
                for bytes in data.chunks(PART_ROWS) {
                    part.extend(reader.push(bytes)?);
                    part_bytes += bytes.len();
                    if part_bytes >= PART_BYTES || part.len() >= PART_ROWS {
                        let before = count;
                        (part_bytes, count) = (0, count + part.len());
                        insert(connection, &statement, std::mem::take(&mut part), before).await?;
                    }
                }
            }
            Message::CopyDone => break,
            Message::CopyFail(why) => {
                return Err(Failure::new(
                    QUERY_CANCELED,
                    format!("COPY from stdin failed: {why}"),
                ));
            }
            Message::Flush | Message::Sync => {}
            _ => return Err(Failure::violation("COPY takes only its data").fatal()),
        }
    }
    part.extend(reader.finish()?);
    let total = count + part.len();
    insert(connection, &statement, part, count)
        .await
        .map(|()| total)
}
